"""Finds the group of turns and flips that a dataset has, and the one that helps most."""

import dataclasses

import jax
import numpy as np

from nptn_jax._src.analysis import moves, random_features
from nptn_jax._src.analysis.moves import Move
from nptn_jax._src.data import selection, splits
from nptn_jax._src.data.dataset import Dataset, Part
from nptn_jax._src.errors import InputError
from nptn_jax._src.heads import choice, linear
from nptn_jax._src.heads.features import FrozenNetwork
from nptn_jax._src.names import USUAL_WEIGHTS
from nptn_jax._src.recipes import pretrained, resolve
from nptn_jax._src.recipes.given_settings import given_config
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.recipes.origin import origin_of, taken_over
from nptn_jax._src.transformations.groups import Group

MOST_IMAGES = 500


@dataclasses.dataclass(frozen=True)
class DataSymmetry:
    """What the tests of turns and flips found.

    Attributes:
        group: The largest group that is a symmetry of the data, or None.
        moves: The evidence for each element. It is empty if the images allow no cross-validation.
        helps: The group over which pooling the features gave the least loss, if it also raised
            the accuracy. It may be another.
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


def _sample(job: Job) -> Part:
    """Returns some training images, with any rotation and shift that all the run's images get."""
    part = job.data.train
    part = part.subset(np.sort(splits.interleaved(part)[:MOST_IMAGES]))
    if not any(job.spec.test_ranges.values()):
        return part
    pixels = job.spec.as_tested(part.preparation.pixels(part.images), jax.numpy.arange(len(part)))
    return Part.of(np.rint(pixels).astype(np.uint8), part.labels, part.groups)


def _frozen_job(job: Job, sample: Part, source: str) -> Job:
    """Returns a frozen run that trains on just the sample, or raises why there can be none."""
    if source == "none":
        raise InputError("pretrained is none")
    pretrained.fetch(pretrained.source_name(source))
    config, _ = given_config({"pretrained": source, "frozen": True})
    origin = origin_of(config, resolve.components_of(config), None)
    assert origin is not None
    side = origin.frozen_side(sample.original_sizes)
    data = Dataset(job.data.name, job.data.class_names, sample, None)
    data = selection.prepared(data, origin.preparation_for(sample.preparation, side))
    return Job(resolve.make_spec(config, data, origin), data, origin)


def find(job: Job, source: str | None, shows_progress: bool) -> DataSymmetry:
    """Tests the training images of `job`. `source` is the user's setting `pretrained`."""
    part, tested = _sample(job), choice.widest_group(job.spec.image_shape)
    weights = why_no_weights = None
    copies = random_features.copies(part, tested)
    kinds, counts = [copies], [copies.shape[-1]]
    try:
        frozen = _frozen_job(job, part, source or USUAL_WEIGHTS)
    except InputError as error:
        is_offline = isinstance(error, pretrained.Unavailable)
        if is_offline and jax.process_count() > 1:  # Another host may have them.
            raise
        why_no_weights = f"{USUAL_WEIGHTS} could not be downloaded" if is_offline else str(error)
    else:
        assert frozen.origin is not None
        network = FrozenNetwork(frozen.spec, taken_over(frozen.origin, frozen.spec), shows_progress)
        copies, weights = network.copies(frozen.data.train, tested), frozen.origin.name
        counts = choice.feature_counts(frozen.spec, copies.shape[-1])
        kinds.insert(0, copies[..., : counts[0]])

    about, folds = (len(part), weights, why_no_weights), linear.folds_of(part)
    if folds is None:
        return DataSymmetry(None, [], None, {}, *about)
    class_names, groups = job.spec.class_names, choice.subgroups(tested)
    found = moves.judge_moves(kinds, tested, part, folds, class_names)
    regression = linear.Regression(len(class_names), balanced=True)
    trials = choice.CrossValidation(copies, tested, part.labels, folds, regression)
    best = trials.best(groups, counts)
    accuracies = trials.accuracy_by_group(groups, best.num_features)
    helps = best.group if accuracies[str(best.group)] > accuracies["c1"] else None
    return DataSymmetry(moves.largest_subgroup(found), found, helps, accuracies, *about)
