"""Finds the group of turns and flips that a dataset has, and the one that helps most."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.analysis import moves, random_features
from nptn_jax._src.analysis.moves import Move
from nptn_jax._src.config import DataSettings
from nptn_jax._src.data import splits
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.errors import InputError
from nptn_jax._src.heads import choice, linear
from nptn_jax._src.heads.features import FrozenNetwork
from nptn_jax._src.names import USUAL_WEIGHTS
from nptn_jax._src.recipes import pretrained
from nptn_jax._src.recipes.given_settings import given_config
from nptn_jax._src.recipes.jobs import Job, make_job
from nptn_jax._src.recipes.origin import taken_over
from nptn_jax._src.transformations.groups import Group

MOST_IMAGES = 500


@dataclasses.dataclass(frozen=True)
class DataSymmetry:
    """What the tests of turns and flips found.

    Attributes:
        group: The largest group that is a symmetry of the data, or None.
        moves: The evidence for each element. It is empty if the images allow no cross-validation.
        helps: The group over which pooling the features gave the least loss. It may be another.
        accuracy_by_group: The balanced accuracy with the features pooled over each group.
        num_images: How many training images were used.
        weights: The pretrained weights that gave the features, or None for random filters.
        why_no_weights: In that case, the reason.
    """

    group: Group | None
    moves: list[Move]
    helps: Group | None
    accuracy_by_group: dict[str, float]
    num_images: int
    weights: str | None
    why_no_weights: str | None


def _sample(part: Part) -> Part:
    return part.subset(np.sort(splits.interleaved(part)[:MOST_IMAGES]))


def _frozen_job(settings: Mapping[str, Any], data_dir: files.PathLike | None) -> Job:
    """Returns the frozen run on the user's data, or raises why there can be none."""
    source = settings.get("pretrained") or USUAL_WEIGHTS
    if source == "none":
        raise InputError("pretrained is none")
    pretrained.fetch(pretrained.source_name(source))
    of_data = {name: settings.get(name) for name in DataSettings.names() if name != "image_size"}
    with warnings.catch_warnings(action="ignore"):  # The data has given its warnings already.
        return make_job(*given_config(of_data | {"pretrained": source, "frozen": True}), data_dir)


def find(
    job: Job, settings: Mapping[str, Any], data_dir: files.PathLike | None, shows_progress: bool
) -> DataSymmetry:
    """Tests the training images of `job`, which was made from the user's `settings`."""
    tested, weights, why_no_weights = choice.widest_group(job.spec.image_shape), None, None
    try:
        frozen = _frozen_job(settings, data_dir)
    except InputError as error:
        is_offline = isinstance(error, pretrained.Unavailable)
        why_no_weights = f"{USUAL_WEIGHTS} could not be downloaded" if is_offline else str(error)
        part = _sample(job.data.train)
        copies = random_features.copies(part, tested)
        counts = [copies.shape[-1]]
    else:
        assert frozen.origin is not None
        network = FrozenNetwork(frozen.spec, taken_over(frozen.origin, frozen.spec), shows_progress)
        part, weights = _sample(frozen.data.train), frozen.origin.name
        copies = network.copies(part, tested)
        counts = choice.feature_counts(frozen.spec, copies.shape[-1])

    about, folds = (len(part), weights, why_no_weights), linear.folds_of(part)
    if folds is None or not linear.is_learnable(part.labels, folds).any():
        return DataSymmetry(None, [], None, {}, *about)
    class_names, groups = job.spec.class_names, choice.subgroups(tested)
    found = moves.judge_moves(copies[..., : counts[0]], tested, part, folds, class_names)
    regression = linear.Regression(len(class_names), balanced=True)
    trials = choice.CrossValidation(copies, tested, part.labels, folds, regression)
    best = trials.best(groups, counts)
    accuracies = trials.accuracy_by_group(groups, best.num_features)
    helps = best.group if len(best.group) > 1 else None
    return DataSymmetry(moves.largest_subgroup(found), found, helps, accuracies, *about)
