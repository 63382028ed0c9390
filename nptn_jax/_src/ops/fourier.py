"""A convolution of complex maps as a product of their Fourier transforms."""

import math

import jax
import jax.numpy as jnp

# Below about this many multiply-adds for each value in or out, the transforms take the longer.
_LEAST_WORK = 100


def fourier_pays(x: jax.Array, filters: jax.Array) -> bool:
    """Whether `fourier_conv` beats a CPU's direct convolution, in memory like that of the maps."""
    if any(jax.export.is_symbolic_dim(size) for size in x.shape):
        return False
    *window, inputs, outputs = filters.shape
    filters_per_map = inputs * outputs / (inputs + outputs)
    return math.prod(window) * filters_per_map >= _LEAST_WORK and filters_per_map <= len(x)


def fourier_conv(x: jax.Array, filters: jax.Array) -> jax.Array:
    """x (B, H, W, M) and filters (k, k, M, N), with k odd, to (B, H, W, N) under SAME padding."""
    border = len(filters) // 2
    sides = (x.shape[1] + border, x.shape[2] + border)  # What wraps round lands on the border.

    def spectra(planes: jax.Array) -> jax.Array:
        """(I, J, height, width) to a matrix (I, J) for each frequency."""
        rows = jnp.fft.fft2(planes, sides).reshape(-1, math.prod(sides))
        return rows.T.reshape(-1, *planes.shape[:2])

    y = spectra(x.transpose(0, 3, 1, 2)) @ spectra(filters[::-1, ::-1].transpose(2, 3, 0, 1))
    planes = jnp.fft.ifft2(jax.lax.collapse(y, 1).T.reshape(*y.shape[1:], *sides))
    return planes[..., border:, border:].transpose(0, 2, 3, 1)
