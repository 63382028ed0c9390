"""The layer for `flax.nnx`."""

from nptn_jax._src.layers.nnx import NPTN

__all__ = ["NPTN"]
