"""Importing this module registers the builder `eth80` with tensorflow-datasets."""

from nptn_jax._src.data.tfds_eth80 import Eth80

__all__ = ["Eth80"]
