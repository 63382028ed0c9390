"""A 95% interval holds the truth that often, however few and uneven the groups are."""

import numpy as np
import pytest
from scipy import stats

from nptn_jax._src.scoring import assessment, intervals
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.scoring.predictions import Predictions


def accuracies(random, kind, truth, count):
    """Each group's own accuracy. Their mean is `truth`."""
    if kind == "alike":
        return np.full(count, truth)
    if kind == "all or none":
        return 1.0 * (random.random(count) < truth)
    if kind == "a few lost":  # Half of the errors are scattered, and half are whole groups.
        return np.sqrt(truth) * (random.random(count) < np.sqrt(truth))
    return random.beta(2 * truth, 2 * (1 - truth), count)


def coverage(metric, kind, truth, count, trials=400):
    random, hits = np.random.default_rng(0), 0
    for _ in range(trials):
        units = np.repeat(np.arange(count), np.ceil(random.lognormal(2, 0.8, count)).astype(int))
        labels = np.minimum(units % 4, 1)  # One class has a quarter of the groups.
        right = random.random(len(units)) < accuracies(random, kind, truth, count)[units]
        found = Predictions(labels, None, np.where(right, labels, 1 - labels), None, None)
        low, high = assessment.interval(METRICS[metric], found, units)
        assert 0 <= low < high <= 100
        hits += low <= 100 * truth <= high
    return hits / trials


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy"])
@pytest.mark.parametrize("kind", ["alike", "varied", "a few lost", "all or none"])
def test_it_covers_the_truth(metric, kind):
    cases = [(0.6, 6), (0.9, 10), (0.99, 10), (0.8, 40), (0.7, 200), (0.99, 200)]
    assert min(coverage(metric, kind, truth, count) for truth, count in cases) >= 0.93


@pytest.mark.parametrize(("right", "count"), [(6, 6), (0, 10), (7, 10), (950, 1000)])
def test_single_images_get_the_exact_binomial_interval(right, count):
    found = intervals.of_mean(np.arange(count) < right, np.arange(count))
    assert found == pytest.approx(tuple(stats.binomtest(right, count).proportion_ci()))


def test_groups_that_agree_give_a_narrower_interval_than_one_image_each():
    units = np.arange(2000) // 10
    low, high = intervals.of_mean(np.arange(2000) % 10 < 8, units)
    assert 0.78 < low < 0.8 < high < 0.81
