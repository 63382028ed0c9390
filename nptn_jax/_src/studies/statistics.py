"""Differences between groups of runs, and the verdicts on them."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence

import numpy as np

FALSE_VERDICTS = 0.05  # the share of tables that have a verdict where no method differs
_UNSEEN_UNITS = 3  # What holds for fewer of n units than this may well show in none of them.
_MOST_BLOCKS = 100  # More units than these are left out several at a time.


@dataclasses.dataclass(frozen=True)
class Difference:
    """A mean difference, and its interval if there are two seeds or more on each side."""

    mean: float
    interval: tuple[float, float] | None
    verdict: str  # "better", "worse", "not resolved", or "" with no interval


def compare(
    values: Sequence[float],
    other: Sequence[float] | float,
    higher_is_better: bool,
    comparisons: int = 1,
) -> Difference:
    """Welch's interval against other runs, or Student's against a fixed number.

    It is widened by Bonferroni's rule, so that a table's `comparisons` all hold at 95% together.
    In simulated tables of twelve comparisons with no true difference, 1.4% (two seeds) to 3.5%
    (ten) have a verdict. If the baseline varies a third as much as the others, up to 6.8% do.
    """
    mean, fixed = float(np.mean(values) - np.mean(other)), np.ndim(other) == 0
    if len(values) < 2 or (not fixed and np.size(other) < 2):
        return Difference(mean, None, "")
    if np.ptp(values) == 0 and np.ptp(other) == 0:  # Equal scores say nothing about the spread.
        return Difference(mean, None, "not resolved")
    from scipy import stats  # It takes seconds to import.

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        if fixed:
            test = stats.ttest_1samp(np.subtract(values, other), 0)
        else:
            test = stats.ttest_ind(values, other, equal_var=False)
    low, high = map(float, test.confidence_interval(1 - FALSE_VERDICTS / comparisons))
    return judged(mean, low, high, higher_is_better)


def judged(mean: float, low: float, high: float, higher_is_better: bool) -> Difference:
    if not (low > 0 or high < 0):
        return Difference(mean, (low, high), "not resolved")
    return Difference(mean, (low, high), "better" if (low > 0) == higher_is_better else "worse")


def finding(verdicts: Sequence[str]) -> str:
    """A claim holds if every cell is better, and fails if any is worse."""
    if "worse" in verdicts:
        return "not held"
    return "held" if set(verdicts) == {"better"} else "not resolved"


def _jackknife_variance(statistic: Callable[[np.ndarray], float], blocks: np.ndarray) -> float:
    values = [statistic(blocks != block) for block in np.unique(blocks)]
    return float((len(values) - 1) * np.nanvar(values))


def widest(*intervals: tuple[float, float]) -> tuple[float, float]:
    lows, highs = zip(*intervals, strict=True)
    return min(lows), max(highs)


def pooled_interval(
    statistic: Callable[[np.ndarray], float],
    folds: np.ndarray,
    units: np.ndarray | None,
    comparisons: int = 1,
) -> tuple[float, float]:
    """For a `statistic(mask)` of predictions that were pooled over folds. Both arrays are (N,).

    Its variance is the larger of two jackknives. One leaves out a fold, and so sees the luck of
    each fold's training. The other, if there are `units`, leaves out one of those, such as a
    patient. In simulated tables of four equal methods, with 10 to 200 groups, 0 to 3.3% have a
    verdict.
    """
    from scipy import stats

    blocks = [folds] if units is None else [folds, units % _MOST_BLOCKS]
    spread = np.sqrt(max(_jackknife_variance(statistic, each) for each in blocks))
    factor = stats.t.isf(FALSE_VERDICTS / comparisons / 2, len(np.unique(folds)) - 1)
    value = statistic(np.ones(len(folds), bool))
    return float(value - factor * spread), float(value + factor * spread)


def unseen_share(differs: np.ndarray, units: np.ndarray) -> float:
    """The share of units on which two methods may differ, beyond the images that show it (N,).

    A jackknife sees no spread where they agree on every unit. By the rule of three, they could
    still differ on three in n.
    """
    count = len(np.unique(units))
    return max(0, _UNSEEN_UNITS - len(np.unique(units[differs]))) / count
