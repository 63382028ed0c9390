"""Finds the labelled images that a stored run is scored or measured on."""

import contextlib
import dataclasses
import itertools
import os
import re
import warnings
from typing import Any, NamedTuple

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.config import DataSettings
from nptn_jax._src.data import groups, load, selection, sources
from nptn_jax._src.data.dataset import Dataset, Part, SourceData
from nptn_jax._src.data.seen import Seen
from nptn_jax._src.errors import InputError, check_choice, check_names
from nptn_jax._src.names import DATASETS, DIGIT_TASKS, TABLES
from nptn_jax._src.runs import trained_images
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.trained_images import TrainedImages

PARTS = ("test", "validation", "train", "all")


class Examples(NamedTuple):
    """Holds the images to score, and says how they relate to those that the run was trained on.

    Attributes:
        left_out: How many images were dropped because the run trained on them or their group.
        trained_on: How many such images were kept, or None if the run has no record of them.
        other_images_of_groups: How many of either count are new images of trained-on groups.
        groups_unchecked: Whether the run kept groups whole, while these images name none.
        calibrated_the_run: Whether these are the part that the run's temperature was fitted on.
    """

    part: Part
    names: list[str]
    left_out: int
    trained_on: int | None
    other_images_of_groups: int = 0
    groups_unchecked: bool = False
    calibrated_the_run: bool = False


def _settings(run: Run, source: load.Source | None, columns: Any = ()) -> DataSettings:
    """Returns the settings with which to read a source. A source of None is the run's own data."""
    own = run.config.only(DataSettings)
    if source is not None and (name := str(load.source_name(source))) != own.dataset:
        # Any image size will do, since the run's own preparation replaces it. A table's columns
        # are probably named as before.
        alike = all(str(each).lower().endswith(TABLES) for each in (name, own.dataset))
        keys = {key: getattr(own, key) for key in ("image_key", "label_key") if alike}
        keys |= {"group_key": "none"} if own.group_key == "none" else {}
        own = DataSettings(dataset=name, image_size=own.image_size or 1, **keys)
    check_names("argument", columns, [key for key in DataSettings.names() if key.endswith("_key")])
    return dataclasses.replace(own, **{key: value for key, value in dict(columns).items() if value})


def _read(
    run: Run, source: load.Source | None, settings: DataSettings, data_dir: files.PathLike | None
) -> SourceData:
    """Reads a source and prepares its images as the run does, without assigning groups yet."""
    if source is None and run.spec.config.dataset == "arrays":
        raise InputError(f"{run.workdir} was trained on arrays; pass them again as dataset")
    source = run.spec.config.dataset if source is None else source
    return load.read_source(source, settings, data_dir).prepared(run.spec.preparation)


def _as_own(run: Run, found: SourceData, source: Any, group_key: str | None) -> Dataset | None:
    """Returns the run's own parts if `found` is its data, unchanged, and otherwise None."""
    spec, settings = run.spec, run.config.only(DataSettings)
    if isinstance(source, Dataset) and source.checksum == spec.data_checksum:
        return selection.prepared(source, spec.preparation)
    if found.class_names != run.class_names:
        return None
    inherited = (trained_images.read(run.workdir) or TrainedImages()).inherited
    if run.config.new_groups:
        inherited = inherited.without_groups()
    # A Dataset that was loaded before the run began was split without regard to its ancestors.
    for barred in [inherited, Seen()] if inherited.images.size else [inherited]:
        with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
            selected = selection.select(groups.assign(found, group_key), settings, barred)
            data = selection.without_trained(selected, inherited)
            if data.checksum == spec.data_checksum:
                return data
    return None


def _is_at_hand(name: str, data_dir: files.PathLike | None) -> bool:
    """Says whether a dataset can be read without a download."""
    if name not in DATASETS:
        return name != "arrays" and os.path.exists(name)
    source = re.sub(r"^task:|_\d+px$", "", name.replace("rotated_mnist_stand_in", "mnist"))
    packaged = name in ("mnist_sample", *DIGIT_TASKS)
    downloaded = files.cache_dir() / "data" / source
    return packaged or bool(sources.given_data_dir(data_dir)) or downloaded.exists()


def trained_on(
    run: Run, data_dir: files.PathLike | None, own: Dataset | None = None
) -> TrainedImages:
    """Returns the run's record of the images that it was trained on.

    What an older record lacks is looked for in the run's data.
    """
    stored, found = trained_images.read(run.workdir), None
    if stored and stored.has_groups:
        return stored
    if own is None and _is_at_hand(run.spec.config.dataset, data_dir):
        with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
            settings = _settings(run, None)
            found = groups.assign(_read(run, None, settings, data_dir), settings.group_key)
            own = None if stored else _as_own(run, found, None, settings.group_key)
    if stored:
        parts = own.parts() if own else found.parts if found else {}
        return stored._replace(own=stored.own.with_their_groups(parts.values()))
    if own is None:
        return TrainedImages(complete=False)
    return TrainedImages(Seen.of(own.train), complete=not run.config.init_from)


def check_recorded(run: Run, trained: TrainedImages, name: str) -> None:
    """Refuses data at the run's own location, if the run has no record of its images.

    Such data surely holds images that the run was trained on.
    """
    if not trained.own.images.size and name == run.spec.config.dataset != "arrays":
        raise InputError(
            f"{name} has changed since {run.workdir} was trained on it, or is split otherwise now, "
            "and that run has no record of its images, so none is known to be held out. Give the "
            "new images alone"
        )


def _in_class_order(run: Run, found: SourceData, part: Part) -> Part:
    numbers = {class_name: number for number, class_name in enumerate(run.class_names)}
    present = [found.class_names[label] for label in np.unique(part.labels)]
    if unknown := [class_name for class_name in present if class_name not in numbers]:
        raise InputError(
            f"{found.name} has classes that {run.workdir} does not know: "
            f"{', '.join(unknown[:10])}. It knows {', '.join(run.class_names[:20])}"
        )
    labels = np.array([numbers.get(class_name, -1) for class_name in found.class_names])
    return dataclasses.replace(part, labels=labels[part.labels].astype(np.int32))


def _joined(parts: list[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    images, labels = (np.concatenate([getattr(p, k) for p in parts]) for k in ("images", "labels"))
    groups = (
        None if any(p.groups is None for p in parts) else np.concatenate([p.groups for p in parts])
    )  # type: ignore[arg-type]
    return Part.of(images, labels, groups).prepared(parts[0].preparation)


class StoredData:
    """Holds a source's images, prepared as a stored run's were. None means the run's own data."""

    def __init__(
        self,
        run: Run,
        source: load.Source | None,
        data_dir: files.PathLike | None,
        columns: Any = (),
        new_groups: bool = False,
    ) -> None:
        """Reads the source, and finds which of its images and groups the run was trained on.

        With `new_groups`, a group counts as trained on only if it holds a trained-on image, and not
        because of its name.
        """
        settings = _settings(run, source, columns)
        self._run, self._found = run, _read(run, source, settings, data_dir)
        self._own = _as_own(run, self._found, source, settings.group_key)
        if source is None and self._own is None:
            raise InputError(
                f"{self._found.name} is not the data that {run.workdir} was run on any more, or "
                "this release splits it otherwise; name it as dataset to measure on it anyway"
            )
        self._trained = trained_on(run, data_dir, self._own)
        self._seen, self._groups_unchecked = self._trained.all, False
        if new_groups or self._own:  # Its own held-out parts have no trained-on group.
            self._seen = self._seen.without_groups()
        if not self._own:
            names = (*run.spec.group_columns, *filter(None, [run.config.group_key]))
            known = groups.KnownGroups(names, self._trained.all.groups)
            self._found = groups.assign(self._found, settings.group_key, known)
            parts = list(self._found.parts.values())
            is_asked = self._seen.groups.size and settings.group_key != "none"
            self._groups_unchecked = bool(is_asked) and parts[0].groups is None
            self._seen = self._seen.with_their_groups(parts)

    def _candidates(self, part: str) -> list[Part]:
        parts = self._own.parts() if self._own else self._found.parts
        if part == "all":
            return list(parts.values())
        if part == "test":
            return [next(parts[name] for name in PARTS if name in parts)]
        if part not in parts:
            raise InputError(f"{self._found.name} has no {part} part")
        return [parts[part]]

    def examples(self, part: str = "test") -> Examples:
        """Returns a part's images, with their labels in the run's class order.

        "test" and "validation" leave out the images and groups that the run was trained on.
        """
        check_choice("part", part, PARTS)
        run, name, candidates = self._run, self._found.name, self._candidates(part)
        seen = np.concatenate([self._seen.covers(each) for each in candidates])
        same = np.concatenate([each.is_among(self._seen.images) for each in candidates])
        chosen, count = _in_class_order(run, self._found, _joined(candidates)), int(seen.sum())
        known, names = self._trained.complete, [n for each in candidates for n in each.names]
        of_groups = int(np.sum(seen & ~same)), self._groups_unchecked
        if part in ("train", "all"):
            return Examples(chosen, names, 0, count if known else None, *of_groups)
        check_recorded(run, self._trained, name)
        if same.all():
            raise InputError(
                f"{run.workdir} was trained on all {count:,} images to score in {name}, so none is "
                "held out. To score them all the same, set part to all"
            )
        if seen.all() and chosen.groups is not None:
            raise InputError(
                f"all {count:,} images to score in {name} are of groups that {run.workdir} was "
                f"trained on, such as {chosen.groups[0]}, so none is held out. If these "
                "are other patients or the like with the same names, set new_groups. To score them "
                "all the same, set part to all"
            )
        left_out = count + (self._own.left_out.get(part, 0) if self._own else 0)
        names = list(itertools.compress(names, ~seen))
        calibrated = bool(self._own) and part == (run.result or {}).get("calibrated_on")
        return Examples(
            chosen.subset(~seen), names, left_out, 0 if known else None, *of_groups, calibrated
        )

    @property
    def for_training(self) -> Part:
        """Returns the training part, or the source's first part if it has no training part."""
        parts = self._own.parts() if self._own else self._found.parts
        return parts.get("train") or next(iter(parts.values()))
