"""The network for ETH-80, with the widths of Khasanova and Frossard (2017)."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.models.base import Classifier, check_size, matched_channels
from nptn_jax._src.models.pooling import max_pool


class Eth80Net(Classifier):
    """Two unpadded 3x3 layers with ReLU and 2x2 pooling, then dense layers of 500, 300 and 100."""

    channels: int = 3

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        return {"channels": matched_channels(10, settings)}

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        check_size(x, 10, "eth80")
        for i, features in enumerate((self.channels, 20), 1):
            x = self.layer(features, (3, 3), padding="VALID", dtype=self.dtype, name=f"layer{i}")(x)
            x = self._after_block(nn.relu(max_pool(x, 2)), i)
        for i, features in enumerate((500, 300, 100), 1):
            x = nn.relu(self._dense(x, features, f"dense{i}"))
        return self._dense(x, self.num_classes, "head").astype(jnp.float32)

    @nn.nowrap
    def _after_block(self, x: jax.Array, number: int) -> jax.Array:
        return x
