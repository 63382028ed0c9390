"""From a ConvNet to an NPTN: its trained parameters, or its widths."""

import collections
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.layers.sharding import unboxed

# Linen's automatic name for a Conv, after those of any transforms such as nn.remat.
_AUTOMATIC = re.compile(r"((?:Checkpoint|Remat|Jit|Vmap|Scan|Map_variables)*)Conv_(\d+)")
_OTHER_LAYER = re.compile(r"\w*(NPTN|Maxout|GroupConv|ConvTranspose|DenseGeneral)_\d+")
_ATTENTION = {"query", "key", "value", "out"}


def repeated(array: Any, count: int) -> Any:
    """A Conv's kernel as an NPTN's that computes the same: `count` copies on a last axis."""
    return jnp.repeat(array[..., None], count, axis=-1)


def _is_convolution(name: Any, kernel: Any, node: Mapping[Any, Any]) -> bool:
    """As far as a layer's name and parameters tell."""
    if _OTHER_LAYER.fullmatch(str(name)) or "filter_bias" in node:
        return False
    if node.get("bias") is not None and nn.meta.unbox(node["bias"]).shape != kernel.shape[-1:]:
        return False
    is_concrete = not isinstance(kernel, jax.core.Tracer | jax.ShapeDtypeStruct)
    may_be_converted = is_concrete and kernel.ndim > 3 and kernel.shape[-1] > 1
    return not (may_be_converted and jnp.ptp(kernel) > 0 == jnp.ptp(kernel, axis=-1).max())


def params_from_conv(
    params: Mapping[Any, Any],
    *,
    num_transforms: int = 3,
    use_filter_bias: bool = False,
    where: Callable[[tuple[Any, ...]], bool] | None = None,
) -> dict[Any, Any]:
    """Turns Conv parameters into NPTN parameters that compute the same function.

    Each kernel (*window, M, N) is repeated to (*window, M, N, G). The copies separate in training,
    since a tie gives one of them the whole gradient. The layers must use `reduction="sum"`. No
    noise is added: it made no measurable difference to the validation loss on digits.

    Args:
        params: Of one Conv or a whole model: linen parameters or variables, or an NNX pure dict.
            Linen's automatic names `Conv_i` become `NPTN_i`, also under `nn.remat`. Partitioned
            kernels stay so. All else is kept.
        num_transforms: G.
        use_filter_bias: Whether to add filter biases, of zero.
        where: Chooses layers by their path of keys. The default takes kernels of three or more
            axes, but not those of attention or of NPTNs. A ConvTranspose that you named needs it.

    Example:
        >>> conv = {"Conv_0": {"kernel": jnp.ones((3, 3, 2, 4)), "bias": jnp.zeros(4)}}
        >>> params_from_conv(conv, num_transforms=3)["NPTN_0"]["kernel"].shape
        (3, 3, 2, 4, 3)
    """
    check_count("num_transforms", num_transforms)
    if callable(params) or not isinstance(params, Mapping):
        raise InputError(
            f"params must be a dict of parameters, got a {type(params).__name__}. For an NNX "
            "module use nptn_jax.nnx.convert; for a linen one, pass what its init returned"
        )
    converted = set()

    def convert(node: Any, path: tuple[Any, ...]) -> Any:
        if not isinstance(node, Mapping) or (where is None and node.keys() >= _ATTENTION):
            return node
        array: Any
        array, box = node.get("kernel"), lambda array: array
        if isinstance(array, nn.meta.AxisMetadata):
            array, box = unboxed(array)
        if getattr(array, "ndim", 0) >= 3 and (
            where(path) if where else _is_convolution(path and path[-1], array, node)
        ):
            converted.add(path)
            kernel = repeated(array, num_transforms)
            zeros = {"filter_bias": jnp.zeros(kernel.shape[-3:], kernel.dtype)}
            return {**node, "kernel": box(kernel)} | (zeros if use_filter_bias else {})
        children = {key: convert(child, (*path, key)) for key, child in node.items()}
        # Linen numbers each class apart, so the Convs that remain are renumbered too.
        automatic = [found for key in node if (found := _AUTOMATIC.fullmatch(str(key)))]
        counters: dict[str, Any] = collections.defaultdict(itertools.count)
        names = {}
        for found in sorted(automatic, key=lambda found: int(found[2])):
            kind = found[1] + ("NPTN" if (*path, found[0]) in converted else "Conv")
            if any(str(key).startswith(f"{found[1]}NPTN_") for key in node) and "NPTN" in kind:
                raise InputError(f"the order of {found[0]} among the NPTNs is unknown; name them")
            names[found[0]] = f"{kind}_{next(counters[kind])}"
        return {names.get(key, key): child for key, child in children.items()}

    result = convert(params, ())
    if not converted:
        raise InputError("params holds no convolution to convert; choose layers with where=")
    return result


def matched_widths(widths: Sequence[int], *, num_transforms: int = 3) -> tuple[int, ...]:
    """The widths at which a deep NPTN has about as many filters as a ConvNet of `widths`.

    A layer has M * N * G filters, so each width shrinks by sqrt(G), to the nearest whole number.

    Example:
        >>> matched_widths((16, 32, 64), num_transforms=3)
        (9, 18, 37)
    """
    factor = math.sqrt(check_count("num_transforms", num_transforms))
    return tuple(max(1, round(check_count("widths", width) / factor)) for width in widths)
