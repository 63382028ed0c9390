"""From the value of `--dataset` to a Dataset."""

import os
from collections.abc import Mapping
from typing import Any

from nptn_jax._src.config import DataSettings
from nptn_jax._src.data import (
    arrays,
    cifar10,
    eth80,
    folders,
    groups,
    mnist,
    reduced,
    rotated_mnist,
    selection,
    sources,
    table,
    tasks,
)
from nptn_jax._src.data.dataset import Dataset, SourceData
from nptn_jax._src.errors import InputError, check_names
from nptn_jax._src.files import PathLike, absolute
from nptn_jax._src.names import DATASETS, TABLES

Source = PathLike | Mapping[str, Any] | tuple[Any, Any] | Dataset


def source_name(source: Source) -> Any:
    """What a run records as its dataset."""
    if isinstance(source, Dataset):
        return source.name
    if isinstance(source, os.PathLike):  # A path is never the name of a built-in set.
        return absolute(source)
    return "arrays" if isinstance(source, Mapping | tuple) else source


def _builtin(name: str, settings: DataSettings, data_dir: PathLike | None) -> Dataset:
    if name == "mnist_sample":
        return mnist.load(mnist.SAMPLE_DIR, name)
    root = sources.given_data_dir(data_dir)
    if name.startswith("task:"):
        return tasks.load(root, name)
    if name == "eth80":
        return eth80.load(root, settings.split or "image")
    readers: dict[str, Any] = {
        "mnist": mnist.load,
        "cifar10": cifar10.load,
        "rotated_mnist": rotated_mnist.load,
        "rotated_mnist_stand_in": rotated_mnist.load_stand_in,
        "eurosat_32px": reduced.load_eurosat,
        "histology_50px": reduced.load_histology,
    }
    return readers[name](root)


def read_source(source: Any, settings: DataSettings, data_dir: PathLike | None) -> SourceData:
    """All that a source holds, before its columns are made into groups."""
    if isinstance(source, Dataset):
        parts = source.parts()
        if source.train.groups is None:  # That was decided when it was loaded.
            parts = {name: part.with_columns({}) for name, part in parts.items()}
        return SourceData(source.name, source.class_names, parts, source.notes)
    if isinstance(source, tuple):
        if len(source) != 2:
            raise InputError(
                f"a dataset given as a tuple is (images, labels), got {len(source)} items"
            )
        source = {"images": source[0], "labels": source[1]}
    if isinstance(source, Mapping):
        return arrays.from_arrays(source, settings)
    name = os.fspath(source_name(source))
    if name in DATASETS:
        return read_source(_builtin(name, settings, data_dir), settings, data_dir)
    if name.startswith("tfds:"):
        from nptn_jax._src.data import tfds

        return tfds.load(name, settings, sources.given_data_dir(data_dir))
    path = absolute(name)
    if not path.exists():
        raise InputError(
            f"dataset must be one of {', '.join(DATASETS)}, tfds:NAME, or the path of a table, an "
            f".npz file or a folder; there is no {name!r}"
        )
    if path.is_dir():
        return folders.load(path)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f'{path} is a workbook; save its sheet as "CSV UTF-8"')
    return (table.load if path.suffix.lower() in TABLES else arrays.load_npz)(path, settings)


def read(source: Any, settings: DataSettings, data_dir: PathLike | None) -> SourceData:
    """All that a source holds, before any of it is held out."""
    return groups.assign(read_source(source, settings, data_dir), settings.group_key)


def check_loaded_with(data: Dataset, settings: DataSettings) -> None:
    for name, _ in selection.data_settings(settings).items() - data._settings.items():
        raise InputError(f"the Dataset is already loaded; give {name} to load_dataset instead")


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
    check_names("data setting", settings, DataSettings.names())
    chosen = DataSettings(dataset=source_name(dataset), **settings)
    if isinstance(dataset, Dataset):
        check_loaded_with(dataset, chosen)
        return dataset
    found = read(dataset, chosen, data_dir)
    preparation = found.usual_preparation(chosen.image_size, chosen.crop)
    data = selection.select(found.prepared(preparation), chosen)
    return data if data.name in DATASETS else selection.without_trained(data)  # as published
