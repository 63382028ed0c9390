"""Geometric transformations of one image (H, W, C) about its centre."""

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jax.typing import ArrayLike

# What takes the place of pixels from outside the image, as a mode of `map_coordinates`.
FILLS = {"black": "constant", "reflect": "reflect", "edge": "nearest"}


def warp(
    image: jax.Array,
    degrees: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    right: ArrayLike = 0.0,
    fill: str = "black",
) -> jax.Array:
    """Rotates anticlockwise, enlarges, and moves right, with bilinear sampling."""
    middle_row, middle_column = (image.shape[0] - 1) / 2, (image.shape[1] - 1) / 2
    rows, columns = jnp.indices(image.shape[:2], jnp.float32)
    rows, columns = rows - middle_row, columns - middle_column - right
    angle = jnp.deg2rad(jnp.asarray(degrees, jnp.float32))
    cos, sin = jnp.cos(angle) / scale, jnp.sin(angle) / scale
    source = [middle_row + cos * rows + sin * columns, middle_column + cos * columns - sin * rows]
    return jax.vmap(lambda plane: map_coordinates(plane, source, 1, FILLS[fill]), -1, -1)(image)


def shift(image: jax.Array, offset: jax.Array, limit: int) -> jax.Array:
    """Moves by whole pixels, filling with zeros: `offset` is (down, right), each within +-limit."""
    padded = jnp.pad(image, [(limit, limit), (limit, limit), (0, 0)])
    return jax.lax.dynamic_slice(padded, (limit - offset[0], limit - offset[1], 0), image.shape)
