"""The harmonic convolution (Worrall et al., 2017)."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.layers.conv import convolution
from nptn_jax._src.layers.initializers import uniform
from nptn_jax._src.ops.fourier import fourier_conv, fourier_pays

_ANGLES = 16  # points on a ring; a multiple of 4 makes quarter turns exact
_SPREAD = 0.5  # pixels


@functools.cache
def _rings(size: int, rings: int, order: int) -> np.ndarray:
    """(size, size, rings): each ring times exp(-i order phi), spread onto the pixels."""
    angles = 2 * np.pi * np.arange(_ANGLES) / _ANGLES
    points = np.outer(np.arange(1, rings + 1) * (size // 2) / rings, np.exp(1j * angles))
    rows, columns = np.indices((size, size)) - size // 2
    distances = np.abs((columns - 1j * rows)[..., None, None] - points)
    weights = np.exp(-(distances**2) / (2 * _SPREAD**2))
    return (weights / weights.sum(axis=(0, 1)) * np.exp(-1j * order * angles)).mean(axis=-1)


def _direct_conv(x: jax.Array, filters: jax.Array) -> jax.Array:
    """One real convolution, of the real and imaginary parts side by side."""
    kernel = jnp.concatenate([filters.real, filters.imag], -1)
    if jnp.iscomplexobj(x):
        kernel = jnp.concatenate([kernel, jnp.concatenate([-filters.imag, filters.real], -1)], 2)
        x = jnp.concatenate([x.real, x.imag], -1)
    y = convolution(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return jax.lax.complex(*jnp.split(y, 2, axis=-1))


class HarmonicConv(nn.Module):
    """A convolution of complex features in streams of rotation order 0 and 1, with SAME padding.

        y_p = sum_q x_q * R_pq(r) exp(-i ((p - q) phi + beta_pq))

    Turning the image anticlockwise by an angle turns the maps, and multiplies the stream of order p
    by exp(-i p angle). That is exact for quarter turns. See Worrall, Garbin, Turmukhambetov and
    Brostow, "Harmonic Networks: Deep Translation and Rotation Equivariance", CVPR 2017.

    It takes real images (B, H, W, M) or complex streams (B, H, W, 2, M), and gives complex streams
    (B, H, W, orders, N). The parameters are `radial` (rings, q, M, p, N) and `phase` (q, M, p, N).

    Attributes:
        features: N.
        kernel_size: The window's side, an odd number.
        rings: The weights of a radial profile. They are evenly spaced out to the window's
            edge. The authors' code reaches further, and shares weights between orders.
        orders: 2, or 1 for the invariant stream alone.

    Example:
        >>> y, _ = HarmonicConv(3).init_with_output(jax.random.key(0), jnp.ones((1, 6, 6, 1)))
        >>> y.shape, y.dtype.name
        ((1, 6, 6, 2, 3), 'complex64')
    """

    features: int
    kernel_size: int = 5
    rings: int = 4
    orders: int = 2

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        size, rings = (
            check_count("kernel_size", self.kernel_size, 3),
            check_count("rings", self.rings),
        )
        if size % 2 == 0:
            raise InputError(f"kernel_size must be odd, got {size}")
        streams = jnp.iscomplexobj(x)
        if x.ndim != 4 + streams or (streams and x.shape[3] > 2):
            raise InputError(
                f"HarmonicConv takes real (B, H, W, M) or complex (B, H, W, 2, M), "
                f"got {x.dtype} {x.shape}"
            )
        x = x if streams else x[..., None, :].astype(jnp.float32)
        nodes = (*x.shape[3:], check_count("orders", self.orders, 1, 2), self.features)
        deviation = math.sqrt(size**2 / (rings * math.prod(x.shape[3:])))
        radial = self.param("radial", nn.initializers.normal(deviation), (rings, *nodes))
        phase = self.param("phase", uniform(math.pi), nodes)
        basis = np.array(
            [[_rings(size, rings, p - q) for p in range(nodes[2])] for q in range(nodes[0])]
        )
        weights = jax.lax.complex(radial * jnp.cos(phase)[None], -radial * jnp.sin(phase)[None])
        filters = jnp.einsum(
            "qphwr,rqmpn->hwqmpn", basis.astype(np.complex64), weights, precision="highest"
        )
        filters = filters.reshape(size, size, math.prod(nodes[:2]), -1)
        x = jax.lax.collapse(x, 3)
        if streams and fourier_pays(x, filters):
            y = jax.lax.platform_dependent(x, filters, cpu=fourier_conv, default=_direct_conv)
        else:
            y = _direct_conv(x, filters)
        return y.reshape(*y.shape[:3], *nodes[2:])
