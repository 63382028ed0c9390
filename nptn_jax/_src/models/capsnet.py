"""The capsule network of Sabour, Frosst and Hinton (2017), without its decoder."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.layers.conv import conv
from nptn_jax._src.models.base import Classifier, check_size, matched_channels

_TYPES, _PRIMARY_SIZE, _CLASS_SIZE, _ROUTING_ITERATIONS = 32, 8, 16, 3


def length(capsules: jax.Array) -> jax.Array:
    """The norm of the last axis, with a finite gradient at zero."""
    return jnp.sqrt(jnp.square(capsules).sum(axis=-1) + 1e-12)


def squash(capsules: jax.Array) -> jax.Array:
    """Keeps each direction, and takes the length s to s^2 / (1 + s^2)."""
    size = length(capsules)[..., None]
    return capsules * size / (1 + size**2)


def route(votes: jax.Array) -> jax.Array:
    """Routing by agreement, for each image apart: votes (B, classes, I, D) to (B, classes, D)."""
    capsules = squash(votes.sum(axis=2) / votes.shape[1])  # At first all couplings are equal.
    outputs = capsules
    for _ in range(_ROUTING_ITERATIONS - 1):
        # The logits add up the agreement with every output so far.
        couplings = jax.nn.softmax(jnp.einsum("bjd,bjid->bji", outputs, votes), axis=1)
        capsules = squash(jnp.einsum("bji,bjid->bjd", couplings, votes))
        outputs += capsules
    return capsules


class CapsNet(Classifier):
    """A 9x9 convolution, primary capsules from the given layer, and a capsule for each class.

    The scores are the lengths of the class capsules.
    """

    channels: int = 42

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        recipe = {"optimizer": "adam", "batch_size": 100, "schedule": "constant", "train_shift": 2}
        epochs = {"epochs": 50} if settings["dataset"] == "mnist" else {}
        return {"channels": matched_channels(128, settings), **recipe, **epochs}

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        check_size(x, 17, "capsnet")
        stem = conv(self.channels, (9, 9), padding="VALID", dtype=self.dtype, name="stem")
        primary = self.layer(
            _TYPES * _PRIMARY_SIZE,
            (9, 9),
            strides=2,
            padding="VALID",
            dtype=self.dtype,
            name="primary",
        )
        x = primary(nn.relu(stem(x))).astype(jnp.float32)
        count = x.shape[1] * x.shape[2] * _TYPES
        capsules = squash(x.reshape(x.shape[0], count, _PRIMARY_SIZE))
        shape = (count, _PRIMARY_SIZE, self.num_classes, _CLASS_SIZE)
        weights = self.param("votes", nn.initializers.normal(0.1), shape)
        # Batch before class in the product: XLA's transpose of the other order is slow on a CPU.
        votes = jnp.matmul(capsules.swapaxes(0, 1), jax.lax.collapse(weights, 2))
        return length(route(votes.reshape(count, x.shape[0], *shape[2:]).transpose(1, 2, 0, 3)))

    @staticmethod
    def loss(scores: jax.Array, labels: jax.Array) -> jax.Array:
        """The squared margin loss."""
        present = jax.nn.one_hot(labels, scores.shape[-1], dtype=bool)
        terms = jnp.where(present, nn.relu(0.9 - scores) ** 2, 0.5 * nn.relu(scores - 0.1) ** 2)
        return terms.sum(axis=-1)

    @staticmethod
    def probabilities(scores: jax.Array) -> jax.Array:
        """The lengths, scaled to sum to one."""
        return scores / scores.sum(axis=-1, keepdims=True)
