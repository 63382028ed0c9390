"""`augment="auto"`: finds each transformation's range from validation images, while training.

A round depends only on the weights and the rounds before. It does three things:

1. It tests each whole group. After two passes in a row the group is trained in full, and is tested
   no more, since training hides its cost. Rotation also needs the quarter turns to pass. A flip is
   at first used in part, because a network learns handedness late. It may learn colour late too,
   so hue is tested only on images whose hues lie all round the circle.
2. It tries every other transformation at the edge of its range, and moves the edge towards the
   tolerance. An interpolated image is compared with one that is as blurred.
3. It sets the share of those ranges to train with. That rises while augmented training images are
   easier for the network than validation images, and otherwise falls.

A mean cost can hide the ruin of a few classes. So a transformation that turns one class into
another fails either test. The network cannot show that of classes which it does not yet tell
apart, so no group is trained in full while there are such (see class_pairs.py).
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from nptn_jax._src.data import splits
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.runs import checkpoints
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.search import class_pairs, transformation_costs
from nptn_jax._src.setting_rules import AUTO
from nptn_jax._src.transformations import geometric, ladders
from nptn_jax._src.transformations.augmentation import Augmentation
from nptn_jax._src.transformations.base import Transformation

MOST_IMAGES = 1024  # The search samples at most this many images of a part.
TOLERANCE = 0.04  # the harmless cost, as a share of the network's skill
# These transformations form a whole group, which training may use in full if it costs nothing.
SYMMETRIES = tuple(transformation_costs.GROUP_ELEMENTS)
WHOLE_CIRCLE = 0.9  # A whole group is tested with this `spread` of amounts below its limit.
# Hue can be a symmetry only if the mean colour is at most this share of a typical pixel's colour.
_MOST_TINT = 0.25
_FIRST_ROUND, _LAST_ROUND, _MOST_ROUNDS = 0.04, 0.7, 16
_IMAGES_A_ROUND = 192
# The search aims to score this share of the number of images that training takes. Scoring an image
# takes a third of the time of training on it.
_PROBED_SHARE = 0.7
LEAST_SKILL = 0.05
_WIDENING, _MEMORY = 1.4, 0.6
# At a strength of 1, training uses this share of the harmless range.
_TRAINED_SHARE = {"shift": 0.75, "rotation": 0.75, "scale": 0.6}
_OTHERS_SHARE = 0.4
_STRENGTHS, _CLEAR_GAP = (0.3, 1.6), 0.15
_TRIAL_RANGE = 0.3  # A flip or turns get this range while they look free, but not yet surely.
_TRIAL_UNTIL = 0.4  # Before this share of the steps, a flip is never used in full.


def _has_all_hues(part: Part) -> bool:
    """Says whether the images' colours about cancel, as they do if no hue is preferred."""
    pixels = part.preparation.pixels(part.take(np.arange(min(len(part), _IMAGES_A_ROUND))))
    colours = (pixels - pixels.mean(axis=-1, keepdims=True)).reshape(-1, pixels.shape[-1])
    usual = np.linalg.norm(colours, axis=-1).mean()
    return bool(np.linalg.norm(colours.mean(axis=0, dtype=float)) <= _MOST_TINT * usual + 1e-3)


def sample_of(part: Part) -> Part:
    """Samples a part's images, in an order of which every stretch has the classes in proportion."""
    return part.subset(splits.interleaved(part)[:MOST_IMAGES])


class RangeSearch:
    """Searches for one run's ranges. Its `state` holds arrays, and is saved with the weights."""

    def __init__(self, spec: RunSpec, train: Part, validation: Part) -> None:
        self._spec, self._train, self._part = spec, sample_of(train), sample_of(validation)
        self._drawn = drawn = spec.augmentation
        self._given = drawn.ranges
        pairs = enumerate(zip(drawn.transformations, spec.ranges.values(), strict=True))
        self.searched = {i: each for i, (each, limit) in pairs if limit == AUTO}
        self._ladders = {i: ladders.ladder(t, spec.image_shape) for i, t in self.searched.items()}
        self._groups = {each.name for each in self.searched.values()} & set(SYMMETRIES)
        if (
            spec.ranges.get("turns", spec.ranges.get("half_turns")) == 0
        ):  # Turns are ruled out, and the whole circle has them.
            self._groups.discard("rotation")
        if "hue" in self._groups and not _has_all_hues(self._train):
            self._groups.remove("hue")
        self._size = min(_IMAGES_A_ROUND, len(self._part))
        affordable = _PROBED_SHARE * spec.total_steps * spec.config.batch_size
        count = int(np.clip(affordable / self._size / (len(self.searched) + 6), 6, _MOST_ROUNDS))
        shares = _FIRST_ROUND + (_LAST_ROUND - _FIRST_ROUND) * np.linspace(0, 1, count) ** 1.5
        self.steps = np.unique(np.ceil(shares * spec.total_steps).astype(int))
        edges = np.zeros(len(self._given))
        for i, amounts in self._ladders.items():
            edges[i] = amounts[len(amounts) // 4]
        by_image = np.zeros((len(edges), len(self._part)))
        self.state: dict[str, np.ndarray] = {
            "rounds": np.zeros((), np.int32),
            "ranges": self._given.copy(),
            "strength": np.ones(()),  # It multiplies all ranges but the free ones.
            "edges": edges,  # Each harmless range ends here.
            "passes": np.zeros(len(edges), np.int32),  # It counts a group's passes in a row.
            # These sum up each whole group's test by image, from before the group was trained in
            # full. Later rounds weigh more.
            "costs": by_image,
            "counts": by_image.copy(),
            # These are the two classes that each whole group would ruin, or -1 if there are none.
            "pairs": np.full((len(edges), 2), -1, np.int32),
        }

    def restore(self, arrays: checkpoints.Arrays, folder: Path) -> None:
        """Restores the state from a checkpoint. What an older release did not save starts anew."""
        like = {"search": self.state}
        saved = checkpoints.from_arrays(checkpoints.to_arrays(like) | arrays, like, folder)[
            "search"
        ]
        self.state = {name: np.array(values) for name, values in saved.items()}

    @property
    def next_step(self) -> float:
        """Returns the step at which the next round is due, or infinity after the last round."""
        done = int(self.state["rounds"])
        return self.steps[done] if done < len(self.steps) else np.inf

    @property
    def augmentation(self) -> Augmentation:
        """Returns the run's augmentation, with the ranges that have been found so far."""
        return self._drawn.with_ranges(self.state["ranges"])

    @property
    def found(self) -> dict[str, float]:
        return {t.name: float(f"{self.state['ranges'][i]:.3g}") for i, t in self.searched.items()}

    @property
    def ruined_pairs(self) -> dict[str, list[str]]:
        """Maps each group that was held back to the two classes that it would have merged."""
        return {
            each.name: [self._spec.class_names[label] for label in self.state["pairs"][i]]
            for i, each in self.searched.items()
            if self.state["pairs"][i].min() >= 0
        }

    def _group_cost(self, i: int) -> transformation_costs.Cost:
        """Returns the cost of a whole group, as a share of the network's skill."""
        seen = self.state["counts"][i] > 0
        costs, counts = (self.state[key][i, seen] for key in ("costs", "counts"))
        units = np.arange(len(seen)) if self._part.groups is None else self._part.groups
        return transformation_costs.summed_up(costs / counts, counts, units[seen])

    def _is_free(self, i: int) -> bool:
        return self.state["passes"][i] >= 2

    def _test_group(
        self,
        i: int,
        meter: transformation_costs.CostMeter,
        rows: np.ndarray,
        whole: transformation_costs.CostMeter,
    ) -> None:
        """Tests whether a whole group is harmless, and counts its passes in a row.

        A network that was trained with the group in full no longer minds it, so the test then ends.
        `meter` has the `rows` of the validation images, and `whole` has them all.
        """
        state, each = self.state, self.searched[i]
        if state["ranges"][i] == (most := self._ladders[i][-1]):
            return
        costs, _ = meter.costs(each, most, WHOLE_CIRCLE)
        for key, values in (("costs", costs / meter.skill), ("counts", 1)):
            state[key][i] *= _MEMORY
            state[key][i, rows] += meter.weights * meter.skill**2 * values
        mean, error = self._group_cost(i)
        harmless = mean < TOLERANCE + 2 * error and mean + error < 3 * TOLERANCE
        if each.name == "rotation":  # Its small angles would hide what the large ones cost.
            harmless &= all(
                state["passes"][j] for j, t in self.searched.items() if t.name == "turns"
            )
        if harmless or (mean < 3 * TOLERANCE and each.name in geometric.POSITIONS):
            pair = whole.pair_ruined_by_group(each)
            harmless, state["pairs"][i] = harmless and not pair, pair or -1
        state["passes"][i] = state["passes"][i] + 1 if harmless else 0

    def _move_edge(self, i: int, meter: transformation_costs.CostMeter) -> None:
        amounts, edges = self._ladders[i], self.state["edges"]
        limit = max(1, round(edges[i])) if self.searched[i].name == "shift" else edges[i]
        costs, found = meter.costs(self.searched[i], limit)
        room = np.clip(
            1 - np.average(costs, weights=meter.weights) / meter.skill / TOLERANCE, -1, 1
        )
        if meter.ruined_pair(self.searched[i], limit, found=found):
            room = -1
        edges[i] = np.clip(edges[i] * _WIDENING**room, amounts[0] / 2, amounts[-1])

    def _move_strength(
        self, validation: transformation_costs.CostMeter, training: transformation_costs.CostMeter
    ) -> None:
        """Raises the strength while augmented training images are easier than validation images.

        Otherwise it lowers the strength.
        """
        augmented = training.predictions(training.augmented(self.augmentation))
        doubt = 1 - np.average(transformation_costs.belief(augmented), weights=training.weights)
        held_out = 1 - np.average(
            transformation_costs.belief(validation.unchanged()), weights=validation.weights
        )
        room = np.clip((1 - doubt / (held_out + 1e-6)) / _CLEAR_GAP, -1, 1)
        if class_pairs.twins(validation.torn_pairs) and validation.overlooks_a_pair:
            room = -1  # The transformations together may be what hides the pair.
        self.state["strength"] = np.clip(self.state["strength"] * _WIDENING**room, *_STRENGTHS)

    def _is_in_full(self, i: int, whole: transformation_costs.CostMeter, progress: float) -> bool:
        """Says whether to train with a whole group, which cannot be undone."""
        if not self._is_free(i):
            return False
        if self.state["ranges"][i] == self._ladders[i][-1]:
            return True
        if progress < _TRIAL_UNTIL:
            return self.searched[i].name != "flip" and not whole.torn_pairs
        return not class_pairs.twins(whole.torn_pairs)

    def _range(self, i: int, each: Transformation, is_in_full: bool) -> float:
        most = self._ladders[i][-1]
        if is_in_full:
            return most
        if each.name in geometric.POSITIONS:
            return _TRIAL_RANGE if self._is_free(i) else 0
        share = self.state["strength"] * _TRAINED_SHARE.get(each.name, _OTHERS_SHARE)
        limit = min(self.state["edges"][i] * min(share, 1), 0.9 * most)
        return round(limit) if each.name == "shift" else float(f"{limit:.2g}")

    def run_round(self, predict: Callable[[Part], Predictions]) -> None:
        number, spec = int(self.state["rounds"]), self._spec
        rows = (number * self._size + np.arange(self._size)) % len(self._part)
        code = spec.checksums.get("augment")
        meter = transformation_costs.CostMeter(
            self._part.subset(rows), predict, spec.fill, code, number, self._train
        )
        whole = meter
        if self._size < len(self._part):
            whole = transformation_costs.CostMeter(
                self._part, predict, spec.fill, code, number, self._train
            )
        trained = self._train.subset(
            (number * self._size + np.arange(self._size)) % len(self._train)
        )
        self._move_strength(
            meter, transformation_costs.CostMeter(trained, predict, spec.fill, code, number)
        )
        for i, each in self.searched.items() if meter.skill > LEAST_SKILL else ():
            if each.name in self._groups:
                self._test_group(i, meter, rows, whole)
            is_in_full = self._is_in_full(i, whole, self.steps[number] / spec.total_steps)
            if each.name not in geometric.POSITIONS and not is_in_full:
                self._move_edge(i, meter)
            self.state["ranges"][i] = self._range(i, each, is_in_full)
        self.state["rounds"] += 1
