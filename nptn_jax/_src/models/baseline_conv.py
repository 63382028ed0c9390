"""Gives the ConvNet baselines a convolution whose gradient is fast on a CPU."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from nptn_jax._src.ops.blocked import patches
from nptn_jax._src.ops.geometry import Geometry


def _space_to_depth(array: jax.Array, size: Sequence[int], strides: Sequence[int]) -> jax.Array:
    """Pads or crops (N, H, W, C) to `size` cells of `strides` pixels, and folds cells into C."""
    (rows, columns), (down, across) = size, strides
    margins = [
        (0, 0, 0),
        (0, rows * down - array.shape[1], 0),
        (0, columns * across - array.shape[2], 0),
        (0, 0, 0),
    ]
    array = jax.lax.pad(array, jnp.zeros((), array.dtype), margins)
    cells = array.reshape(array.shape[0], rows, down, columns, across, array.shape[-1])
    return jax.lax.collapse(cells.swapaxes(2, 3), 3)


def _by_patches(x: jax.Array, kernel: jax.Array, strides: Sequence[int]) -> jax.Array:
    geometry = Geometry(x.shape[1:3], kernel.shape[:2], tuple(strides), (1, 1), ((0, 0),) * 2)
    columns = patches(jnp.moveaxis(x, -1, 0), geometry)[0]
    y = jnp.einsum("tp,tn->pn", columns, jax.lax.collapse(kernel, 0, 3))
    return y.reshape(x.shape[0], *geometry.output_shape, kernel.shape[-1])


def _by_folding(x: jax.Array, kernel: jax.Array, strides: Sequence[int]) -> jax.Array:
    axes = list(zip(x.shape[1:3], kernel.shape[:2], strides, strict=True))
    window = [-(-size // stride) for _, size, stride in axes]
    cells = [(n - size) // stride - (-size // stride) for n, size, stride in axes]
    kernel = jnp.moveaxis(_space_to_depth(jnp.moveaxis(kernel, -1, 0), window, strides), 0, -1)
    layout = ("NHWC", "HWIO", "NHWC")
    x = _space_to_depth(x, cells, strides)
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=layout)


def convolution(
    x: jax.Array, kernel: jax.Array, strides: Sequence[int], padding: Any, **options: Any
) -> jax.Array:
    """`lax.conv_general_dilated` for undilated, ungrouped 2-D layers with channels last.

    On a CPU, one with a single input channel runs as a matrix product of patches, and a strided
    one as the equal convolution with stride 1 over folded pixels.
    """

    def stock(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, **options)

    def on_cpu(x: jax.Array, kernel: jax.Array) -> jax.Array:
        padded = x if padding == "VALID" else jnp.pad(x, [(0, 0), *padding, (0, 0)])
        return (_by_patches if x.shape[-1] == 1 else _by_folding)(padded, kernel, strides)

    if max(strides) == 1 and x.shape[-1] > 1:
        return stock(x, kernel)
    return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=stock)
