"""The spatial transformer (Jaderberg et al., 2015)."""

import jax
import jax.numpy as jnp
from flax import linen as nn

_MOST_CELLS = 6  # a side, of the averaged map that the localisation network sees


def resample(x: jax.Array, affine: jax.Array) -> jax.Array:
    """Maps (B, H, W, C), sampled bilinearly at `affine` (B, 2, 3) of each position; zero outside.

    Positions are (row, column) from the centre, and the translation is in half sides.
    """
    x = x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(jnp.float32)
    batch, height, width, channels = x.shape
    centre = jnp.array([height - 1, width - 1], jnp.float32)[:, None] / 2
    offsets = jnp.indices((height, width), jnp.float32).reshape(2, -1) - centre
    source = jnp.einsum("bij,jp->bip", affine[..., :2], offsets, precision="highest")
    source += centre[None] * (1 + affine[..., 2:])
    corner, pixels = jnp.floor(source), x.reshape(batch, height * width, channels)
    result = jnp.zeros_like(pixels)
    for down, across in ((0, 0), (0, 1), (1, 0), (1, 1)):
        row, column = corner[:, 0] + down, corner[:, 1] + across
        near = (source - corner)[:, 0], (source - corner)[:, 1]
        weight = (near[0] if down else 1 - near[0]) * (near[1] if across else 1 - near[1])
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        index = jnp.where(inside, row * width + column, 0).astype(jnp.int32)
        values = jax.vmap(lambda image, at: image[at])(pixels, index)
        result += jnp.where(inside, weight, 0)[..., None].astype(x.dtype) * values
    return result.reshape(x.shape)


class SpatialTransformer(nn.Module):
    """Resamples each input (B, H, W, C) by an affine map that a small network finds from it.

        y(p) = x(A(x) p + t(x)),   with A = I and t = 0 at the start

    See Jaderberg, Simonyan, Zisserman and Kavukcuoglu, "Spatial Transformer Networks", 2015.
    The small network is our choice: averaging to at most 6 x 6, and one hidden layer.

    Attributes:
        hidden: The width of that layer.

    Example:
        >>> x = jnp.arange(12.0).reshape(1, 3, 4, 1)
        >>> bool((SpatialTransformer().init_with_output(jax.random.key(0), x)[0] == x).all())
        True
    """

    hidden: int = 32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        cell = tuple(-(-side // _MOST_CELLS) for side in x.shape[1:3])
        summary = jax.lax.collapse(nn.avg_pool(x.astype(jnp.float32), cell, cell), 1)
        hidden = nn.relu(nn.Dense(self.hidden, name="hidden")(summary))
        change = nn.Dense(6, kernel_init=nn.initializers.zeros, name="affine")(hidden)
        return resample(x, jnp.eye(2, 3)[None] + change.reshape(-1, 2, 3))
