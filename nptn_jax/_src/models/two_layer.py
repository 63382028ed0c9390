"""The paper's network for MNIST and CIFAR-10."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.models.base import Classifier, check_size, matched_channels
from nptn_jax._src.models.pooling import NormPReLUPool


class TwoLayerNet(Classifier):
    """Two blocks of a 5x5 layer, BatchNorm, PReLU and max pooling, then a dense layer."""

    channels: int = 12
    pool: int = 2

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        """Pooling leaves at most 8 x 8 positions, if the image allows it."""
        wanted = max(2, math.ceil(math.sqrt(max(image_shape[:2]) / 8)))
        pool = min(wanted, math.isqrt(min(image_shape[:2])))
        return {
            "channels": matched_channels(36 if image_shape[-1] == 1 else 48, settings),
            "pool": 3 if settings["dataset"] in ("mnist", "mnist_sample") else pool,
        }

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        check_size(x, self.pool**2, f"two_layer with pool={self.pool}")
        for i, features in enumerate((self.channels, 16), 1):
            x = self.layer(features, (5, 5), padding=2, dtype=self.dtype, name=f"layer{i}")(x)
            x = NormPReLUPool(self.pool, self.axis_name, name=f"norm{i}")(x, train)
        return self._dense(x, self.num_classes, "head").astype(jnp.float32)
