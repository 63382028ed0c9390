"""What the models share: their interface, and the pieces between their layers."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from flax.typing import Dtype, Initializer

from nptn_jax._src.errors import InputError

# Called as Conv is: layer(features, kernel_size, strides=, padding=, use_bias=, dtype=, name=).
Layer = Callable[..., Callable[[jax.Array], jax.Array]]


class Classifier(nn.Module):
    """Maps images (B, H, W, C) to float32 scores (B, num_classes), with the layer it is handed."""

    layer: Layer
    num_classes: int
    dtype: Dtype | None = dataclasses.field(default=None, kw_only=True)
    axis_name: str | None = dataclasses.field(default=None, kw_only=True)

    @staticmethod
    def loss(scores: jax.Array, labels: jax.Array) -> jax.Array:
        """One value an example."""
        return optax.softmax_cross_entropy_with_integer_labels(scores, labels)

    @staticmethod
    def probabilities(scores: jax.Array) -> jax.Array:
        return jax.nn.softmax(scores)

    @nn.nowrap
    def _dense(self, x: jax.Array, features: int, name: str) -> jax.Array:
        x = jax.lax.collapse(x, 1)
        init = uniform(1 / math.sqrt(x.shape[-1]))
        return nn.Dense(features, dtype=self.dtype, kernel_init=init, bias_init=init, name=name)(x)


def uniform(bound: float) -> Initializer:
    def init(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return init


def check_size(x: jax.Array, least: int, model: str) -> None:
    if min(x.shape[1:3]) < least:
        raise InputError(
            f"model {model} needs images of at least {least} pixels a side, got {x.shape[1:3]}"
        )
