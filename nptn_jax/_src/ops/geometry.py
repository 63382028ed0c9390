"""Windows, strides, dilations and every padding form of `flax.linen.Conv`, in one normal form."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.errors import InputError

PerAxis = int | Sequence[int] | None
Padding = str | int | Sequence[int | Sequence[int]]
Pairs = tuple[tuple[int, int], ...]

_PADDING_NAMES = ("SAME", "SAME_LOWER", "VALID", "CIRCULAR", "REFLECT", "CAUSAL")


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A sliding window over a zero-padded input. Negative padding crops."""

    input_shape: tuple[int, ...]
    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Pairs

    @property
    def taps(self) -> int:
        return math.prod(self.window)

    @property
    def extent(self) -> tuple[int, ...]:
        """The dilated window."""
        return _extent(self.window, self.dilation)

    @property
    def output_shape(self) -> tuple[int, ...]:
        axes = zip(self.input_shape, self.padding, self.extent, self.strides, strict=True)
        sizes = ((n + sum(pad) - k) // stride + 1 for n, pad, k, stride in axes)
        return tuple(jax.core.max_dim(0, size) for size in sizes)


def _extent(window: Sequence[int], dilation: Sequence[int]) -> tuple[int, ...]:
    return tuple((size - 1) * step + 1 for size, step in zip(window, dilation, strict=True))


def _is_int(value: Any) -> bool:
    return isinstance(value, int | np.integer)


def per_axis(name: str, value: PerAxis, rank: int) -> tuple[int, ...]:
    """One positive integer for each of `rank` axes."""
    values: Any = 1 if value is None else value
    values = tuple(values) if np.iterable(values) else (values,) * rank
    if len(values) != rank or not all(_is_int(v) and v > 0 for v in values):
        raise InputError(f"{name} must be a positive integer or {rank} of them, got {value!r}")
    return tuple(map(int, values))


def explicit_padding(padding: Any, rank: int) -> Pairs:
    axes = padding if np.iterable(padding) else [padding] * rank
    pairs = [tuple(axis) if np.iterable(axis) else (axis, axis) for axis in axes]
    if len(pairs) != rank or not all(len(p) == 2 and all(map(_is_int, p)) for p in pairs):
        raise InputError(
            f"padding must be one of {', '.join(_PADDING_NAMES)}, an integer, or {rank} integers "
            f"or (low, high) pairs, got {padding!r}"
        )
    return tuple((int(low), int(high)) for low, high in pairs)


def resolve(
    x: jax.Array,
    window: tuple[int, ...],
    *,
    strides: PerAxis,
    padding: Padding,
    input_dilation: PerAxis,
    kernel_dilation: PerAxis,
) -> tuple[jax.Array, Geometry]:
    """Applies to x (B, *spatial, M) what zero padding cannot express, and describes the rest."""
    rank = len(window)
    strides = per_axis("strides", strides, rank)
    dilation = per_axis("kernel_dilation", kernel_dilation, rank)
    spacing = per_axis("input_dilation", input_dilation, rank)
    extent, dilated = _extent(window, dilation), max(spacing) > 1

    name = padding.upper() if isinstance(padding, str) else None
    if name not in _PADDING_NAMES:
        pairs = explicit_padding(padding, rank)
    elif dilated:
        raise InputError(f"input_dilation needs explicit padding, as in Conv, got {padding!r}")
    elif name == "CAUSAL":
        if rank != 1:
            raise InputError(f"CAUSAL padding is for 1-D windows, got the window {window}")
        pairs = ((extent[0] - 1, 0),)
    elif name in ("CIRCULAR", "REFLECT"):
        margins = [(0, 0), *(((size - 1) // 2, size // 2) for size in extent), (0, 0)]
        x = jnp.pad(x, margins, mode="wrap" if name == "CIRCULAR" else "reflect")
        pairs = ((0, 0),) * rank
    else:
        pads = jax.lax.padtype_to_pads(x.shape[1:-1], extent, strides, name)
        # With a symbolic size and a stride, the padding is symbolic too.
        pairs = tuple(tuple(int(n) if _is_int(n) else n for n in pair) for pair in pads)  # type: ignore[misc]

    if dilated:
        gaps = [(0, 0, step - 1) for step in (1, *spacing, 1)]
        x = jax.lax.pad(x, jnp.zeros((), x.dtype), gaps)
    return x, Geometry(x.shape[1:-1], window, strides, dilation, pairs)
