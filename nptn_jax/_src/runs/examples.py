"""The labelled images that a stored run is scored or measured on."""

import contextlib
import dataclasses
import warnings
from typing import Any

import numpy as np

from nptn_jax._src.config import Config
from nptn_jax._src.data import load
from nptn_jax._src.data.dataset import Contents, Dataset, Part
from nptn_jax._src.errors import InputError
from nptn_jax._src.runs.run import Run


def own_data(run: Run, source: load.Source | None, data_dir: Any) -> Dataset:
    """The run's data, read again: from `source`, if it has moved or was given as arrays."""
    if source is None and run.config.dataset == "arrays":
        raise InputError(f"{run.workdir} was trained on arrays; pass them again as dataset")
    data = source
    if not isinstance(data, Dataset):
        data = load.load(source or run.config.dataset, run.config, data_dir)
    if data.checksum != run._spec.data_checksum:
        resized = (
            run.config.init_from or run.config.pretrained or data.image_shape == run.image_shape
        )
        if data.class_names != run.class_names or not resized:
            raise InputError(f"{data.name} has other classes or image sizes than {run.workdir}")
        message = f"{data.name} is not the data that {run.workdir} was run on"
        if source is None:
            raise InputError(f"{message} any more; name it as dataset to measure on it anyway")
        warnings.warn(message, stacklevel=3)
    return data


def _as_own(run: Run, contents: Contents) -> Part | None:
    """The test part, if these are the run's own images: the others would flatter it."""
    same_place = contents.name == run.config.dataset != "arrays"
    if contents.class_names == run.class_names:
        with contextlib.suppress(InputError):
            data = load.select(contents, run.config)
            if data.checksum == run._spec.data_checksum:
                return data.test
            if same_place and "test" not in contents.parts:
                message = f"{data.name} has changed since training; scoring its held-out images"
                warnings.warn(message, stacklevel=3)
                return data.test
    return None


def scored_examples(run: Run, source: load.Source | None, data_dir: Any) -> Part:
    """In the run's image shape and class order. Of other data: its test part, or else all of it."""
    if source is None:
        return load.conformed_part(own_data(run, None, data_dir).test, run.image_shape)
    name = str(load.source_name(source))
    config = Config(dataset=name, image_size=run.config.image_size)
    contents = load.read(source, run.config if name == run.config.dataset else config, data_dir)
    part = _as_own(run, contents)
    if part is None:
        part = next(
            contents.parts[k] for k in ("test", "validation", "train") if k in contents.parts
        )
    numbers = {class_name: number for number, class_name in enumerate(run.class_names)}
    present = [contents.class_names[label] for label in np.unique(part.labels)]
    if unknown := [class_name for class_name in present if class_name not in numbers]:
        raise InputError(
            f"{name} has classes that {run.workdir} does not know: {', '.join(unknown[:10])}. "
            f"It knows {', '.join(run.class_names[:20])}"
        )
    labels = np.array([numbers.get(class_name, -1) for class_name in contents.class_names])
    part = dataclasses.replace(part, labels=labels[part.labels].astype(np.int32))
    return load.conformed_part(part, run.image_shape)
