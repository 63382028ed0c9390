"""The amounts at which a search tries each transformation, from slight to the most."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.transformations.base import Transformation
from nptn_jax._src.transformations.geometric import POSITIONS

_PERCENT = (2, 4, 7, 10, 15, 25, 40, 60, 80)
_DEGREES = (3, 6, 10, 15, 20, 30, 45, 60, 90, 135, 180)
_LADDERS = {
    **dict.fromkeys(POSITIONS, (1,)),
    **dict.fromkeys(("rotation", "hue"), _DEGREES),
    **dict.fromkeys(("shear", "scale", "noise"), _PERCENT[:-2]),
    **dict.fromkeys(("brightness", "contrast", "saturation"), _PERCENT),
}
# Those in pixels, for a side of 32.
_IN_PIXELS = {
    "shift": (1, 2, 3, 4, 6, 8),
    "elastic": (0.5, 1, 1.5, 2, 3, 4),
    "blur": (0.3, 0.4, 0.5, 0.7, 1, 1.5, 2),
}
_OWN = (0.03, 0.06, 0.12, 0.2, 0.3, 0.5, 0.75, 1)  # of its largest amount


def ladder(transformation: Transformation, image_shape: Sequence[int]) -> np.ndarray:
    name = transformation.name
    if not transformation._is_built_in:
        return np.multiply(_OWN, max(map(abs, transformation.amounts), default=1) or 1)
    if name in _LADDERS:
        return np.array(_LADDERS[name], float)
    amounts = np.multiply(_IN_PIXELS[name], min(image_shape[:2]) / 32)
    return np.unique(np.maximum(1, amounts.round())) if name == "shift" else amounts.round(2)


def at_the_edge(transformation: Transformation, draws: jax.Array, limit: jax.Array) -> jax.Array:
    """From uniform `draws` (B, 2) to amounts of the size `limit`, in any direction."""
    name, built_in = transformation.name, transformation._is_built_in
    if built_in and name in POSITIONS:
        return 1 + jnp.floor(draws[:, 0] * (POSITIONS[name] - 1))
    if built_in and name == "shift":
        angles = 2 * jnp.pi * draws[:, 0]
        directions = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)
        return jnp.round(limit * directions / abs(directions).max(axis=1, keepdims=True))
    ends = transformation._amount(jnp.array([[0.0, 0.0], [1.0, 1.0]]), limit)
    return jnp.where((ends[1] == 0) | ((draws[:, 0] < 0.5) & (ends[0] != 0)), ends[0], ends[1])
