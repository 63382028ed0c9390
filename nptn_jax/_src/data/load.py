"""From the value of `--dataset` to a Dataset."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nptn_jax._src.config import DATA_SETTINGS, TFDS_SETTINGS, Config, make_config
from nptn_jax._src.data import (
    arrays,
    cifar10,
    eth80,
    folders,
    listing,
    mnist,
    rotated_mnist,
    selection,
    sources,
)
from nptn_jax._src.data.dataset import Dataset, SourceData
from nptn_jax._src.errors import InputError
from nptn_jax._src.files import PathLike, absolute
from nptn_jax._src.names import DATASETS

Source = PathLike | Mapping[str, Any] | tuple[Any, Any] | Dataset


def _is_own_folder(name: str) -> bool:
    found = listing.visible_files(Path(name)) if os.path.isdir(name) else ()
    return any(map(listing.is_image, found))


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


def read(source: Any, config: Config, data_dir: PathLike | None) -> SourceData:
    """All that a source holds, before any of it is held out."""
    if isinstance(source, Dataset):
        return SourceData(source.name, source.class_names, source.parts())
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
    return folders.load(path) if path.is_dir() else arrays.load_npz(path, config.image_size)


def read_settings(config: Config) -> list[Any]:
    """All that `read` takes from a config."""
    return [getattr(config, name) for name in ("dataset", "split", "image_size", *TFDS_SETTINGS)]


def check_loaded_with(data: Dataset, config: Config) -> None:
    for name, _ in selection.data_settings(config).items() - data._settings.items():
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
    if others := sorted(settings.keys() - set(DATA_SETTINGS)):
        raise InputError(f"{others[0]} is not one of the data settings {', '.join(DATA_SETTINGS)}")
    config = make_config({"dataset": source_name(dataset), **settings})
    if isinstance(dataset, Dataset):
        check_loaded_with(dataset, config)
        return dataset
    found = read(dataset, config, data_dir)
    data = selection.select(found.prepared(found.usual_preparation(config.image_size)), config)
    return data if data.name in DATASETS else selection.without_trained(data)  # as published
