"""Makes probabilities mean what they say, by one temperature that divides all logits.

That is temperature scaling (Guo et al., 2017). It changes no predicted class.
"""

import numpy as np

from nptn_jax._src.scoring.predictions import Predictions

LEAST_VALIDATION_IMAGES = 30  # With fewer, the temperature is fitted on the test part.
_TEMPERATURES = (0.05, 1000.0)
_BINS, _FOLDS = 10, 5
_MOST_LOGITS = 10**6  # A sample of the images is enough to fit a single temperature.


def temperature(found: Predictions) -> float | None:
    """Returns the temperature that gives the least cross-entropy.

    It is None where there were too many classes to keep the logits. As in Platt's method, each of n
    labels is taken to be wrong with probability 1 / (n + 2). So a few images that are all
    classified correctly do not make the network certain.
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
    """Calibrates each image at the temperature that is fitted on the other `folds` (N,)."""
    temperatures = np.ones(len(folds))
    for fold in np.unique(folds) if np.ptp(folds) else ():
        temperatures[folds == fold] = temperature(found.subset(folds != fold)) or 1
    return found.at_temperature(temperatures[:, None])


def error(
    found: Predictions, units: np.ndarray, fitted: float | None, was_fitted_on: bool
) -> float:
    """Returns the expected calibration error of raw predictions at a run's `fitted` temperature.

    If the temperature `was_fitted_on` these very images, their units are split into five folds, and
    each fold gets a temperature that is fitted on the other four.
    """
    if was_fitted_on:
        folds = np.unique(units, return_inverse=True)[1] % _FOLDS
        return expected_error(by_other_folds(found, folds))
    return expected_error(found.at_temperature(fitted))


def expected_error(found: Predictions) -> float:
    """Returns the mean gap between confidence and accuracy, over ten bins of confidence.

    The gap is in percentage points.
    """
    bins = np.minimum(found.confidence * _BINS, _BINS - 1).astype(int)
    gaps = np.bincount(bins, found.confidence - (found.predicted == found.labels))
    return float(100 * abs(gaps).sum() / len(bins))
