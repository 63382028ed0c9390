"""The built-in transformations: for images, and as the sets of `nptn_jax.TN`."""

from nptn_jax._src.transformations.augmentation import transform
from nptn_jax._src.transformations.catalog import builtin
from nptn_jax._src.transformations.groups import flips_and_turns, quarter_turns, rotations, shifts
from nptn_jax._src.transformations.resampling import resample

__all__ = [
    "builtin",
    "flips_and_turns",
    "quarter_turns",
    "resample",
    "rotations",
    "shifts",
    "transform",
]
