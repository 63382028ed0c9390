"""Chooses a head's group, features and penalty by cross-validation on training images."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from nptn_jax._src.data import splits
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.heads import linear
from nptn_jax._src.heads.features import FrozenNetwork
from nptn_jax._src.heads.linear import Head, Regression
from nptn_jax._src.models import group_pooling
from nptn_jax._src.models.network import Variables
from nptn_jax._src.names import GROUP_MOVES
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.scoring import calibration, intervals, predictions
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.setting_rules import AUTO
from nptn_jax._src.transformations.groups import Group

_MOST_IMAGES_TO_CHOOSE_ON = 2000
_STRENGTHS = (0.003, linear.USUAL_STRENGTH, 0.3)


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A head pools over `group`, reads the first `num_features`, and has a penalty."""

    group: Group
    num_features: int
    strength: float = linear.USUAL_STRENGTH


class Trial(NamedTuple):
    """What cross-validation found of a candidate."""

    loss: float  # the cross-entropy at the temperature, so that confidence alone decides nothing
    temperature: float | None
    found: Predictions  # out of fold

    @property
    def balanced_accuracy(self) -> float:
        return float(METRICS["balanced_accuracy"].function(self.found) or 0)


def subgroups(group: Group) -> list[Group]:
    """Lists the named groups that a group of whole-pixel moves holds, from the smallest."""
    return [each for each in map(Group.named, GROUP_MOVES) if group.contains(each)]


def widest_group(image_shape: Sequence[int]) -> Group:
    """Returns all the turns and flips that keep an image's shape."""
    return Group(4 if image_shape[0] == image_shape[1] else 2, flips=True)


class CrossValidation:
    """Tries candidates on the features (|group|, N, F) of the copies of N labelled images."""

    def __init__(
        self,
        copies: np.ndarray,
        group: Group,
        labels: np.ndarray,
        folds: np.ndarray,
        regression: Regression,
        pooling: str | None = None,
    ) -> None:
        self._copies, self._group, self._pooling = copies, group, pooling
        self._labels, self._folds, self._regression = labels, folds, regression
        self.trial = functools.cache(self._trial)

    def _trial(self, candidate: Candidate) -> Trial:
        elements = [self._group.poses.index(pose) for pose in candidate.group.poses]
        copies = self._copies[elements, :, : candidate.num_features]
        regression = self._regression._replace(strength=candidate.strength)
        features = group_pooling.pooled(copies, self._pooling)
        learned = copies[0] if self._pooling == group_pooling.TEST_TIME else features
        logits = regression.out_of_fold(learned, self._labels, self._folds, scored=features)
        counts = linear.is_learnable(self._labels, self._folds)
        logits, labels = logits[counts], self._labels[counts]
        found = predictions.from_logits(logits, labels)
        temperature = calibration.temperature(found)
        losses = predictions.from_logits(logits / (temperature or 1), labels).losses
        weights = intervals.class_weights(labels) if regression.balanced else None
        return Trial(float(np.average(losses, weights=weights)), temperature, found)

    def accuracy_by_group(self, groups: Sequence[Group], num_features: int) -> dict[str, float]:
        """Returns the balanced accuracy that each group gives, at the usual penalty."""
        trials = {str(group): self.trial(Candidate(group, num_features)) for group in groups}
        return {name: round(trial.balanced_accuracy, 2) for name, trial in trials.items()}

    def best(self, groups: Sequence[Group], feature_counts: Sequence[int]) -> Candidate:
        """Chooses the features, then the group, and then the penalty. The first wins a tie."""
        best = Candidate(groups[0], feature_counts[0])
        choices: dict[str, Sequence[Any]] = {
            "num_features": feature_counts,
            "group": groups,
            "strength": _STRENGTHS,
        }
        for name, values in choices.items():
            candidates = [dataclasses.replace(best, **{name: value}) for value in values]
            best = min(candidates, key=lambda candidate: self.trial(candidate).loss)
        return best


class FittedHead(NamedTuple):
    """A head with what was chosen for it.

    Attributes:
        head: For all the network's features. Those that it does not read have weights of 0.
        group: What the features are pooled over.
        temperature: Calibrates it. It is None if the images allow no cross-validation.
        accuracy_by_group: The balanced accuracy out of fold, of each group that was tried.
        features: (N, F), what it was fitted on.
    """

    head: Head
    group: Group
    temperature: float | None
    accuracy_by_group: dict[str, float]
    features: np.ndarray


def feature_counts(spec: RunSpec, total: int) -> list[int]:
    """Lists how many of a network's features a head may read, the fewest first."""
    share = spec.network.components.attribute("leading_share", 1)
    return sorted({round(share * total), total})


def fit_head(spec: RunSpec, network: FrozenNetwork, train: Part) -> FittedHead:
    """Fits a run's head. With symmetry="auto", it also chooses the group."""
    is_open = spec.config.symmetry == AUTO
    widest = widest_group(spec.image_shape) if is_open else spec.network.pooled_group or Group(1)
    groups = subgroups(widest) if is_open else [widest]
    regression = Regression(len(spec.class_names), balanced=spec.config.balance != "none")
    sample = train
    if len(train) > _MOST_IMAGES_TO_CHOOSE_ON:
        sample = train.subset(splits.interleaved(train)[:_MOST_IMAGES_TO_CHOOSE_ON])
    copies, folds = network.copies(sample, widest), linear.folds_of(sample)

    total, pooling = copies.shape[-1], spec.config.group_pooling
    chosen, temperature = Candidate(groups[0], total), None
    accuracies: dict[str, float] = {}
    if folds is not None:
        trials = CrossValidation(copies, widest, sample.labels, folds, regression, pooling)
        chosen = trials.best(groups, feature_counts(spec, total))
        temperature = trials.trial(chosen).temperature
        accuracies = trials.accuracy_by_group(groups, chosen.num_features)

    features = network.pooled(
        train, Group(1) if pooling == group_pooling.TEST_TIME else chosen.group
    )
    regression = regression._replace(strength=chosen.strength)
    head = regression.fit(features[:, : chosen.num_features], train.labels)
    kernel = np.pad(head.kernel, [(0, total - chosen.num_features), (0, 0)])
    return FittedHead(Head(kernel, head.bias), chosen.group, temperature, accuracies, features)


def with_head(spec: RunSpec, variables: Variables, head: Head) -> Variables:
    """Returns the variables with `head` in place of their last layer."""
    arrays = traverse_util.flatten_dict(variables, keep_empty_nodes=True)
    arrays |= {
        ("params", *spec.network.head, name): array for name, array in head._asdict().items()
    }
    return traverse_util.unflatten_dict(arrays)
