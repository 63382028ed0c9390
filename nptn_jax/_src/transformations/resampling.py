"""The only resampler: affine maps and displacements of images, in one step."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.errors import check_choice

FILLS = ("black", "reflect", "edge")  # what takes the place of pixels from outside the image


def usual_fill(pixels: np.ndarray) -> str:
    """Black if most of the images' borders are, as with digits; a reflection for photographs."""
    borders = np.concatenate([pixels[:, [0, -1]].ravel(), pixels[:, :, [0, -1]].ravel()])
    return "black" if np.mean(borders == 0) > 0.5 else "reflect"


def _neighbours(position: jax.Array, size: int, fill: str, exact: bool) -> list[tuple[Any, Any]]:
    """Along one axis: the pixels that each position lies between, with their weights."""
    if fill == "reflect":  # about the outer edges of the outermost pixels
        period = position + 0.5 - 2 * size * jnp.floor((position + 0.5) / (2 * size))
        position = size - 0.5 - jnp.abs(period - size)
    low = jnp.round(position) if exact else jnp.floor(position)
    pairs = [(low, 1.0)] if exact else [(low, 1 - (position - low)), (low + 1, position - low)]
    if fill == "black":
        pairs = [(at, jnp.where((at >= 0) & (at < size), weight, 0)) for at, weight in pairs]
    return [(at.clip(0, size - 1).astype(jnp.int32), weight) for at, weight in pairs]


def sample(
    images: jax.Array,
    matrices: jax.Array,
    fill: str,
    displacements: Any = None,
    exact: bool = False,
) -> jax.Array:
    """As `resample`. `displacements` (B, 2, H, W) move the positions first.

    `exact` promises that pixels land on pixels. `map_coordinates` would take each channel apart.
    """
    check_choice("fill", fill, FILLS)
    images = images if jnp.issubdtype(images.dtype, jnp.inexact) else images.astype(jnp.float32)
    batch, height, width, channels = images.shape
    centre = jnp.array([height - 1, width - 1], jnp.float32).reshape(1, 2, 1, 1) / 2
    offsets = jnp.indices((height, width), jnp.float32)[None] - centre
    offsets = offsets if displacements is None else offsets + displacements
    down, right, moved = (matrices[:, :2, i, None, None].astype(jnp.float32) for i in range(3))
    source = centre + down * offsets[:, :1] + right * offsets[:, 1:] + moved
    pixels, result = images.reshape(batch, height * width, channels), jnp.zeros_like(images)
    for row, row_weight in _neighbours(source[:, 0], height, fill, exact):
        for column, column_weight in _neighbours(source[:, 1], width, fill, exact):
            index = row * width + column
            values = jax.vmap(lambda image, at: image.at[at].get(mode="promise_in_bounds"))(
                pixels, index
            )
            weight = jnp.broadcast_to(row_weight * column_weight, index.shape)
            result += weight[..., None].astype(images.dtype) * values
    return result


def resample(images: jax.Array, matrices: jax.Array, *, fill: str = "black") -> jax.Array:
    """Samples each image (B, H, W, C) bilinearly at an affine map of each position.

    Args:
        images: Or feature maps.
        matrices: (B, 2, 3). Each takes (row, column, 1) of the result to (row, column) of the
            image, in pixels from the centre. The result is differentiable in them.
        fill: What lies outside the image: "black", "reflect" or "edge".

    Example:
        >>> from_the_right = jnp.array([[[1.0, 0, 0], [0, 1, 1]]])
        >>> resample(jnp.arange(1.0, 4).reshape(1, 1, 3, 1), from_the_right).ravel().tolist()
        [2.0, 3.0, 0.0]
    """
    return sample(jnp.asarray(images), jnp.asarray(matrices), fill)
