"""The one evaluator, for training and `evaluate`: from scores to predictions to named metrics."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nptn_jax._src.models.network import Network
from nptn_jax._src.transformations import augmentation

_TEST_SEED = 2019  # Every run, whatever its seed, is tested on the same transformed images.


class Predictions(NamedTuple):
    """For each image."""

    labels: Any
    losses: Any
    predicted: Any


def for_testing(pixels: jax.Array, ids: jax.Array, rotation: float, translation: int) -> jax.Array:
    keys = augmentation.keys_of(jax.random.key(_TEST_SEED), ids)
    return augmentation.as_in_the_paper(pixels, keys, rotation, translation)


def predictions(network: Network, scores: jax.Array, labels: jax.Array) -> Predictions:
    return Predictions(labels, network.loss(scores, labels), scores.argmax(axis=-1))


def joined(batches: Sequence[Predictions], count: int) -> Predictions:
    """The first `count` images; the rest is padding."""
    return Predictions(*(np.concatenate(arrays)[:count] for arrays in zip(*batches, strict=True)))


METRICS: dict[str, Callable[[Predictions], Any]] = {
    "loss": lambda found: found.losses.mean(dtype=np.float64),
    "error": lambda found: 100 * np.sum(found.predicted != found.labels) / len(found.labels),
}


def measure(found: Predictions) -> dict[str, float]:
    return {name: float(metric(found)) for name, metric in METRICS.items()}
