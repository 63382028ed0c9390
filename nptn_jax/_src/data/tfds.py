"""Any image-classification set of tensorflow-datasets."""

import contextlib
import dataclasses
import difflib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from nptn_jax._src.config import MAX_IMAGE_SIDE, DataSettings
from nptn_jax._src.data import decoded, tfds_eth80  # noqa: F401 (registers the builder)
from nptn_jax._src.data.dataset import Part, SourceData
from nptn_jax._src.data.originals import DecodedImages
from nptn_jax._src.data.preparation import Preparation
from nptn_jax._src.errors import InputError, check_choice


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # TFDS and its builders raise many types.
        advice = ""
        if isinstance(error, ImportError) and "array_record" in f"{error.name} {error}":
            advice = "\nTFDS needs the package array_record for this: pip install array_record"
        elif isinstance(error, ImportError) and not importlib.util.find_spec("tensorflow"):
            advice = (
                "\nPreparing a stock set, or reading TFRecord files, needs TensorFlow. In the "
                'project\'s folder, run: pip install ".[tensorflow]"'
            )
        raise InputError(f"could not read {name}: {str(error)[:1000]}{advice}") from error


def _prepared_builder(name: str, data_dir: Path | None) -> Any:
    base, options = tfds.core.naming.parse_builder_name_kwargs(name)
    if not base.namespace:
        with contextlib.suppress(tfds.core.registered.DatasetNotFoundError):
            return tfds.core.read_only_builder.builder_from_files(name, data_dir=data_dir)
        # TFDS would answer an unknown name by listing a cloud bucket.
        try:
            tfds.core.registered.imported_builder_cls(base.name)
        except tfds.core.registered.DatasetNotFoundError:
            known = tfds.core.registered.list_imported_builders()
            close = difflib.get_close_matches(base.name, known, cutoff=0)
            raise InputError(
                f"TFDS has no dataset {base.name!r}, and none is prepared in "
                f"{data_dir or 'its data folder'}; valid names include {', '.join(close)}"
            ) from None
    builder = tfds.builder(str(base), data_dir=data_dir, file_format="array_record", **options)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return builder


def _key(info: Any, setting: str, given: str | None, kind: type, position: int) -> str:
    """The given feature, or else the set's own supervised key, or else its only one of `kind`."""
    keys = sorted(key for key, feature in info.features.items() if isinstance(feature, kind))
    if not keys:
        raise InputError(f"tfds:{info.name} has no {kind.__name__} feature")
    usual = info.supervised_keys[position] if info.supervised_keys else None
    key = given or (usual if usual in keys else keys[0] if len(keys) == 1 else None)
    check_choice(setting, key, keys)
    return str(key)


def _splits(info: Any, settings: DataSettings) -> dict[str, str]:
    splits = {"train": settings.train_split or "train"}
    usual = next((name for name in ("test", "validation") if name in info.splits), None)
    if test := settings.test_split or usual:
        splits["test"] = test
    for part, split in splits.items():
        try:
            info.splits[split]
        except (KeyError, ValueError, AssertionError) as error:
            raise InputError(
                f"{part}_split must be one of {', '.join(sorted(info.splits))}, or a slice of one "
                f"such as train[:80%]; got {split!r}"
            ) from error
    if splits["train"] == splits.get("test"):
        raise InputError(f"train_split and test_split are both {test!r}")
    is_unused = not any("validation" in split or split == "all" for split in splits.values())
    if "validation" in info.splits and is_unused:
        splits["validation"] = "validation"
    return splits


def _values(builder: Any, split: str, key: str) -> Iterator[Any]:
    """Images stay encoded, but for those of floats, which TFDS packs into PNGs in its own way."""
    decoders = {
        name: tfds.decode.SkipDecoding()
        for name, feature in builder.info.features.items()
        if isinstance(feature, tfds.features.Image)
        and (name != key or feature.np_dtype != np.float32)
    }
    if builder.info.file_format in tfds.core.FileFormat.with_random_access():
        source = builder.as_data_source(split, decoders=decoders)
        return (source[i][key] for i in range(len(source)))
    return (row[key] for row in builder.as_dataset(split, decoders=decoders).as_numpy_iterator())


class _SplitImages(DecodedImages):
    def __init__(self, builder: Any, split: str, key: str, version: Any, count: int) -> None:
        super().__init__((builder.data_dir, split, key), version, count)
        self._builder, self._split, self._key = builder, split, key

    def name_of(self, row: int) -> object:
        return f"{self._split} image {row}"

    def files(self) -> Iterator[Any]:
        with _explained(f"tfds:{self._builder.name}"):
            yield from _values(self._builder, self._split, self._key)

    def usual_preparation(self, image_size: int | None) -> Preparation:
        """A set of one size keeps it."""
        usual = super().usual_preparation(image_size)
        shape = tuple(self._builder.info.features[self._key].shape)[:2]
        if image_size or None in shape:
            return usual
        if max(shape) > MAX_IMAGE_SIDE:
            raise InputError(f"the images are over {MAX_IMAGE_SIDE} pixels; set image_size")
        return dataclasses.replace(usual, shape=(*shape, usual.shape[2]))


def _part(builder: Any, split: str, image_key: str, label_key: str) -> Part:
    count = builder.info.splits[split].num_examples
    if not count:
        raise InputError(f"the split {split} of tfds:{builder.name} is empty")
    stamps = ((p.name, p.stat()) for p in sorted(builder.data_path.iterdir()))
    version = decoded.digest(stamps)
    labels = decoded.cached(
        version,
        count,
        (builder.data_dir, split, label_key),
        lambda: map(np.int32, _values(builder, split, label_key)),
    )
    if labels.min() < 0:
        raise InputError(
            f"the split {split} of tfds:{builder.name} has no labels; name another with "
            "train_split or test_split"
        )
    return Part.of(_SplitImages(builder, split, image_key, [version], count), labels)


def load(name: str, settings: DataSettings, data_dir: Path | None) -> SourceData:
    with _explained(name):
        builder = _prepared_builder(name.removeprefix("tfds:"), data_dir)
        info = builder.info
        image_key = _key(info, "image_key", settings.image_key, tfds.features.Image, 0)
        label_key = _key(info, "label_key", settings.label_key, tfds.features.ClassLabel, 1)
        splits = _splits(info, settings)
        parts = {part: _part(builder, name, image_key, label_key) for part, name in splits.items()}
        return SourceData(name, tuple(info.features[label_key].names), parts)
