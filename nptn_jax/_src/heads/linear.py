"""A linear head on fixed features, fitted as a logistic regression."""

import functools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from nptn_jax._src.data import splits
from nptn_jax._src.data.dataset import Part

USUAL_STRENGTH = 0.03  # scikit-learn's C: a lower one is a stronger penalty
_FOLDS = 4
_BIAS_OF_AN_UNSEEN_CLASS = -30.0


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Finds the loaded libraries' thread pools once, since that takes longer than a small fit."""
    return ThreadpoolController()


class Head(NamedTuple):
    kernel: np.ndarray  # (features, classes)
    bias: np.ndarray  # (classes,)

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias


class Regression(NamedTuple):
    """How a head is fitted. If it is `balanced`, all classes count alike."""

    num_classes: int
    balanced: bool
    strength: float = USUAL_STRENGTH

    def fit(self, features: np.ndarray, labels: np.ndarray) -> Head:
        """Fits a head to features (N, F). The penalty treats them as standardised."""
        from sklearn.linear_model import LogisticRegression

        mean, scale = features.mean(axis=0), features.std(axis=0)
        scale = np.maximum(scale, scale.mean() / 2 + 1e-12)  # A feature that is rare stays small.
        kernel = np.zeros((features.shape[1], self.num_classes), np.float32)
        bias = np.full(self.num_classes, _BIAS_OF_AN_UNSEEN_CLASS, np.float32)
        present = np.unique(labels)
        bias[present] = 0
        if len(present) > 1:
            weights = "balanced" if self.balanced else None
            model = LogisticRegression(C=self.strength, class_weight=weights, max_iter=300)
            # On matrices this small, the threads of NumPy and SciPy only wait for each other.
            with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):
                model.fit((features - mean) / scale, labels)
            signs = np.array([-0.5, 0.5]) if len(present) == 2 else 1  # Two classes get one column.
            kernel[:, present] = model.coef_.T * signs / scale[:, None]
            bias[present] = model.intercept_ * signs
        return Head(kernel, bias - mean @ kernel)

    def by_fold(
        self, features: np.ndarray, labels: np.ndarray, folds: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Head]]:
        """Yields each fold's images, as a mask (N,), with a head fitted on the other folds."""
        for fold in np.unique(folds):
            held = folds == fold
            yield held, self.fit(features[~held], labels[~held])

    def out_of_fold(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        folds: np.ndarray,
        scored: np.ndarray | None = None,
    ) -> np.ndarray:
        """Returns each image's logits (N, classes), from a head that has not seen its fold.

        The heads are fitted to `features`, and applied to `scored` if that is given.
        """
        scored = features if scored is None else scored
        logits = np.zeros((len(labels), self.num_classes), np.float32)
        for held, head in self.by_fold(features, labels, folds):
            logits[held] = head.logits(scored[held])
        return logits


def folds_of(part: Part) -> np.ndarray | None:
    """Returns each image's fold (N,), with groups kept whole.

    It returns None unless at least two classes lie in several folds, since nothing could be judged.
    """
    count = min(_FOLDS, splits.units_of(part).max() + 1, np.bincount(part.labels).max())
    if count < 2:
        return None
    folds = splits.folds_of(part, count)
    return folds if len(np.unique(part.labels[is_learnable(part.labels, folds)])) > 1 else None


def is_learnable(labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Says of each image (N,) whether another fold has its class, so that a head could know it."""
    classes_by_fold = np.unique(np.stack([labels, folds]), axis=1)[0]
    return np.bincount(classes_by_fold)[labels] > 1
