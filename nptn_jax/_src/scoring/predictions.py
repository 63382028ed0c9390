"""What a network says of each image. Every score is computed from these predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import numpy.typing as npt

from nptn_jax._src.models.network import Network

MOST_CLASSES_KEPT = 1000


def softmax(logits: np.ndarray) -> np.ndarray:
    """Returns probabilities in float64, which saturates far later than a device's float32."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True, initial=-np.inf), dtype=float)
    return powers / powers.sum(axis=-1, keepdims=True)


def log_odds(logits: np.ndarray, labels: npt.ArrayLike) -> np.ndarray:
    """Returns the log-odds (N,) of each image's label against all other classes.

    Unlike probabilities, which round to 1, they keep their order at any size.
    """
    rows, others = np.arange(len(logits)), logits.astype(float)
    places = rows, np.asarray(labels)
    own = others[places]
    others[places] = -np.inf
    highest = others.max(axis=1)
    return own - highest - np.log(np.exp(others - highest[:, None]).sum(axis=1))


class Predictions(NamedTuple):
    """A network's answers for N labelled images.

    Attributes:
        labels: (N,), the true classes.
        losses: (N,), the run's own loss on each image.
        predicted: (N,), the classes with the highest score.
        log_odds: (N,), of the predicted class.
        logits: (N, classes), whose softmax gives the probabilities. They have no columns where
            there are too many classes to keep them.
    """

    labels: np.ndarray
    losses: np.ndarray
    predicted: np.ndarray
    log_odds: np.ndarray
    logits: np.ndarray

    def subset(self, index: np.ndarray | slice) -> "Predictions":
        return Predictions(*(array[index] for array in self))

    @property
    def probabilities(self) -> np.ndarray:
        return softmax(self.logits)

    @property
    def confidence(self) -> np.ndarray:
        """The predicted class's probability."""
        return np.exp(-np.logaddexp(0, -self.log_odds.astype(float)))

    def at_temperature(self, temperature: float | np.ndarray | None) -> "Predictions":
        """Divides the logits by one temperature, or each image's by its own (N, 1).

        The losses stay the raw ones.
        """
        if temperature is None or not self.logits.size:
            return self
        logits = self.logits.astype(float) / temperature
        return self._replace(log_odds=log_odds(logits, self.predicted), logits=logits)


def from_scores(network: Network, scores: jax.Array, labels: jax.Array) -> Predictions:
    """Turns a network's scores (B, classes) into predictions. It runs on the device."""
    logits, best = network.logits(scores), scores.argmax(axis=-1)
    is_best = jax.nn.one_hot(best, network.num_classes, dtype=bool)
    odds = logits.max(axis=-1) - jax.nn.logsumexp(logits, axis=-1, where=~is_best)
    kept = logits if network.num_classes <= MOST_CLASSES_KEPT else logits[:, :0]
    return Predictions._make([labels, network.loss(scores, labels), best, odds, kept])


def from_logits(logits: np.ndarray, labels: np.ndarray) -> Predictions:
    """Turns logits (N, classes) into predictions on the host, with cross-entropy as the loss."""
    predicted = logits.argmax(axis=1)
    losses = np.logaddexp(0, -log_odds(logits, labels))
    return Predictions(labels, losses, predicted, log_odds(logits, predicted), logits)


def joined(batches: Sequence[Predictions]) -> Predictions:
    return Predictions._make(map(np.concatenate, zip(*batches, strict=True)))
