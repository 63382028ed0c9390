"""Computes confidence intervals of a score that is a mean over images, which come in groups."""

import numpy as np

CONFIDENCE = 0.95


def class_weights(labels: np.ndarray) -> np.ndarray:
    """Returns the weights (N,) that turn a mean over images into a mean over classes."""
    return 1 / np.bincount(labels)[labels]


def _quantile(shares: np.ndarray, values: np.ndarray, level: float) -> float:
    """Returns a quantile of the mean of `values` under the Bayesian bootstrap.

    It uses the Beta distribution that has the same mean and variance.
    """
    from scipy import special

    mean = shares @ values
    variance = shares**2 @ (values - mean) ** 2 / (1 + shares @ shares)
    if variance < 1e-24:
        return float(mean)
    size = mean * (1 - mean) / variance - 1
    return float(special.betaincinv(mean * size, (1 - mean) * size, level))


def of_mean(
    values: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, float]:
    """Returns a 95% interval for the mean of `values` (N,), which lie between 0 and 1.

    Images of one unit, such as a patient, are not taken as independent. The next patient could be
    unlike all that were seen. So the lower end is computed with one more unit of value 0, and the
    upper end with one of value 1. That extra unit weighs as much as a typical image's unit. For
    single images that are right or wrong, this is Clopper and Pearson's exact interval.
    """
    units = np.unique(units, return_inverse=True)[1]
    weights = np.ones(len(values)) if weights is None else weights
    sizes = np.bincount(units, weights)
    means, shares = (
        np.bincount(units, weights * values) / sizes,
        np.append(sizes, sizes @ sizes / sizes.sum()),
    )
    shares, tail = shares / shares.sum(), (1 - CONFIDENCE) / 2
    low = _quantile(shares, np.append(means, 0), tail)
    high = _quantile(shares, np.append(means, 1), 1 - tail)
    return max(0.0, low), min(1.0, high)
