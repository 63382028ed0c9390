"""The one evaluator, for training and `evaluate`: from scores to predictions to named metrics."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nptn_jax._src.models.network import Network
from nptn_jax._src.transformations import augmentation

_TEST_SEED = 2019  # Every run, whatever its seed, is tested on the same transformed images.
MOST_CLASSES_KEPT = 1000
HIGHER_IS_BETTER = ("accuracy", "balanced_accuracy", "auc")


class Predictions(NamedTuple):
    """For each image. `confidence` is the predicted class's probability.

    `probabilities` (N, classes) has no columns where there are too many classes to keep them.
    """

    labels: Any
    losses: Any
    predicted: Any
    confidence: Any
    probabilities: Any

    def subset(self, index: Any) -> "Predictions":
        return Predictions(*(array[index] for array in self))


def for_testing(pixels: jax.Array, ids: jax.Array, rotation: float, translation: int) -> jax.Array:
    keys = augmentation.keys_of(jax.random.key(_TEST_SEED), ids)
    return augmentation.as_in_the_paper(pixels, keys, rotation, translation)


def predictions(network: Network, scores: jax.Array, labels: jax.Array) -> Predictions:
    probabilities, best = network.probabilities(scores), scores.argmax(axis=-1)
    kept = probabilities if network.num_classes <= MOST_CLASSES_KEPT else probabilities[:, :0]
    return Predictions(labels, network.loss(scores, labels), best, probabilities.max(axis=-1), kept)


def joined(batches: Sequence[Predictions], count: int) -> Predictions:
    """The first `count` images; the rest is padding."""
    return Predictions(*(np.concatenate(arrays)[:count] for arrays in zip(*batches, strict=True)))


def _balanced_accuracy(found: Predictions) -> Any:
    """The mean of the accuracies on the classes that are present."""
    sizes, right = (
        np.bincount(found.labels),
        np.bincount(found.labels, found.predicted == found.labels),
    )
    return 100 * np.mean(right[sizes > 0] / sizes[sizes > 0])


def _auc(found: Predictions) -> Any:
    """The mean area under the ROC curves of each present class against the rest."""
    present, areas = np.unique(found.labels), []
    if len(present) < 2 or not found.probabilities.size:
        return None
    for label in present:
        scores, is_own = found.probabilities[:, label], found.labels == label
        others = np.sort(scores[~is_own])
        beaten = [np.searchsorted(others, scores[is_own], side) for side in ("left", "right")]
        areas.append(np.mean(beaten) / len(others))
    return np.mean(areas)


# Each gives a number, or None where it has no meaning. All but the loss and the AUC are percent.
METRICS: dict[str, Callable[[Predictions], Any]] = {
    "loss": lambda found: found.losses.mean(dtype=np.float64),
    "error": lambda found: 100 * np.sum(found.predicted != found.labels) / len(found.labels),
    "balanced_accuracy": _balanced_accuracy,
    "auc": _auc,
    "majority_accuracy": lambda found: 100 * np.bincount(found.labels).max() / len(found.labels),
}


def measure(found: Predictions) -> dict[str, float]:
    values = {name: metric(found) for name, metric in METRICS.items()}
    return {name: float(value) for name, value in values.items() if value is not None}


def is_imbalanced(class_counts: Any) -> bool:
    counts = [count for count in class_counts if count]
    return bool(counts) and max(counts) > 1.5 * min(counts)


def in_words(scores: Mapping[str, Any], count: int, imbalanced: bool) -> dict[str, str]:
    """By the metric's name, the leading one first. Error alone would flatter under imbalance."""
    forms = {"error": "{:.2f}%", "balanced_accuracy": "{:.2f}%", "auc": "{:.3f}", "loss": "{:.4f}"}
    order = sorted(forms, key=lambda name: not (imbalanced and name == "balanced_accuracy"))
    words = {
        name: forms[name].format(scores[name]) for name in order if scores.get(name) is not None
    }
    words[next(iter(words))] += f" of {count:,} images"
    if "majority_accuracy" in scores:
        words["error"] += f" (guessing the largest class: {100 - scores['majority_accuracy']:.2f}%)"
    return {name.replace("_", " ").replace("auc", "AUC"): text for name, text in words.items()}
