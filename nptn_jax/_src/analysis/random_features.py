"""Features that need no trained weights, beside pretrained ones or where those cannot be had.

They are the responses of fixed random filters, averaged over the cells of a coarse grid.
"""

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.data.dataset import Part, channel_statistics
from nptn_jax._src.models import group_pooling
from nptn_jax._src.models.network import normalize
from nptn_jax._src.scoring import inference
from nptn_jax._src.transformations.groups import Group

_FILTERS, _WINDOW, _CELLS, _CELL_SIDE = 64, 5, 3, 9


def _features(inputs: jax.Array) -> jax.Array:
    """Returns the features (B, F) of normalised images (B, H, W, C)."""
    batch, *_, channels = inputs.shape
    side = _CELLS * _CELL_SIDE + _WINDOW - 1
    inputs = jax.image.resize(inputs, (batch, side, side, channels), "linear")
    shape = (_WINDOW, _WINDOW, channels, _FILTERS)
    filters = np.random.RandomState(0).standard_normal(shape).astype(np.float32)
    half = _FILTERS // 2  # These see only edges and texture, and the others also see colours.
    filters[..., :half] -= filters[..., :half].mean(axis=(0, 1))
    responses = jax.lax.conv_general_dilated(
        inputs, jnp.asarray(filters), (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    both_signs = jax.nn.relu(jnp.concatenate([responses, -responses], axis=-1))
    cells = both_signs.reshape(batch, _CELLS, _CELL_SIDE, _CELLS, _CELL_SIDE, -1).mean(axis=(2, 4))
    return jnp.sqrt(cells).reshape(batch, -1)


def copies(part: Part, group: Group) -> np.ndarray:
    """Returns the features (|group|, N, F) of every copy of the part's images."""
    mean, deviation = channel_statistics(part)

    @jax.jit
    def of_batch(images: jax.Array, _: jax.Array) -> jax.Array:
        inputs = normalize(part.preparation.pixels(images), mean, deviation)
        features = _features(group_pooling.copies_of(inputs, group))
        return group_pooling.by_copy(features, group).swapaxes(0, 1)

    return np.asarray(inference.over_part(of_batch, part)).swapaxes(0, 1)
