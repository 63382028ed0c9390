"""Images and labels given as arrays, or in an .npz file."""

import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nptn_jax._src.config import MAX_IMAGE_SIDE
from nptn_jax._src.data import images as image_files
from nptn_jax._src.data.dataset import Contents, Part
from nptn_jax._src.errors import InputError

MAX_NPZ_BYTES = 2**36
MAX_IMAGE_CHANNELS = 16
_OVERSHOOT = 0.01  # beyond 0 and 1, as resizing leaves it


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


def _white_level(key: str, array: np.ndarray) -> int:
    """The value that stands for white."""
    if array.dtype.kind not in "buif" or not array.size:
        raise InputError(f"{key} must hold numbers, and has {array.dtype} of shape {array.shape}")
    low, high = array.min(), array.max()
    if array.dtype.kind in "bf" and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return 1
    white = 65535 if array.dtype == np.uint16 and high > 255 else 255
    if not 0 <= low <= high <= white or (array.dtype.kind == "f" and high < 16):
        raise InputError(
            f"{key} must run from 0 to 255, from 0 to 1 as floats, or be uint16; "
            f"got {low} to {high}"
        )
    return white


def _check_shape(key: str, shape: tuple[int, ...], image_size: int | None) -> None:
    channels = shape[3] if len(shape) == 4 else 1
    if len(shape) not in (3, 4) or channels > MAX_IMAGE_CHANNELS or shape[1] in (1, 3):
        raise InputError(
            f"{key} must have shape (N, H, W) or (N, H, W, C), with channels last and at most "
            f"{MAX_IMAGE_CHANNELS}; got {shape}"
        )
    if not image_size and max(shape[1:3]) > MAX_IMAGE_SIDE:
        raise InputError(f"{key} is over {MAX_IMAGE_SIDE} pixels a side; set image_size")


def _as_images(key: str, array: np.ndarray, white: int, image_size: int | None) -> np.ndarray:
    _check_shape(key, array.shape, image_size)
    pixels = array[..., None] if array.ndim == 3 else array
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
    if image_size:
        shape = (image_size, image_size, pixels.shape[-1])
        return np.stack([image_files.conform_array(image, shape) for image in pixels])
    return pixels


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
        return _as_text(labels)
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


def from_arrays(
    arrays: Mapping[str, Any], image_size: int | None, name: str = "arrays"
) -> Contents:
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
    if unread := arrays.keys() - {"class_names"}.union(*keys.values()):
        message = f"{name}: {', '.join(sorted(unread))} not read; a test part is x_test and y_test"
        warnings.warn(message, stacklevel=2)
    raw = {x: _as_array(x, arrays[x]) for x, _ in keys.values()}
    whites = {x: _white_level(x, array) for x, array in raw.items()}
    if len(set(whites.values())) > 1:
        raise InputError(f"the parts' pixels are on different scales: white seems to be {whites}")
    pixels = {x: _as_images(x, array, whites[x], image_size) for x, array in raw.items()}
    labels = {y: _as_labels(y, _as_array(y, arrays[y]), len(pixels[x])) for x, y in keys.values()}
    values, class_names = _classes(list(labels.values()), arrays.get("class_names"))
    parts = {
        p: Part.of(pixels[x], np.searchsorted(values, labels[y])) for p, (x, y) in keys.items()
    }
    return Contents(name, class_names, parts)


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
            shapes[name.removesuffix(".npy").lower()] = header[0]
    return shapes


def load_npz(path: Path, image_size: int | None) -> Contents:
    try:
        shapes = _declared_shapes(path)
        for spellings in _KEYS.values():
            if key := next((x for x, _ in spellings if x in shapes), None):
                _check_shape(key, shapes[key], image_size)
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # zipfile and NumPy raise many types for damaged files.
        raise InputError(f"{path} is not a readable .npz file: {error}") from error
    try:
        return from_arrays(arrays, image_size, str(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
