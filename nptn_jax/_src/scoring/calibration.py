"""Makes probabilities mean what they say, by one temperature that divides all logits.

That is temperature scaling (Guo et al., 2017). It changes no predicted class.
"""

import numpy as np

from nptn_jax._src.scoring.predictions import Predictions

LEAST_VALIDATION_IMAGES = 30  # With fewer, the test part calibrates.
_TEMPERATURES = (0.05, 1000.0)
_BINS, _FOLDS = 10, 5
_MOST_LOGITS = 10**6  # A sample of the images is plenty for one number.


def temperature(found: Predictions) -> float | None:
    """The one of least cross-entropy. None where there are too many classes to keep the logits.

    As in Platt's method, each of n labels is doubted by 1 / (n + 2). So a few images that are
    all right do not make for certainty.
    """
    from scipy import optimize, special

    if not found.logits.size:
        return None
    found = found.subset(slice(None, None, -(-found.logits.size // _MOST_LOGITS)))
    logits, (count, classes) = found.logits.astype(float), found.logits.shape
    doubt = 1 / (count + 2)
    targets = np.full(logits.shape, doubt / (classes - 1))
    targets[np.arange(count), found.labels] = 1 - doubt

    def loss(log_temperature: float) -> float:
        return -np.sum(targets * special.log_softmax(logits / np.exp(log_temperature), axis=1))

    best = optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded")
    return float(f"{np.exp(best.x):.4g}")


def by_other_folds(found: Predictions, folds: np.ndarray) -> Predictions:
    """Each image at the temperature of the images in other `folds` (N,)."""
    temperatures = np.ones(len(folds))
    for fold in np.unique(folds) if np.ptp(folds) else ():
        temperatures[folds == fold] = temperature(found.subset(folds != fold)) or 1
    return found.at_temperature(temperatures[:, None])


def error(
    found: Predictions, units: np.ndarray, fitted: float | None, was_fitted_on: bool
) -> float:
    """The expected calibration error of raw predictions at a run's `fitted` temperature.

    Where that `was_fitted_on` these very images, each fifth of their units gets that of the rest.
    """
    if was_fitted_on:
        folds = np.unique(units, return_inverse=True)[1] % _FOLDS
        return expected_error(by_other_folds(found, folds))
    return expected_error(found.at_temperature(fitted))


def expected_error(found: Predictions) -> float:
    """In points: how far confidence and accuracy lie apart, over ten bins of confidence."""
    bins = np.minimum(found.confidence * _BINS, _BINS - 1).astype(int)
    gaps = np.bincount(bins, found.confidence - (found.predicted == found.labels))
    return float(100 * abs(gaps).sum() / len(bins))
