"""The one evaluator, for training and `evaluate`: from scores to predictions to named metrics."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nptn_jax._src.models.network import Network
from nptn_jax._src.transformations import augmentation

_TEST_SEED = 2019  # Every run, whatever its seed, is tested on the same transformed images.
MOST_CLASSES_KEPT = 1000
HIGHER_IS_BETTER = ("accuracy", "balanced_accuracy", "auc")


def softmax(logits: np.ndarray) -> np.ndarray:
    """In float64, where it saturates far later than on a device."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True, initial=-np.inf), dtype=float)
    return powers / powers.sum(axis=-1, keepdims=True)


def log_odds(logits: np.ndarray, labels: Any) -> np.ndarray:
    """(N,): of each image's label against all others. They keep their order at any size."""
    rows, others = np.arange(len(logits)), logits.astype(float)
    own, others[rows, labels] = others[rows, labels], -np.inf
    highest = others.max(axis=1)
    return own - highest - np.log(np.exp(others - highest[:, None]).sum(axis=1))


class Predictions(NamedTuple):
    """For each image. `log_odds` are those of the predicted class.

    The softmax of `logits` (N, classes) gives the probabilities. They have no columns where there
    are too many classes to keep them.
    """

    labels: Any
    losses: Any
    predicted: Any
    log_odds: Any
    logits: Any

    def subset(self, index: Any) -> "Predictions":
        return Predictions(*(array[index] for array in self))

    @property
    def probabilities(self) -> np.ndarray:
        return softmax(self.logits)

    @property
    def confidence(self) -> np.ndarray:
        """The predicted class's probability."""
        return np.exp(-np.logaddexp(0, -self.log_odds.astype(float)))

    def at_temperature(self, temperature: Any) -> "Predictions":
        """One for all images, one for each (N, 1), or None. The losses stay the raw ones."""
        if temperature is None or not self.logits.size:
            return self
        logits = self.logits.astype(float) / temperature
        return self._replace(log_odds=log_odds(logits, self.predicted), logits=logits)


def for_testing(pixels: jax.Array, ids: jax.Array, rotation: float, translation: int) -> jax.Array:
    keys = augmentation.keys_of(jax.random.key(_TEST_SEED), ids)
    return augmentation.as_in_the_paper(pixels, keys, rotation, translation)


def predictions(network: Network, scores: jax.Array, labels: jax.Array) -> Predictions:
    logits, best = network.logits(scores), scores.argmax(axis=-1)
    is_best = jax.nn.one_hot(best, network.num_classes, dtype=bool)
    odds = logits.max(axis=-1) - jax.nn.logsumexp(logits, axis=-1, where=~is_best)
    kept = logits if network.num_classes <= MOST_CLASSES_KEPT else logits[:, :0]
    return Predictions(labels, network.loss(scores, labels), best, odds, kept)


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
    if len(present) < 2 or not found.logits.size:
        return None
    logits = found.logits.astype(float)
    # Each class's log-odds. Those of the predicted class would be lost in a rounded probability.
    log_shares = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    odds = log_shares - np.log1p(-np.exp(np.minimum(log_shares, -1e-9)))
    odds[np.arange(len(odds)), found.predicted] = log_odds(logits, found.predicted)
    for label in present:
        scores, is_own = odds[:, label].round(9), found.labels == label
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


MEANS_OVER_CLASSES = ("balanced_accuracy", "auc")


def missing_classes(found: Predictions, classes: Any) -> np.ndarray:
    return np.setdiff1d(classes, found.labels)


def measure(found: Predictions, classes: Any = ()) -> dict[str, float]:
    """Where one of the expected `classes` has no image, a mean over the others would mislead."""
    withheld = MEANS_OVER_CLASSES if len(missing_classes(found, classes)) else ()
    values = {name: metric(found) for name, metric in METRICS.items() if name not in withheld}
    return {name: float(value) for name, value in values.items() if value is not None}


def is_imbalanced(class_counts: Any) -> bool:
    counts = [count for count in class_counts if count]
    return bool(counts) and max(counts) > 1.5 * min(counts)
