"""Images and labels given as arrays, or in an .npz file."""

import dataclasses
import math
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nptn_jax._src.config import MAX_IMAGE_SIDE, DataSettings
from nptn_jax._src.data import cells, column_names
from nptn_jax._src.data.dataset import Part, SourceData
from nptn_jax._src.data.originals import ArrayImages
from nptn_jax._src.data.picture import FLOAT32_MAX, MAX_BANDS, within_float32
from nptn_jax._src.errors import InputError

MAX_NPZ_BYTES = 2**36


def _spellings(*parts: str) -> list[tuple[str, str]]:
    patterns = (("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("{}_x", "{}_y"))
    return [(x.format(part), y.format(part)) for part in parts for x, y in patterns]


_KEYS = {
    "train": [*_spellings("train"), ("images", "labels"), ("x", "y")],
    "validation": _spellings("val", "valid", "validation"),
    "test": _spellings("test"),
}


def _as_array(key: str, value: Any) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"{key} must be one array, whose items have one shape: {error}") from error


def _holds_8_bits(array: np.ndarray, white: int) -> bool:
    """Whether all values are whole 255ths of `white`, to their type's precision."""
    if array.dtype == np.uint8 or array.dtype == bool:
        return white == (1 if array.dtype == bool else 255)
    slack = 0.07 if array.dtype == np.float16 else 1e-3
    for chunk in np.array_split(array, max(1, array.size // 2**20)):
        levels = chunk * np.float64(255 / white)
        if (abs(levels - np.rint(levels).clip(0, 255)) > slack).any():
            return False
    return True


def _originals(arrays: dict[str, np.ndarray]) -> dict[str, ArrayImages]:
    """As uint8 where that loses nothing."""
    tops, usual_tops = {}, {}
    for key, array in arrays.items():
        if array.dtype.kind not in "buif" or not array.size:
            raise InputError(f"{key} must hold numbers, and has {array.dtype} {array.shape}")
        tops[key] = max(abs(float(array.min())), abs(float(array.max())))
        if not np.isfinite(tops[key]):
            raise InputError(f"{key} must hold finite numbers, and has {tops[key]}")
        sample = array[:: max(1, len(array) // 256)].astype(float)
        usual_tops[key] = float(np.median(abs(sample).reshape(len(sample), -1).max(axis=1)))
    fractions = [key for key, a in arrays.items() if a.dtype.kind in "bf" and 0 < tops[key] < 1.01]
    in_bytes = [key for key, array in arrays.items() if array.dtype == np.uint8]
    highest = max(usual_tops.values())  # A few stray pixels make no other scale.
    if (fractions and highest > 16) or (in_bytes and highest > 1024):
        raise InputError(f"the parts' pixels are on different scales: they reach {tops}")
    arrays = {k: within_float32(a) if tops[k] > FLOAT32_MAX else a for k, a in arrays.items()}
    arrays = {key: a[..., None] if a.ndim == 3 else a for key, a in arrays.items()}
    for white in (1, 255, 65535)[not fractions :]:
        faint = 0 < max(tops.values()) * 255 / white < 0.5
        if not faint and all(_holds_8_bits(array, white) for array in arrays.values()):
            return {key: ArrayImages(_as_bytes(a, white), white) for key, a in arrays.items()}
    return {
        key: ArrayImages(a.astype(np.float32) if key in in_bytes else a)
        for key, a in arrays.items()
    }


def _as_bytes(array: np.ndarray, white: int) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    return np.rint(array * np.float32(255 / white)).astype(np.uint8)


def _check_shape(key: str, shape: tuple[int, ...], image_size: int | None) -> None:
    channels = shape[3] if len(shape) == 4 else 1
    if len(shape) not in (3, 4) or channels > MAX_BANDS or shape[1] in (1, 3):
        raise InputError(
            f"{key} must have shape (N, H, W) or (N, H, W, C), with channels last and at most "
            f"{MAX_BANDS}; got {shape}"
        )
    if not image_size and max(shape[1:3]) > MAX_IMAGE_SIDE:
        raise InputError(f"{key} is over {MAX_IMAGE_SIDE} pixels a side; set image_size")


def _as_labels(key: str, labels: np.ndarray, count: int) -> np.ndarray:
    """One whole number or string an image. Takes a column, and one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise InputError(
            f"{key} must hold one label for each of {count} images, got {labels.shape}"
        )
    if labels.dtype.kind in "SUO":
        texts = _as_text(labels)
        names = set(texts.tolist())
        for reason in filter(
            None, (cells.why_not_one_label(name, names) for name in sorted(names))
        ):
            raise InputError(f"a label of {key} {reason}. Give each image one class")
        return texts
    if (
        labels.dtype.kind not in "buif"
        or not (np.isfinite(labels) & (labels == np.trunc(labels))).all()
    ):
        raise InputError(f"{key} must hold whole numbers or strings")
    return labels.astype(np.int64)


def _as_text(values: np.ndarray) -> np.ndarray:
    return (
        np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values.astype(str)
    )


def _classes(labels: list[np.ndarray], names: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """The sorted label values, and their names."""
    if len({part.dtype.kind for part in labels}) > 1:
        raise InputError("the labels of one part are numbers, and of another strings")
    values = np.unique(np.concatenate(labels))
    if names is None or values.dtype.kind != "i":
        return values, tuple(map(str, values))
    names = tuple(map(str, _as_text(np.ravel(names))))
    if values[0] < 0 or values[-1] >= len(names):
        raise InputError(
            f"labels from {values[0]} to {values[-1]} do not index {len(names)} class_names"
        )
    return np.arange(len(names)), names


def _key_beside(labels_key: str, word: str) -> str:
    """The key that is named like the labels', such as groups_train beside y_train."""
    return re.sub("labels|(?<![a-z])y(?![a-z])", lambda _: word, labels_key)


def _texts(key: str, arrays: Mapping[str, Any], count: int) -> np.ndarray:
    values = np.squeeze(_as_array(key, arrays[key]))
    if values.shape != (count,):
        raise InputError(f"{key} must hold one name for each of {count} images")
    return _as_text(values)


def _column_keys(arrays: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, list[str]]:
    """Arrays with a value for each image, as {"patient": ["patient_train", "patient_test"]}.

    `counts` are the parts' sizes, by the key of their labels. With one part, any name will do.
    """
    before, _, after = _key_beside(next(iter(counts)), "\0").partition("\0")
    columns = {}
    for key in (key for key in arrays if key not in counts):
        if match := re.fullmatch(f"{before}(.+){after}", key):
            columns[match[1]] = [_key_beside(y, match[1]) for y in counts]
        elif len(counts) == 1:
            columns[key] = [key]
    return {
        word: keys
        for word, keys in columns.items()
        if word not in ("filenames", "class_names")
        and all(
            np.shape(arrays.get(key, ())) in ((count,), (count, 1))
            for key, count in zip(keys, counts.values(), strict=True)
        )
    }


def from_arrays(
    arrays: Mapping[str, Any], settings: DataSettings, name: str = "arrays"
) -> SourceData:
    image_size = settings.image_size
    arrays = {key.lower(): value for key, value in arrays.items()}
    keys = {}
    for part, spellings in _KEYS.items():
        if pair := next((pair for pair in spellings if arrays.keys() & pair), None):
            if missing := set(pair) - arrays.keys():
                raise InputError(
                    f"{' and '.join(pair)} go together, and {missing.pop()} is missing"
                )
            keys[part] = pair
    if "train" not in keys:
        raise InputError(
            f"expected the keys x_train and y_train, or images and labels; got {list(arrays)}"
        )
    raw = {x: _as_array(x, arrays[x]) for x, _ in keys.values()}
    for key, array in raw.items():
        _check_shape(key, array.shape, image_size)
    shapes = {key: (*array.shape[1:], 1)[2 * bool(image_size) : 3] for key, array in raw.items()}
    if len(set(shapes.values())) > 1:
        found = ", ".join(f"{key} has {array.shape}" for key, array in raw.items())
        raise InputError(f"the parts' images must have one shape: {found}")
    pixels = _originals(raw)
    labels = {y: _as_labels(y, _as_array(y, arrays[y]), len(raw[x])) for x, y in keys.values()}
    values, class_names = _classes(list(labels.values()), arrays.get("class_names"))
    parts, read = {}, {"class_names"}.union(*keys.values())
    counts = {y: len(raw[x]) for x, y in keys.values()}
    column_keys = _column_keys(arrays, counts)
    for number, (part, (x, y)) in enumerate(keys.items()):
        names_key, columns = (
            _key_beside(y, "filenames"),
            {w: each[number] for w, each in column_keys.items()},
        )
        names = _texts(names_key, arrays, counts[y]) if names_key in arrays else None
        originals = dataclasses.replace(pixels[x], names=names)
        parts[part] = Part.of(originals, np.searchsorted(values, labels[y])).with_columns(
            {word: _texts(key, arrays, counts[y]) for word, key in columns.items()}
        )
        read |= {names_key, *columns.values()}
    unread = sorted(arrays.keys() - read)
    for key in filter(column_names.names_groups, unread if settings.group_key != "none" else ()):
        expected = " and ".join(_key_beside(y, "groups") for y in counts)
        raise InputError(
            f"{key} seems to name groups, and is not a name for each image of every part, as in "
            f"{expected}. Complete it, or set group_key to none"
        )
    if unread:
        message = f"{name}: {', '.join(unread)} not read; a test part is x_test and y_test"
        warnings.warn(message, stacklevel=2)
    return SourceData(name, class_names, parts, {"not read": ", ".join(unread)} if unread else {})


def _declared_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Of an .npz's arrays, from their headers alone."""
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        if (size := sum(item.file_size for item in archive.infolist())) > MAX_NPZ_BYTES:
            raise ValueError(f"it unpacks to {size:,} bytes, over the limit of {MAX_NPZ_BYTES:,}")
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as file:
                old = np.lib.format.read_magic(file) == (1, 0)
                header = getattr(np.lib.format, f"read_array_header_{1 if old else 2}_0")(file)
            if header[2].hasobject:
                raise ValueError(f"{name} holds Python objects; save it after .astype(str)")
            if math.prod(header[0]) * header[2].itemsize > size:
                raise ValueError(f"{name} declares more values than it holds")
            shapes[name.removesuffix(".npy").lower()] = header[0]
    return shapes


def load_npz(path: Path, settings: DataSettings) -> SourceData:
    try:
        shapes = _declared_shapes(path)
        for spellings in _KEYS.values():
            if key := next((x for x, _ in spellings if x in shapes), None):
                _check_shape(key, shapes[key], settings.image_size)
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except MemoryError as error:
        raise InputError(f"{path} is too large to be read into memory: {error}") from error
    except Exception as error:  # zipfile and NumPy raise many types for damaged files.
        raise InputError(f"{path} is not a readable .npz file: {error}") from error
    try:
        return from_arrays(arrays, settings, str(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
