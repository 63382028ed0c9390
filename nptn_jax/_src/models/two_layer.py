"""The paper's network for MNIST and CIFAR-10."""

import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.errors import InputError
from nptn_jax._src.models.base import Classifier, check_size, matched_channels
from nptn_jax._src.models.pooling import NormPReLUPool
from nptn_jax._src.names import RECIPE_DATASETS


class TwoLayerNet(Classifier):
    """Two blocks of a 5x5 layer, BatchNorm, PReLU and max pooling, then a dense layer.

    Attributes:
        single_filter_layers: The layers, 1 or 2, that have G = 1 and so are convolutions.
    """

    channels: int = 12
    pool: int = 2
    single_filter_layers: Sequence[int] = ()

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        """Pooling leaves at most 8 x 8 positions, if the image allows it."""
        wanted = max(2, math.ceil(math.sqrt(max(image_shape[:2]) / 8)))
        pool = min(wanted, math.isqrt(min(image_shape[:2])))
        is_own_data = settings["dataset"] not in RECIPE_DATASETS
        rate = {"learning_rate": 3e-4} if is_own_data and "optimizer" not in settings else {}
        return rate | {
            "channels": matched_channels(36 if image_shape[-1] == 1 else 48, settings),
            "pool": 3 if settings["dataset"] in ("mnist", "mnist_sample") else pool,
        }

    @nn.nowrap
    def _check_single_filter_layers(self) -> None:
        if (given := self.single_filter_layers) not in ((1,), (2,), (1, 2)):
            raise InputError(f"single_filter_layers must be [1], [2] or [1, 2], got {given}")
        if "num_transforms" not in inspect.signature(self.layer).parameters:
            raise InputError("single_filter_layers needs a layer that takes num_transforms")

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        check_size(x, self.pool**2, f"two_layer with pool={self.pool}")
        if self.single_filter_layers:
            self._check_single_filter_layers()
        for i, features in enumerate((self.channels, 16), 1):
            options = {"num_transforms": 1} if i in self.single_filter_layers else {}
            layer = functools.partial(self.layer, padding=2, dtype=self.dtype, **options)
            x = layer(features, (5, 5), name=f"layer{i}")(x)
            x = NormPReLUPool(self.pool, self.axis_name, name=f"norm{i}")(x, train)
        return self._dense(x, self.num_classes, "head").astype(jnp.float32)
