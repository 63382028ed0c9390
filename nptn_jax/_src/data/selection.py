"""From all that a source holds to the images that a run trains on and is scored on."""

import dataclasses
import itertools
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from nptn_jax._src.config import DataSettings
from nptn_jax._src.data import splits, value_scale
from nptn_jax._src.data.dataset import Dataset, Part, SourceData
from nptn_jax._src.data.preparation import Preparation
from nptn_jax._src.data.seen import NONE_SEEN, Seen
from nptn_jax._src.errors import InputError
from nptn_jax._src.names import DATASETS

_NEW_GROUPS = "If its groups only have the same names as that run's, set new_groups"


def data_settings(settings: DataSettings) -> dict[str, Any]:
    return {name: value for name, value in settings.changed().items() if name != "dataset"}


def _check_classes(name: str, class_names: tuple[str, ...], parts: dict[str, Part]) -> None:
    train = parts["train"]
    for key, part in parts.items():
        if len(part) and len(train) and not np.isin(part.labels, train.labels).any():
            found = ", ".join(class_names[label] for label in np.unique(part.labels)[:5])
            raise InputError(
                f"no class of the {key} part of {name} has training images; it has {found}. "
                "Sort its images into the training classes, or take it away"
            )


def split(
    found: SourceData, settings: DataSettings, hold_out: Callable[[Part, float], tuple[Part, Part]]
) -> Dataset:
    """With no test part, the validation part serves as one, or else a fifth of the images."""
    train, validation, test = (found.parts.get(key) for key in ("train", "validation", "test"))
    if train is None:
        raise InputError(f"{found.name} has no training images")
    if settings.fold:
        held = splits.folds_of(train, settings.fold[1]) == settings.fold[0] - 1
        train, validation, test = train.subset(~held), None, train.subset(held)
    if test is None:
        test, validation = validation, None
    if test is not None and settings.test_fraction is not None:
        raise InputError(f"test_fraction does not apply: {found.name} has a part to test on")
    if test is None and settings.test_fraction != 0:
        train, test = hold_out(train, settings.test_fraction or splits.TEST_FRACTION)
    if settings.validation_fraction:
        if validation is not None:
            raise InputError(
                f"validation_fraction does not apply: {found.name} has a validation part"
            )
        train, validation = hold_out(train, settings.validation_fraction)
    if settings.train_examples:
        train = splits.stratified(train, settings.train_examples, settings.draw or 0)
    data = Dataset(
        *found[:2], train, test, validation, _settings=data_settings(settings), _source=found
    )
    if found.name not in DATASETS:
        _check_classes(*found[:3])
    return data


def with_parts(data: Dataset, change: Callable[[str, Part], Part], **fields: Any) -> Dataset:
    parts: dict[str, Any] = {name: change(name, part) for name, part in data.parts().items()}
    return dataclasses.replace(data, **parts, **fields)


def with_validation(data: Dataset, fraction: float) -> Dataset:
    train, held = splits.hold_out(data.train, fraction, splits.units_of(data.train))
    settings = {**data._settings, "validation_fraction": fraction}
    return dataclasses.replace(data, train=train, validation=held, _settings=settings)


def prepared(data: Dataset, preparation: Preparation) -> Dataset:
    """A range of values that is still open becomes that of the training images."""
    if preparation.value_range == ():
        train = data.train.prepared(preparation)
        preparation = value_scale.measured(preparation, train.chunks(), len(train))
    if preparation == data.train.preparation:
        return data
    return with_parts(data, lambda _, part: part.prepared(preparation))


def _check_varied(name: str, fingerprints: np.ndarray, how: str) -> None:
    if len(fingerprints) > 1 and (fingerprints == fingerprints[0]).all():
        raise InputError(f"all training images of {name} are alike{how}, so nothing can be learned")


def without_trained(data: Dataset, inherited: Seen = NONE_SEEN) -> Dataset:
    """Leaves out of the held-out parts the training images, and what earlier runs have seen."""
    trained = Seen(data.train.fingerprints.ravel()) | inherited
    seen = {name: trained.covers(part) for name, part in list(data.parts().items())[1:]}
    counts = {name: int(mask.sum()) for name, mask in seen.items() if mask.any()}
    for name, count in counts.items():
        message = f"{count:,} of the {len(seen[name]):,} {name} images of {data.name} are copies of"
        message += " its training images"
        if inherited.images.size:
            message += ", or of images or groups that the continued run was trained on"
        advice = f". {_NEW_GROUPS}" if inherited.groups.size else ""
        if seen[name].all():
            raise InputError(
                f"{message}, so none is held out. Give a {name} part of other images{advice}"
            )
        warnings.warn(f"{message}, and are left out of the scores{advice}", stacklevel=2)
    if not counts:
        return data
    total = {name: data.left_out.get(name, 0) + count for name, count in counts.items()}
    return with_parts(
        data,
        lambda name, part: part.subset(~seen[name]) if name in counts else part,
        left_out={**data.left_out, **total},
    )


def _check_groups(found: SourceData) -> None:
    groups = {
        k: set(part.groups.tolist()) for k, part in found.parts.items() if part.groups is not None
    }
    for one, other in itertools.combinations(groups, 2):
        if shared := sorted(groups[one] & groups[other]):
            columns = "".join(f" (by {name})" for name in found.parts[one].group_columns)
            raise InputError(
                f"the {one} and {other} parts of {found.name} share the groups "
                f"{', '.join(shared[:5])}{columns}, so scores would flatter. Give each group to "
                "one part. If these are not groups such as patients, set group_key to another "
                "column or to none"
            )


def _check_kind(found: SourceData) -> None:
    """Refuses what is probably not images with classes."""
    sides, names = next(iter(found.parts.values())).image_shape[:2], found.class_names
    labels = np.concatenate([part.labels for part in found.parts.values()])
    count = len(np.unique(labels))
    fractions = sum(bool(re.fullmatch(r"-?\d*[.,]\d+", name)) for name in names)
    advice = (
        "For regression, segmentation or signals, use the layers in a training loop of your own"
    )
    if min(sides) <= 4 and max(sides) >= 8 * min(sides):
        raise InputError(
            f"{found.name} holds {sides[0]}x{sides[1]} values an example, which look like "
            f"signals, not images. {advice}"
        )
    if (count > 10 and 2 * count > len(labels)) or fractions > 20:
        raise InputError(
            f"{found.name} has {count:,} different labels for {len(labels):,} images, which look "
            f"like measurements or names, not classes. {advice}"
        )


def select(found: SourceData, settings: DataSettings, inherited: Seen = NONE_SEEN) -> Dataset:
    """The images that a run sees, of a source that is prepared.

    `inherited` is what the run's first weights were trained on. Our splits hold none of that
    out. Given parts may, so `without_trained` must follow.
    """

    def hold_out(part: Part, fraction: float) -> tuple[Part, Part]:
        _check_varied(found.name, part.original_fingerprints, "")
        barred = inherited.covers(part)
        kept, held = splits.hold_out(part, fraction, splits.units_of(part), barred)
        if barred.any() and not len(held):
            raise InputError(
                f"no image of {found.name} is left to hold out: the run that is continued was "
                "trained on them, or on others of their groups. Add new ones, or train without "
                "init_from" + (f". {_NEW_GROUPS}" if inherited.groups.size else "")
            )
        if part.groups is not None and not len(held):
            raise InputError(
                f"none of the {part.num_groups} groups of {found.name} can be held out so that "
                "every class keeps training images. Add groups, or set group_key to none"
            )
        return kept, held

    _check_groups(found)
    _check_kind(found)
    data = split(found, settings, hold_out)
    if limit := settings.max_examples:
        data = with_parts(data, lambda name, part: splits.at_most(part, limit, name == "train"))
    data = prepared(data, data.train.preparation)
    how = " once they are {}x{} pixels with {} channels".format(*data.image_shape)
    _check_varied(data.name, data.train.fingerprints[:, 1], how)
    present = np.concatenate([part.labels for part in found.parts.values()])
    if untrained := [data.class_names[label] for label in np.setdiff1d(present, data.train.labels)]:
        message = f"{data.name} has no training images of the classes {', '.join(untrained[:10])}"
        warnings.warn(message, stacklevel=2)
    return data
