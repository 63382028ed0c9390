"""Tests which turns and flips are symmetries of some labelled images, from fixed features.

A move is a symmetry if it passes two tests, both by cross-validation:

1. The labels survive it: a linear head that was fitted on unmoved images loses little accuracy on
   moved ones, in all and in each class.
2. The images look alike: a linear head cannot tell moved images from unmoved ones. Where there are
   two kinds of features, their AUCs are averaged. A real "up" is plain to both kinds, and a faint
   trace of the instrument mostly shows in one.

Nothing here depends on a seed, so the same images always give the same answer.
"""

import dataclasses
import statistics
from collections.abc import Sequence

import numpy as np

from nptn_jax._src.data import splits
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.heads import choice, linear
from nptn_jax._src.heads.linear import Regression
from nptn_jax._src.scoring import calibration, intervals, predictions
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.search import class_pairs, transformation_costs
from nptn_jax._src.transformations.groups import Group

# In points of balanced accuracy. An interval that is wider than this on each side decides nothing.
MOST_LOSS = 8.0
MOST_AUC = 0.85  # Real images are never quite alike: the sun stands on one side, for instance.
_MOST_LOSS_OF_A_CLASS, _LEAST_IMAGES_OF_A_CLASS = 0.3, 5
_NAMES = {
    (False, 90): "quarter turn left",
    (False, 180): "half turn",
    (False, 270): "quarter turn right",
    (True, 0): "left-right flip",
    (True, 90): "flip about one diagonal",
    (True, 180): "up-down flip",
    (True, 270): "flip about the other diagonal",
}


@dataclasses.dataclass(frozen=True)
class Move:
    """What the tests found of one element of d4.

    Attributes:
        pose: Whether it flips, and by how many degrees it then turns.
        verdict: "yes", "no" or "cannot tell", as to whether it is a symmetry.
        loss, margin: The balanced accuracy that it costs, and half the width of the 95% interval.
        auc: How well moved images can be told from unmoved ones, from 0.5 to 1.
        ruins: A class whose label it does not keep, and the class that this is then taken for.
    """

    name: str
    pose: tuple[bool, float]
    verdict: str
    loss: float
    margin: float
    auc: float
    ruins: tuple[str, str] | None

    @property
    def is_borderline(self) -> bool:
        """Says whether other images of the same kind might well give another verdict."""
        clearly_not = (
            self.ruins or self.auc > MOST_AUC + 0.05 or self.loss - self.margin > MOST_LOSS
        )
        clearly_so = self.auc < MOST_AUC - 0.05 and self.loss + self.margin < MOST_LOSS
        return self.verdict == "cannot tell" or not (clearly_not or clearly_so)


def verdict_of(loss: float, margin: float, auc: float, ruins_a_class: bool, can_judge: bool) -> str:
    """Judges a move. A "yes" is within both limits, and has a narrower interval than any doubt."""
    if auc > MOST_AUC or ruins_a_class or (loss > MOST_LOSS and loss > margin):
        return "no"
    return "yes" if can_judge and margin <= MOST_LOSS else "cannot tell"


def _auc_of_telling_apart(unmoved: np.ndarray, moved: np.ndarray, folds: np.ndarray) -> float:
    """Fits a head to tell the two sets apart. An image and its moved copy lie in the same fold."""
    features, is_moved = np.concatenate([unmoved, moved]), np.repeat([0, 1], len(folds))
    logits = Regression(2, balanced=False).out_of_fold(features, is_moved, np.tile(folds, 2))
    return float(METRICS["auc"].function(predictions.from_logits(logits, is_moved)) or 0.5)


def _ruined_class(
    labels: np.ndarray, before: np.ndarray, after: np.ndarray
) -> class_pairs.Pair | None:
    """Returns a class that clearly loses its label, and the class that gains most from that.

    `before` and `after` (N, classes) are the probabilities of the unmoved and the moved images.
    """
    if pair := class_pairs.ruined(labels, before, after):
        return pair
    for label in np.flatnonzero(np.bincount(labels) >= _LEAST_IMAGES_OF_A_CLASS):
        gains = (after - before)[labels == label]
        error = gains[:, label].std(ddof=1) / np.sqrt(len(gains))
        if -gains[:, label].mean() - 2 * error > _MOST_LOSS_OF_A_CLASS:
            return int(label), int(gains.mean(axis=0).argmax())
    return None


def judge_moves(
    kinds: Sequence[np.ndarray],
    group: Group,
    part: Part,
    folds: np.ndarray,
    class_names: Sequence[str],
) -> list[Move]:
    """Tests each element of `group` but the identity, on `kinds` of a part's features.

    Each kind is (|group|, N, F). The first alone judges the labels.
    """
    copies = kinds[0]
    logits = np.zeros((len(group), len(part), len(class_names)))
    for held, head in Regression(len(class_names), True).by_fold(copies[0], part.labels, folds):
        logits[:, held] = head.logits(copies[:, held])
    counts = linear.is_learnable(part.labels, folds)
    logits, labels, units = logits[:, counts], part.labels[counts], splits.units_of(part)[counts]
    temperature = calibration.temperature(predictions.from_logits(logits[0], labels)) or 1
    probabilities = predictions.softmax(logits / temperature)
    is_right, weights = 100.0 * (logits.argmax(axis=-1) == labels), intervals.class_weights(labels)
    accuracy, error = transformation_costs.summed_up(is_right[0], weights, units)
    # A head that only guesses has nothing to lose, so it cannot vouch for any move.
    can_judge = accuracy - 2 * error > 100 / len(np.unique(labels)) + MOST_LOSS

    moves = []
    for number, pose in list(enumerate(group.poses))[1:]:
        loss, error = transformation_costs.summed_up(is_right[0] - is_right[number], weights, units)
        auc = statistics.fmean(_auc_of_telling_apart(k[0], k[number], folds) for k in kinds)
        pair = _ruined_class(labels, probabilities[0], probabilities[number])
        ruins = pair and (class_names[pair[0]], class_names[pair[1]])
        verdict = verdict_of(loss, 2 * error, auc, bool(pair), can_judge)
        moves.append(
            Move(_NAMES[pose[0], int(pose[1])], pose, verdict, loss, 2 * error, auc, ruins)
        )
    return moves


def largest_subgroup(moves: Sequence[Move]) -> Group | None:
    """Returns the largest named group of which every move is a symmetry, if there is one."""
    held = {move.pose for move in moves if move.verdict == "yes"}
    fitting = [g for g in choice.subgroups(Group(4, flips=True))[1:] if held >= set(g.poses[1:])]
    return max(fitting, key=len, default=None)
