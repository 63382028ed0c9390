"""The labelled images that a stored run is scored or measured on."""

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
from nptn_jax._src.data import load, selection, sources
from nptn_jax._src.data.dataset import Dataset, Part, SourceData
from nptn_jax._src.errors import InputError, check_choice, check_names
from nptn_jax._src.names import DATASETS, DIGIT_TASKS, TABLES
from nptn_jax._src.runs import trained_images
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.trained_images import TrainedImages

PARTS = ("test", "validation", "train", "all")


class Examples(NamedTuple):
    """`left_out` images were dropped, and `trained_on` kept, though the run has trained on them.

    `trained_on` is None if the run has no record of its images.
    """

    part: Part
    names: list[str]
    left_out: int
    trained_on: int | None


def _read(run: Run, source: load.Source | None, data_dir: Any, columns: Any = ()) -> SourceData:
    if source is None and run._spec.config.dataset == "arrays":
        raise InputError(f"{run.workdir} was trained on arrays; pass them again as dataset")
    source = run._spec.config.dataset if source is None else source
    name = str(load.source_name(source))
    own = run.config.only(DataSettings)
    if name != own.dataset:  # Any size will do. A table's columns are probably named as before.
        alike = all(str(each).lower().endswith(TABLES) for each in (name, own.dataset))
        keys = {key: getattr(own, key) for key in ("image_key", "label_key") if alike}
        keys |= {"group_key": "none"} if own.group_key == "none" else {}
        own = DataSettings(dataset=name, image_size=own.image_size or 1, **keys)
    check_names("argument", columns, [key for key in DataSettings.names() if key.endswith("_key")])
    own = dataclasses.replace(own, **{key: value for key, value in dict(columns).items() if value})
    found = load.read(source, own, data_dir)
    return found.prepared(run._spec.preparation)


def _as_own(run: Run, found: SourceData, source: Any) -> Dataset | None:
    """The run's parts, if this is its data as it was."""
    spec, settings = run._spec, run.config.only(DataSettings)
    if isinstance(source, Dataset) and source.checksum == spec.data_checksum:
        return selection.prepared(source, spec.preparation)
    if found.class_names != run.class_names:
        return None
    inherited = (trained_images.read(run.workdir) or TrainedImages()).inherited
    # A Dataset that was loaded before the run began was split without regard to its ancestors.
    for barred in (inherited, selection.NO_IMAGES)[: 1 + bool(inherited.size)]:
        with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
            data = selection.without_trained(selection.select(found, settings, barred), inherited)
            if data.checksum == spec.data_checksum:
                return data
    return None


def _is_at_hand(name: str, data_dir: Any) -> bool:
    """Whether a dataset can be read without a download."""
    if name not in DATASETS:
        return name != "arrays" and os.path.exists(name)
    source = re.sub(r"^task:|_\d+px$", "", name.replace("rotated_mnist_stand_in", "mnist"))
    packaged = name in ("mnist_sample", *DIGIT_TASKS)
    downloaded = files.cache_dir() / "data" / source
    return packaged or bool(sources.given_data_dir(data_dir)) or downloaded.exists()


def trained_on(run: Run, data_dir: Any, own: Dataset | None = None) -> TrainedImages:
    """The run's record of them, or else those of its data, if that is still as it was."""
    if stored := trained_images.read(run.workdir):
        return stored
    if own is None and _is_at_hand(run._spec.config.dataset, data_dir):
        with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
            own = _as_own(run, _read(run, None, data_dir), None)
    if own is None:
        return TrainedImages(complete=False)
    return TrainedImages(own.train.fingerprints, complete=not run.config.init_from)


def check_recorded(run: Run, trained: TrainedImages, name: str) -> None:
    """Refuses data that lies where the run's did, and so surely holds images that it trained on."""
    if not trained.own.size and name == run._spec.config.dataset != "arrays":
        raise InputError(
            f"{name} has changed since {run.workdir} was trained on it, and that run has no record "
            "of its images, so none is known to be held out. Give the new images alone"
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
    """A source, prepared as a stored run prepares images. The default is the run's own."""

    def __init__(
        self, run: Run, source: load.Source | None, data_dir: Any, columns: Any = ()
    ) -> None:
        self._run, self._found = run, _read(run, source, data_dir, columns)
        self._own = _as_own(run, self._found, source)
        if source is None and self._own is None:
            raise InputError(
                f"{self._found.name} is not the data that {run.workdir} was run on any more; name "
                "it as dataset to measure on it anyway"
            )
        self._trained = trained_on(run, data_dir, self._own)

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
        """In the run's class order. Of "test" and "validation", none that it was trained on."""
        check_choice("part", part, PARTS)
        run, name, candidates = self._run, self._found.name, self._candidates(part)
        seen = np.concatenate([each.is_among(self._trained.all) for each in candidates])
        chosen, count = _in_class_order(run, self._found, _joined(candidates)), int(seen.sum())
        known, names = self._trained.complete, [n for each in candidates for n in each.names]
        if part in ("train", "all"):
            return Examples(chosen, names, 0, count if known else None)
        check_recorded(run, self._trained, name)
        if seen.all():
            raise InputError(
                f"{run.workdir} was trained on all {count:,} images to score in {name}, so none is "
                "held out. To score them all the same, set part to all"
            )
        earlier = self._own.left_out.get(part, 0) if self._own else 0
        names = list(itertools.compress(names, ~seen))
        return Examples(chosen.subset(~seen), names, earlier + count, 0 if known else None)

    @property
    def for_training(self) -> Part:
        """Images that are not for testing, where the source has any."""
        parts = self._own.parts() if self._own else self._found.parts
        return parts.get("train") or next(iter(parts.values()))
