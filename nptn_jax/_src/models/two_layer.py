"""The paper's network for MNIST and CIFAR-10."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.models.base import Classifier, check_size
from nptn_jax._src.models.pooling import NormPReLUPool


class TwoLayerNet(Classifier):
    """Two blocks of a 5x5 layer, BatchNorm, PReLU and max pooling, then a dense layer."""

    channels: int = 12
    pool: int = 2

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        check_size(x, self.pool**2, f"two_layer with pool={self.pool}")
        for i, features in enumerate((self.channels, 16), 1):
            x = self.layer(features, (5, 5), padding=2, dtype=self.dtype, name=f"layer{i}")(x)
            x = NormPReLUPool(self.pool, self.axis_name, name=f"norm{i}")(x, train)
        return self._dense(x, self.num_classes, "head").astype(jnp.float32)
