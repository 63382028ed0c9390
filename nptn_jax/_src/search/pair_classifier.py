"""Fits a linear classifier of two classes, on plain statistics of their images.

It stands in for a network that cannot tell the two apart. That may be because the network's own
augmentation hides what they differ in, such as brightness or size.
"""

from collections.abc import Callable

import numpy as np

from nptn_jax._src.data.dataset import Part
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.search.class_pairs import Pair

_QUANTILES = (0, 0.1, 0.5, 0.9, 1)
_GRID = 4


def _statistics(part: Part) -> np.ndarray:
    """Returns features (N, any): each channel's levels and roughness, and a grid of brightness."""
    pixels = part.preparation.pixels(part.images)
    levels = np.quantile(pixels, _QUANTILES, axis=(1, 2)).swapaxes(0, 1).reshape(len(part), -1)
    roughness = [abs(np.diff(pixels, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2)]
    grid = [
        cell.sum(axis=(1, 2, 3))[:, None]
        for rows in np.array_split(pixels, _GRID, axis=1)
        for cell in np.array_split(rows, _GRID, axis=2)
    ]
    moments = pixels.mean(axis=(1, 2)), pixels.std(axis=(1, 2))
    return np.concatenate([levels, *moments, *roughness, *grid], axis=1)


def fitted(train: Part, pair: Pair, num_classes: int) -> Callable[[Part], Predictions] | None:
    """Fits the classifier and returns its predict function, or None if a class has no images."""
    from sklearn.linear_model import LogisticRegression

    train = train.subset(np.isin(train.labels, pair))
    if len(np.unique(train.labels)) < 2:
        return None
    known = _statistics(train)
    mean, scale = known.mean(axis=0), known.std(axis=0) + 1  # The scale is at least a grey level.
    model = LogisticRegression(max_iter=1000).fit((known - mean) / scale, train.labels == pair[1])

    def predict(part: Part) -> Predictions:
        odds = model.decision_function((_statistics(part) - mean) / scale)
        logits = np.full((len(part), num_classes), -np.inf)
        logits[:, pair[0]], logits[:, pair[1]] = 0, odds
        losses = np.logaddexp(0, np.where(part.labels == pair[1], -odds, odds))
        return Predictions(part.labels, losses, logits.argmax(axis=1), abs(odds), logits)

    return predict
