"""The spatial transformer (Jaderberg et al., 2015)."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.transformations.resampling import resample

_MOST_CELLS = 6  # a side, of the averaged map that the localisation network sees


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
        half_sides = [[1, 1, (side - 1) / 2] for side in x.shape[1:3]]  # the translation's unit
        matrices = change.reshape(-1, 2, 3) * jnp.array([half_sides], jnp.float32)
        return resample(x, jnp.eye(2, 3)[None] + matrices)
