"""How far each transformation is harmless to a trained network, with the evidence."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from nptn_jax._src.search import class_pairs, transformation_costs
from nptn_jax._src.search.range_search import LEAST_SKILL, SYMMETRIES, TOLERANCE, WHOLE_CIRCLE
from nptn_jax._src.transformations import augmentation, geometric, ladders
from nptn_jax._src.transformations.base import Transformation

_WIDEST_MARGIN = 3 * TOLERANCE  # An interval that reaches further than this decides nothing.
_MOST_FOR_A_GROUP, _DRAWS = 0.25, 4  # A group that the data lacks costs more than this.
_LEAST_FLOW, _MOST_PAIRS = 0.15, 3  # of probability from one class to another, to be named


@dataclasses.dataclass(frozen=True)
class Finding:
    """Costs are shares of the network's skill, each with the half-width of its 95% interval.

    Attributes:
        verdict: "free", "limited", "no" or "cannot tell".
        harmless: The largest amount that costs no more than the tolerance, and turns no class into
            another.
        reach: The share of the amounts to try that were harmless.
        cost: At that amount; or if there is none, at the first.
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
    confusions: tuple[tuple[str, str], ...] = ()


def _confusions(
    meter: transformation_costs.CostMeter, after: np.ndarray, names: Sequence[str]
) -> tuple[tuple[str, str], ...]:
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
        return f"{amount}; more changes the predicted class"
    if verdict == "free" and each.name in geometric.POSITIONS:
        return "yes"
    if verdict == "free":
        return (
            "any angle"
            if each.unit == "degrees" and each._is_built_in
            else f"{amount}, the most that was tried"
        )
    return verdict


def _summed_up(
    meter: transformation_costs.CostMeter, costs: np.ndarray
) -> transformation_costs.Cost:
    part = meter.part
    units = np.arange(len(part)) if part.groups is None else part.groups
    return transformation_costs.summed_up(
        costs / max(meter.skill, LEAST_SKILL), meter.weights, units
    )


def _whole_group(
    meter: transformation_costs.CostMeter, each: Transformation, most: float
) -> tuple[transformation_costs.Cost, np.ndarray]:
    """The cost, and the probabilities at the group's far end, such as a half turn."""
    draws = range(1 if each.name == "flip" else _DRAWS)
    costs = [meter.costs(each, most, WHOLE_CIRCLE, draw)[0] for draw in draws]
    far = meter.predictions(
        np.asarray(each(meter.pixels, np.float32(2 if each.name == "turns" else most)))
    )
    return _summed_up(meter, np.mean(costs, axis=0)), far.probabilities


def find(
    trained: transformation_costs.CostMeter,
    plain: transformation_costs.CostMeter,
    each: Transformation,
    limit: float,
    class_names: Sequence[str],
) -> Finding:
    """From a network that was `trained` with it up to `limit`, and a `plain` one.

    Training with a whole group would hide what it costs, so the plain network judges that.
    """
    amounts = ladders.ladder(each, trained.part.image_shape)

    def finding(
        verdict: str, count: int, cost: transformation_costs.Cost, confusions: Any = ()
    ) -> Finding:
        if min(trained.skill, plain.skill) <= LEAST_SKILL:
            verdict = "cannot tell"
        if verdict.startswith("cannot tell"):
            count, confusions = 0, ()
        harmless = float(amounts[count - 1]) if count else 0.0
        words, reach = _words(each, verdict, harmless), count / len(amounts)
        return Finding(
            each.name,
            verdict.split(";")[0],
            words,
            harmless,
            reach,
            limit,
            cost.mean,
            2 * cost.error,
            confusions,
        )

    def named(pair: class_pairs.Pair | None, others: Any = ()) -> tuple[tuple[str, str], ...]:
        first = [(class_names[pair[0]], class_names[pair[1]])] if pair else []
        return tuple(dict.fromkeys([*first, *others]))[:_MOST_PAIRS]

    ruined = None
    if each._is_built_in and each.name in SYMMETRIES:
        cost, far = _whole_group(plain, each, amounts[-1])
        if cost.error < 1e-5 and each.name != "hue":
            return finding("cannot tell; the network is built not to see it", 0, cost)
        ruined = plain.pair_ruined_by_group(each)
        if cost.mean - 2 * cost.error <= TOLERANCE and not ruined:
            if twins := named(class_pairs.twins(plain.torn_pairs)):
                return finding(
                    "cannot tell; the network takes {} for {}".format(*twins[0]), 0, cost
                )
            is_sure = cost.mean + 2 * cost.error < _MOST_FOR_A_GROUP
            if is_sure or len(amounts) == 1 or limit == amounts[-1]:
                return finding("free" if is_sure else "cannot tell", len(amounts), cost)
        elif len(amounts) == 1:
            return finding("no", 0, cost, named(ruined, _confusions(plain, far, class_names)))
    meter, passed = plain if limit == amounts[-1] else trained, list[transformation_costs.Cost]()
    for amount in amounts:
        costs, found = meter.costs(each, amount)
        cost, pair = _summed_up(meter, costs), meter.ruined_pair(each, amount, found=found)
        if ruined and amount == amounts[-1]:  # The whole circle is known not to be free.
            pair = ruined
        if cost.mean > TOLERANCE or pair:
            break
        passed.append(cost)
    shown = passed[-1] if passed else cost
    if 2 * shown.error > _WIDEST_MARGIN and shown.mean - 2 * shown.error <= TOLERANCE and not pair:
        return finding("cannot tell", 0, shown)
    if len(passed) == len(amounts):
        return finding("free", len(passed), shown)
    further = amounts[min(len(passed) + 1, len(amounts) - 1)]  # where the effect is plain to see
    confusions = _confusions(meter, meter.costs(each, further)[1].probabilities, class_names)
    return finding("limited" if passed else "no", len(passed), shown, named(pair, confusions))
