"""Computes differences between groups of runs, with their intervals and verdicts."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

# If no method differs, at most this share of tables says "better" or "worse" by chance.
FALSE_VERDICTS = 0.05
_UNSEEN_UNITS = 3  # An effect on fewer than 3 in n units may well be absent from a sample of n.
_MOST_BLOCKS = 100  # With more units than this, the jackknife leaves out several at a time.


@dataclasses.dataclass(frozen=True)
class Difference:
    """Holds a mean difference, and its interval if each side has two seeds or more."""

    mean: float
    interval: tuple[float, float] | None
    verdict: str  # "better", "worse", "not resolved", or "" with no interval


class Pool(NamedTuple):
    """Holds the variance between seeds, pooled over the cells of one condition."""

    variance: float
    freedom: int

    @classmethod
    def of(cls, cells: Iterable[Sequence[float]]) -> "Pool":
        several = [values for values in cells if len(values) > 1]
        freedom = sum(len(values) - 1 for values in several)
        squares = sum(len(values) * float(np.var(values)) for values in several)
        return cls(squares / max(1, freedom), freedom)

    def variance_of_mean(self, values: Sequence[float]) -> float:
        """Estimates the variance of the mean of `values`.

        The pool counts as one more seed, so a few seeds that agree by luck prove less.
        """
        count = len(values)
        return (self.variance + count * float(np.var(values))) / count**2


def compare(
    values: Sequence[float],
    other: Sequence[float] | float,
    higher_is_better: bool,
    comparisons: int = 1,
    pool: Pool | None = None,
) -> Difference:
    """Compares `values` with other runs or with a fixed number, by Welch's interval.

    Each side's variance borrows from the `pool`, which by default is made of the two sides. A side
    of n seeds has n degrees of freedom, and the test has no more than the pool has. The interval is
    widened by Bonferroni's rule, so that this many `comparisons` hold at 95% together.
    """
    from scipy import special

    mean = float(np.mean(values) - np.mean(other))
    sides = [values, other] if isinstance(other, Sequence) else [values]
    if min(map(len, sides)) < 2:
        return Difference(mean, None, "")
    if not any(map(np.ptp, sides)):  # Equal scores say nothing about the spread.
        return Difference(mean, None, "not resolved")
    pool = pool or Pool.of(sides)
    variances = np.array([pool.variance_of_mean(side) for side in sides])
    freedom = variances.sum() ** 2 / np.sum(variances**2 / list(map(len, sides)))
    factor = special.stdtrit(min(freedom, pool.freedom), 1 - FALSE_VERDICTS / comparisons / 2)
    margin = float(factor * np.sqrt(variances.sum()))
    return judged(mean, mean - margin, mean + margin, higher_is_better)


def judged(mean: float, low: float, high: float, higher_is_better: bool) -> Difference:
    if not (low > 0 or high < 0):
        return Difference(mean, (low, high), "not resolved")
    return Difference(mean, (low, high), "better" if (low > 0) == higher_is_better else "worse")


def _jackknife_interval(
    statistic: Callable[[np.ndarray], float], blocks: np.ndarray, comparisons: int
) -> tuple[float, float]:
    """Returns Student's interval for a statistic, by leaving out each of `blocks` (N,) in turn."""
    from scipy import special

    values = [statistic(blocks != block) for block in np.unique(blocks)]
    factor = special.stdtrit(len(values) - 1, 1 - FALSE_VERDICTS / comparisons / 2)
    margin = factor * np.sqrt((len(values) - 1) * np.nanvar(values))
    value = statistic(np.ones(len(blocks), bool))
    return float(value - margin), float(value + margin)


def widest(*intervals: tuple[float, float]) -> tuple[float, float]:
    lows, highs = zip(*intervals, strict=True)
    return min(lows), max(highs)


def pooled_interval(
    statistic: Callable[[np.ndarray], float],
    folds: np.ndarray,
    units: np.ndarray | None,
    comparisons: int = 1,
) -> tuple[float, float]:
    """Returns an interval for `statistic(mask)`, on predictions that were pooled over folds.

    `folds` and `units` are both (N,). The interval is the wider of two jackknives, each with its
    own degrees of freedom. One leaves out a fold, and so sees the luck of each fold's training. The
    other, if there are `units`, leaves out one unit, such as a patient.
    """
    blocks = [folds] if units is None else [folds, units % _MOST_BLOCKS]
    return widest(*(_jackknife_interval(statistic, each, comparisons) for each in blocks))


def unseen_share(differs: np.ndarray, units: np.ndarray) -> float:
    """Returns the share of units on which two methods may differ, beyond those where they did.

    `differs` (N,) marks the images on which they did. A jackknife sees no spread where the methods
    agree on every unit. By the rule of three, they could still differ on three in n.
    """
    count = len(np.unique(units))
    return max(0, _UNSEEN_UNITS - len(np.unique(units[differs]))) / count
