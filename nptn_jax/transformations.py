"""Sets of transformations for `nptn_jax.TN`."""

from nptn_jax._src.layers.transformations import flips_and_turns, quarter_turns, rotations, shifts

__all__ = ["flips_and_turns", "quarter_turns", "rotations", "shifts"]
