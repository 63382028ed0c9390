"""The definition of the layer: a grouped convolution, a max over G, and a sum over M."""

import jax
import jax.numpy as jnp

from nptn_jax._src.ops.geometry import Geometry


def responses(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    geometry: Geometry,
    precision: jax.lax.PrecisionLike = None,
) -> jax.Array:
    """Returns every filter's response to its own input channel, (B, *output, M, N, G)."""
    dtype = jnp.float64 if x.dtype == jnp.float64 else jnp.float32
    spatial = "".join(map(str, range(len(geometry.window))))
    flat = jax.lax.conv_general_dilated(
        x.astype(dtype),
        kernel.reshape(*geometry.window, 1, bias.size).astype(dtype),
        geometry.strides,
        geometry.padding,
        rhs_dilation=geometry.dilation,
        dimension_numbers=(f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"),
        feature_group_count=x.shape[-1],
        precision=precision,
    )
    scores = flat.reshape(*flat.shape[:-1], *bias.shape)
    return scores + jnp.broadcast_to(bias.astype(dtype), scores.shape)


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    geometry: Geometry,
    precision: jax.lax.PrecisionLike,
) -> jax.Array:
    """Computes the layer's output (B, *output, N).

    It takes x (B, *spatial, M), the kernel (*window, M, N, G), and each filter's bias (M, N, G).
    """
    scores = responses(x, kernel, bias, geometry, precision)
    # The max alone would share a tie's gradient, so it sees only the first of the largest.
    first = jax.nn.one_hot(jnp.argmax(scores, axis=-1), scores.shape[-1], dtype=bool)
    return jnp.max(jnp.where(first, scores, -jnp.inf), axis=-1).sum(axis=-2)
