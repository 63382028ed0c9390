"""A window of one tap without filter biases needs no contest, only matrix products.

Where x is positive a node's largest weight wins, and where it is negative its smallest.
"""

import jax
import jax.numpy as jnp

from nptn_jax._src.ops.best import first_max
from nptn_jax._src.ops.geometry import Geometry


@jax.custom_jvp
def _by_sign(x: jax.Array, largest: jax.Array, smallest: jax.Array, first: jax.Array) -> jax.Array:
    return jnp.where(x < 0, 0, x) @ largest + jnp.where(x < 0, x, 0) @ smallest


@_by_sign.defjvp
def _by_sign_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    """At zero all filters tie, so the first takes the gradient."""
    (x, *weights), (dx, *dweights) = primals, tangents
    signs = (x > 0, x < 0, x == 0)
    by_x = sum(jnp.where(sign, dx, 0) @ each for sign, each in zip(signs, weights, strict=True))
    return _by_sign(*primals), by_x + _by_sign.fun(x, *dweights)


def convolve(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    """x (B, *spatial, M) and kernel (1, ..., M, N, G) to (B, *output, N), in float32."""
    margins = [(low, high, 0) for low, high in ((0, 0), *geometry.padding, (0, 0))]
    x = jax.lax.pad(x.astype(jnp.float32), jnp.float32(0), margins)
    x = jax.lax.slice(x, (0,) * x.ndim, x.shape, (1, *geometry.strides, 1))
    pixels, nodes = (
        jax.lax.collapse(x, 0, -1),
        kernel.reshape(kernel.shape[-3:]).astype(jnp.float32),
    )
    if nodes.shape[-1] == 1:
        y = pixels @ nodes[..., 0]
    else:
        y = _by_sign(
            pixels, first_max(nodes, 2), first_max(nodes, 2, key=jnp.negative), nodes[..., 0]
        )
    return y.reshape(*x.shape[:-1], -1)
