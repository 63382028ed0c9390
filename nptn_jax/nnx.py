"""The layers for `flax.nnx`."""

from nptn_jax._src.layers.nnx import NPTN, TN, GroupConv, Maxout
from nptn_jax._src.layers.nnx_batch_statistics import estimate_batch_stats
from nptn_jax._src.layers.nnx_convert import convert

__all__ = ["NPTN", "TN", "GroupConv", "Maxout", "convert", "estimate_batch_stats"]
