"""How far each transformation is harmless to a trained network, with the evidence."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from nptn_jax._src.search import class_pairs
from nptn_jax._src.search.range_search import LEAST_SKILL, SYMMETRIES, TOLERANCE, WHOLE_CIRCLE
from nptn_jax._src.search.transformation_costs import Cost, CostMeter, summed_up
from nptn_jax._src.transformations import augmentation, ladders
from nptn_jax._src.transformations.base import Transformation

WIDEST_MARGIN = 3 * TOLERANCE  # An interval that is wider than this on each side decides nothing.
# The whole circle is judged on a network that never trained with it, so its cost is noisier.
CIRCLE_TOLERANCE, _DRAWS = 0.10, 4
_LEAST_FLOW, _MOST_PAIRS = 0.15, 3  # of probability from one class to another, to be named


Confusions = tuple[tuple[str, str], ...]


@dataclasses.dataclass(frozen=True)
class Finding:
    """Costs are shares of the network's skill, each with the half-width of its 95% interval.

    Attributes:
        verdict: "free", "limited", "no" or "cannot tell".
        harmless: The largest amount that costs no more than the tolerance, and turns no class into
            another.
        reach: The share of the amounts to try that were harmless.
        cost: At that amount; or if there is none, at the first.
        most: The largest amount that the data's symmetry leaves open.
        limit: The highest cost that counts as harmless.
        confusions: Just beyond it: classes, and those that they are then taken for.
    """

    name: str
    verdict: str
    words: str
    harmless: float
    reach: float
    trained: float
    cost: float
    margin: float
    limit: float
    confusions: Confusions = ()
    most: float = 0.0

    @property
    def advised(self) -> float:
        """Is the range that the search ended with, but none that was found to do harm."""
        return min(self.trained, self.most if self.verdict == "cannot tell" else self.harmless)


def _confusions(meter: CostMeter, after: np.ndarray, names: Sequence[str]) -> Confusions:
    if not after.size:
        return ()
    labels, flows = meter.part.labels, np.zeros((len(names), len(names)))
    np.add.at(flows, labels, after - meter.unchanged().probabilities)
    flows /= np.bincount(labels, minlength=len(names))[:, None] + 2  # A few images prove little.
    np.fill_diagonal(flows, 0)
    largest = np.argsort(-flows, axis=None, kind="stable")[:_MOST_PAIRS]
    pairs = zip(*np.unravel_index(largest, flows.shape), strict=True)
    return tuple((names[a], names[b]) for a, b in pairs if flows[a, b] > _LEAST_FLOW)


def _words(each: Transformation, verdict: str, harmless: float) -> str:
    amount = augmentation.describe({each.name: harmless}).removeprefix(f"{each.name} ")
    if verdict == "limited":
        return amount
    if verdict == "free":
        return (
            "any angle"
            if each.unit == "degrees" and each._is_built_in
            else f"{amount}, the most that was tried"
        )
    return verdict


def _summed_up(meter: CostMeter, costs: np.ndarray) -> Cost:
    part = meter.part
    units = np.arange(len(part)) if part.groups is None else part.groups
    return summed_up(costs / max(meter.skill, LEAST_SKILL), meter.weights, units)


def _cost_of_the_circle(meter: CostMeter, each: Transformation, most: float) -> Cost:
    costs = [meter.costs(each, most, WHOLE_CIRCLE, draw)[0] for draw in range(_DRAWS)]
    return _summed_up(meter, np.mean(costs, axis=0))


def find(
    trained: CostMeter,
    plain: CostMeter,
    each: Transformation,
    trained_range: float,
    class_names: Sequence[str],
    may_be_free: bool = True,
) -> Finding:
    """Measures how far a transformation is harmless.

    Args:
        trained: Measures the network that was trained with it, up to `trained_range`.
        plain: Measures the network without augmentation. Training with a whole circle would hide
            what that costs, so this one judges the circle.
        each: The transformation.
        trained_range: Where the search ended.
        class_names: The run's.
        may_be_free: False for a rotation, unless the data's symmetry has all the turns.
    """
    amounts = ladders.ladder(each, trained.part.image_shape)
    allowed = amounts if may_be_free else amounts[amounts < 90]
    has_circle = each._is_built_in and each.name in SYMMETRIES
    meter = plain if trained_range == amounts[-1] else trained

    def finding(
        verdict: str, count: int, cost: Cost, limit: float = TOLERANCE, confusions: Confusions = ()
    ) -> Finding:
        if min(trained.skill, plain.skill) <= LEAST_SKILL:
            verdict, count, confusions = "cannot tell", 0, ()
        harmless = float(amounts[count - 1]) if count else 0.0
        words, reach = _words(each, verdict, harmless), count / len(amounts)
        numbers = harmless, reach, trained_range, cost.mean, 2 * cost.error, limit
        return Finding(
            each.name, verdict.split(";")[0], words, *numbers, confusions, float(allowed[-1])
        )

    def named(pair: class_pairs.Pair | None, others: Confusions = ()) -> Confusions:
        first = [(class_names[pair[0]], class_names[pair[1]])] if pair else []
        return tuple(dict.fromkeys([*first, *others]))[:_MOST_PAIRS]

    if has_circle and may_be_free:
        cost = _cost_of_the_circle(plain, each, amounts[-1])
        if cost.mean <= CIRCLE_TOLERANCE and not plain.pair_ruined_by_group(each):
            if twins := named(class_pairs.twins(plain.torn_pairs)):
                doubt = "cannot tell; the network takes {} for {}".format(*twins[0])
                return finding(doubt, 0, cost, CIRCLE_TOLERANCE)
            if 2 * cost.error > WIDEST_MARGIN:
                return finding("cannot tell", 0, cost, CIRCLE_TOLERANCE)
            return finding("free", len(amounts), cost, CIRCLE_TOLERANCE)

    # A circle that is not free is not tried again as the last rung. Nor is a quarter turn.
    rungs = amounts[:-1] if has_circle and may_be_free else allowed
    passed: list[Cost] = []
    for amount in rungs:
        costs, found = meter.costs(each, amount)
        cost, pair = _summed_up(meter, costs), meter.ruined_pair(each, amount, found=found)
        if cost.mean > TOLERANCE or pair:
            break
        passed.append(cost)
    shown = passed[-1] if passed else cost
    is_clearly_harmful = not passed and (pair or shown.mean - 2 * shown.error > TOLERANCE)
    if 2 * shown.error > WIDEST_MARGIN and not is_clearly_harmful:
        return finding("cannot tell", 0, shown)
    if len(passed) == len(amounts):
        return finding("free", len(passed), shown)
    further = amounts[min(len(passed) + 1, len(amounts) - 1)]  # where the effect is plain to see
    confusions = _confusions(meter, meter.costs(each, further)[1].probabilities, class_names)
    verdict = "limited" if passed else "no"
    return finding(verdict, len(passed), shown, confusions=named(pair, confusions))
