"""Gives the ConvNet baselines a convolution whose gradient is fast on a CPU."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.linen.dtypes import promote_dtype

from nptn_jax._src.ops.blocked import patches
from nptn_jax._src.ops.conv import nptn_conv
from nptn_jax._src.ops.geometry import Geometry

_FEW_CHANNELS = 3


def _by_planes(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    """Patches as (C * taps, pixels): with few channels, only rows of pixels fill the vectors."""
    columns = jax.lax.collapse(patches(jnp.moveaxis(x, -1, 0), geometry), 0, 2)
    return jnp.einsum("tp,tn->pn", columns, jax.lax.collapse(jnp.moveaxis(kernel, 2, 0), 0, 3))


def _by_pixels(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    """Patches as (pixels, taps * C), gathered across and then down."""
    for axis in (1, 0):
        stride = geometry.strides[axis]
        span = (geometry.output_shape[axis] - 1) * stride + 1
        taps = range(geometry.window[axis])
        x = jnp.concatenate(
            [jax.lax.slice_in_dim(x, i, i + span, stride, axis + 1) for i in taps], -1
        )
    return jax.lax.collapse(x, 0, 3) @ jax.lax.collapse(kernel, 0, 3)


def convolution(
    x: jax.Array, kernel: jax.Array, strides: Sequence[int], padding: Any, **options: Any
) -> jax.Array:
    """`lax.conv_general_dilated` for undilated, ungrouped 2-D layers with channels last.

    On a CPU, one that is strided or has few input channels runs as a matrix product of patches.
    """
    few = x.shape[-1] <= _FEW_CHANNELS

    def stock(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, **options)

    def on_cpu(x: jax.Array, kernel: jax.Array) -> jax.Array:
        x = x if padding == "VALID" else jnp.pad(x, [(0, 0), *padding, (0, 0)])
        geometry = Geometry(x.shape[1:3], kernel.shape[:2], tuple(strides), (1, 1), ((0, 0),) * 2)
        y = (_by_planes if few else _by_pixels)(x, kernel, geometry)
        return y.reshape(x.shape[0], *geometry.output_shape, kernel.shape[-1])

    if max(strides) == 1 and not few:
        return stock(x, kernel)
    return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=stock)


class FusedConv(nn.Conv):
    """An undilated, ungrouped `Conv`, with its parameters, on the NPTN's CPU kernel with G = 1."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        nodes = (x.shape[-1], self.features)
        assert isinstance(self.kernel_size, Sequence)
        kernel = self.param(
            "kernel", self.kernel_init, (*self.kernel_size, *nodes), self.param_dtype
        )
        biases = jnp.zeros(nodes, self.param_dtype)
        if self.use_bias:  # As the first input channel's filter bias, it needs no pass of its own.
            bias = self.param("bias", self.bias_init, (self.features,), self.param_dtype)
            biases = biases.at[0].set(bias)
        x, kernel, biases = promote_dtype(x, kernel, biases, dtype=self.dtype)
        geometry: dict[str, Any] = {"strides": self.strides, "padding": self.padding}
        return nptn_conv(x, kernel[..., None], biases[..., None], **geometry, implementation="cpu")
