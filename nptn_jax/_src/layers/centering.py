"""Places a layer's windows evenly about the image's centre, as a turn or a flip needs."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from nptn_jax._src.errors import InputError
from nptn_jax._src.ops.geometry import per_axis, resolve

_GEOMETRY = ("strides", "padding", "input_dilation", "kernel_dilation")
_PAD_MODES = {"CIRCULAR": "wrap", "REFLECT": "reflect"}


def geometry_of(layer: Any) -> dict[str, Any]:
    """The arguments that place a Conv's windows."""
    return {name: getattr(layer, name) for name in _GEOMETRY}


def centered(
    x: jax.Array, window: Sequence[int], geometry: dict[str, Any]
) -> tuple[jax.Array, dict[str, Any]]:
    """An input (..., H, W, M) and a geometry with Conv's output size, and centred windows.

    With a stride of 2 on an even side, Conv's windows lean to one end. Here they lie half a pixel
    further, on the means of neighbouring pixels. Windows that are centred already stay as they are.
    """
    probe = jnp.zeros((0, *x.shape[-3:]), x.dtype)
    _, usual = resolve(probe, tuple(window), **geometry)
    spacing = per_axis("input_dilation", geometry["input_dilation"], 2)
    mode = _PAD_MODES.get(str(geometry["padding"]).upper())
    explicit = [] if isinstance(geometry["padding"], str) else map(sum, usual.padding)
    if any(len(set(pair)) > 1 for pair in (usual.strides, usual.dilation, spacing, explicit)):
        raise InputError(
            f"a layer that turns with its image must treat both axes alike, got {geometry}; "
            "with centered=False it gives up the symmetry"
        )
    sides = [(side - 1) * spacing[0] + 1 for side in x.shape[-3:-1]]
    spans = [(count - 1) * usual.strides[0] + usual.extent[0] for count in usual.output_shape]
    margins = [span - side for span, side in zip(spans, sides, strict=True)]  # both ends together
    before = [(usual.extent[0] - 1) // 2] * 2 if mode else [low for low, _ in usual.padding]
    if margins == [2 * low for low in before] or 0 in usual.output_shape:
        return x, geometry
    x = jnp.asarray(x, x.dtype if jnp.issubdtype(x.dtype, jnp.inexact) else jnp.float32)
    for axis, margin in zip((x.ndim - 3, x.ndim - 2), margins, strict=True):
        each = (margin + 1) // 2
        if mode and each > 0:
            x = jnp.pad(x, [(each * (i == axis),) * 2 for i in range(x.ndim)], mode)
        else:
            pads = [(each, each, spacing[0] - 1) if i == axis else (0, 0, 0) for i in range(x.ndim)]
            x = jax.lax.pad(x, jnp.zeros((), x.dtype), pads)
        if margin % 2:
            x = (
                jax.lax.slice_in_dim(x, 1, None, 1, axis) + jax.lax.slice_in_dim(x, 0, -1, 1, axis)
            ) / 2
    return x, geometry | {"padding": "VALID", "input_dilation": 1}


def halved(x: jax.Array, like: Any) -> jax.Array:
    """The maps (B, H, W, ...) at the windows' centres of a padded layer with a stride of 2."""
    for axis in (1, 2):
        if x.shape[axis] % 2 == 0 and getattr(like, "_is_centered", bool)():
            pairs = x.reshape(*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :])
            x = pairs.mean(axis + 1)
        else:
            x = jax.lax.slice_in_dim(x, 0, None, 2, axis)
    return x
