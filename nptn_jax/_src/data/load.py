"""From the value of `--dataset` to a Dataset."""

import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nptn_jax._src.config import DATA_SETTINGS, TFDS_SETTINGS, Config, make_config
from nptn_jax._src.data import (
    arrays,
    cifar10,
    eth80,
    folders,
    images,
    mnist,
    rotated_mnist,
    sources,
)
from nptn_jax._src.data.dataset import (
    Contents,
    Dataset,
    Part,
    fixed_order,
    from_parts,
    hold_out,
    stratified,
)
from nptn_jax._src.errors import InputError
from nptn_jax._src.files import PathLike, absolute
from nptn_jax._src.names import DATASETS

Source = PathLike | Mapping[str, Any] | tuple[Any, Any] | Dataset


def _is_own_folder(name: str) -> bool:
    found = images.visible_files(Path(name)) if os.path.isdir(name) else ()
    return any(map(images.is_image, found))


def source_name(source: Source) -> Any:
    """What a config records as its dataset."""
    if isinstance(source, Dataset):
        return source.name
    if isinstance(source, os.PathLike):  # A path is never the name of a built-in set.
        return absolute(source)
    # These names came later than users' folders of the same name, which must keep their meaning.
    if isinstance(source, str) and source.startswith("rotated_mnist") and _is_own_folder(source):
        return absolute(source)
    return "arrays" if isinstance(source, Mapping | tuple) else source


def _builtin(name: str, config: Config, data_dir: PathLike | None) -> Dataset:
    if name == "mnist_sample":
        return mnist.load(mnist.SAMPLE_DIR, name)
    root = sources.given_data_dir(data_dir)
    if name == "eth80":
        return eth80.load(root, config.split or "image")
    readers: dict[str, Any] = {
        "mnist": mnist.load,
        "cifar10": cifar10.load,
        "rotated_mnist": rotated_mnist.load,
        "rotated_mnist_stand_in": rotated_mnist.load_stand_in,
    }
    return readers[name](root)


def read(source: Any, config: Config, data_dir: PathLike | None) -> Contents:
    """All that a source holds, before any of it is held out."""
    if isinstance(source, Dataset):
        return Contents(source.name, source.class_names, source.parts())
    if isinstance(source, tuple):
        if len(source) != 2:
            raise InputError(
                f"a dataset given as a tuple is (images, labels), got {len(source)} items"
            )
        source = {"images": source[0], "labels": source[1]}
    if isinstance(source, Mapping):
        return arrays.from_arrays(source, config.image_size)
    name = os.fspath(source_name(source))
    if name in DATASETS:
        return read(_builtin(name, config, data_dir), config, data_dir)
    if name.startswith("tfds:"):
        from nptn_jax._src.data import tfds

        return tfds.load(
            dataclasses.replace(config, dataset=name), sources.given_data_dir(data_dir)
        )
    path = absolute(name)
    if not path.exists():
        raise InputError(
            f"dataset must be one of {', '.join(DATASETS)}, tfds:NAME, or the path of an .npz file "
            f"or a folder; there is no {name!r}"
        )
    return (folders.load if path.is_dir() else arrays.load_npz)(path, config.image_size)


def _at_most(part: Part, count: int) -> Part:
    return part.subset(fixed_order(len(part))[:count]) if len(part) > count else part


def conformed_part(part: Part, shape: Sequence[int]) -> Part:
    if part.image_shape == tuple(shape):
        return part
    pixels = np.empty((len(part), *shape), np.uint8)
    for i in range(len(part)):
        pixels[i] = images.conform_array(part.take(slice(i, i + 1))[0], shape)
    return Part.of(pixels, part.labels, part._lots)


def conformed(data: Dataset, shape: Sequence[int]) -> Dataset:
    """With every image stretched and recoloured to `shape` = (H, W, C)."""
    if data.image_shape == tuple(shape):
        return data
    parts: dict[str, Any] = {k: conformed_part(part, shape) for k, part in data.parts().items()}
    return dataclasses.replace(data, **parts)


def read_settings(config: Config) -> list[Any]:
    """All that `read` takes from a config."""
    return [getattr(config, name) for name in ("dataset", "split", "image_size", *TFDS_SETTINGS)]


def data_settings(config: Config) -> dict[str, Any]:
    return {name: value for name in DATA_SETTINGS if (value := getattr(config, name))}


def load(source: Source, config: Config, data_dir: PathLike | None) -> Dataset:
    if isinstance(source, Dataset):
        for name, _ in data_settings(config).items() - source._settings.items():
            raise InputError(f"the Dataset is already loaded; give {name} to load_dataset instead")
        return source
    return select(read(source, config, data_dir), config)


def _check_classes(name: str, class_names: tuple[str, ...], parts: dict[str, Part]) -> None:
    train = parts["train"]
    for key, part in parts.items():
        if len(part) and len(train) and not np.isin(part.labels, train.labels).any():
            found = ", ".join(class_names[label] for label in np.unique(part.labels)[:5])
            raise InputError(
                f"no class of the {key} part of {name} has training images; it has {found}. "
                "Sort its images into the training classes, or take it away"
            )


def select(contents: Contents, config: Config) -> Dataset:
    """The images that a run of `config` sees."""
    data = dataclasses.replace(from_parts(*contents), _settings=data_settings(config))
    if contents.name not in DATASETS:
        _check_classes(*contents)
    if config.validation_fraction:
        if data.validation is not None:
            raise InputError(
                f"validation_fraction does not apply: {data.name} has a validation part"
            )
        train, validation = hold_out(data.train, config.validation_fraction)
        data = dataclasses.replace(data, train=train, validation=validation)
    if config.train_examples:
        data = dataclasses.replace(data, train=stratified(data.train, config.train_examples))
    if limit := config.max_examples:
        parts: dict[str, Any] = {name: _at_most(part, limit) for name, part in data.parts().items()}
        data = dataclasses.replace(data, **parts)
    present = np.concatenate([part.labels for part in contents.parts.values()])
    if untrained := [data.class_names[label] for label in np.setdiff1d(present, data.train.labels)]:
        advice = "; train_examples keeps every class, unlike max_examples" * bool(limit)
        listed = ", ".join(untrained[:10])
        message = f"{data.name} has no training images of the classes {listed}{advice}"
        warnings.warn(message, stacklevel=2)
    if side := config.image_size:  # The built-in sets are read at their own size.
        data = conformed(data, (side, side, data.image_shape[-1]))
    return data


def load_dataset(dataset: Source, *, data_dir: PathLike | None = None, **settings: Any) -> Dataset:
    """Reads a dataset as `train` does.

    Args:
        dataset: A value of `--dataset`, a pair (images, labels), or a mapping with an .npz's keys.
        data_dir: Where the built-in and TFDS datasets are. The default is $NPTN_DATA_DIR, or else
            a download into the cache.
        **settings: The fields of `Config` that concern data, such as `split` or `image_size`.

    Example:
        >>> load_dataset("mnist_sample")
        Dataset(mnist_sample: 6,000 train, 2,000 test, (28, 28, 1), 10 classes)
    """
    if others := sorted(settings.keys() - set(DATA_SETTINGS)):
        raise InputError(f"{others[0]} is not one of the data settings {', '.join(DATA_SETTINGS)}")
    return load(dataset, make_config({"dataset": source_name(dataset), **settings}), data_dir)
