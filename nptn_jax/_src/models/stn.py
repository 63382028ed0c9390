"""The ETH-80 network with spatial transformers."""

import jax
from flax import linen as nn

from nptn_jax._src.layers.spatial_transformer import SpatialTransformer
from nptn_jax._src.models.eth80 import Eth80Net


class TransformerNet(Eth80Net):
    """It starts as the plain network. A transformer after each block's pooling is our choice."""

    @nn.nowrap
    def _after_block(self, x: jax.Array, number: int) -> jax.Array:
        return SpatialTransformer(name=f"transformer{number}")(x)
