"""Carries a Conv kernel's sharding names over to an NPTN's, whose G axis is not sharded."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from flax import linen as nn


def extended_metadata(metadata: Mapping[str, Any], conv_rank: int) -> dict[str, Any]:
    """Of an NNX kernel. Names for fewer axes, or already for G too, need no change."""

    def extended(names: Any) -> Any:
        return (*names, None) if isinstance(names, tuple) and len(names) == conv_rank else names

    return {key: extended(value) if "sharding" in key else value for key, value in metadata.items()}


def unboxed(kernel: Any) -> tuple[Any, Callable[[Any], Any]]:
    """A Conv kernel's array, and the function that gives an NPTN's kernel the same annotations."""
    if isinstance(kernel, nn.meta.AxisMetadata):
        array = kernel.unbox()
        wider = kernel.add_axis(array.ndim, {nn.PARTITION_NAME: None})
        return array, wider.replace_boxed
    if hasattr(kernel, "raw_value"):  # NNX's box; linen's users need not import NNX for it.
        metadata = extended_metadata(kernel.metadata, kernel.raw_value.ndim)
        return kernel.raw_value, lambda a: dataclasses.replace(
            kernel, raw_value=a, metadata=metadata
        )
    return kernel, lambda array: array
