"""The pieces between equivariant layers, which keep a network's symmetry."""

from nptn_jax._src.layers.group_maps import avg_pool, group_pool, max_pool, turn, upsample

__all__ = ["avg_pool", "group_pool", "max_pool", "turn", "upsample"]
