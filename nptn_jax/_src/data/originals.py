"""Images as their source holds them, so that each preparation starts from the original."""

import abc
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil

from nptn_jax._src.data import decoded, images, survey
from nptn_jax._src.data.picture import TRUE_AXES, Picture
from nptn_jax._src.data.preparation import Preparation
from nptn_jax._src.errors import InputError, prefixed


def fingerprint(pixels: np.ndarray) -> np.uint64:
    """64 bits of the SHA-256 of an image's shape and values."""
    values = np.ascontiguousarray(pixels, np.uint8 if pixels.dtype == np.uint8 else np.float32)
    digest = hashlib.sha256(b"%d %d %d" % values.shape)
    digest.update(values.data)
    return np.uint64(int.from_bytes(digest.digest()[:8]))


def _check_scale(preparation: Preparation, array: np.ndarray, rows: np.ndarray) -> None:
    """By a sample. Resizing narrows the values, so deep images are checked once prepared."""
    preparation.check_scale(array[rows[:: max(1, len(rows) // 64)]])


class Originals(abc.ABC):
    def name_of(self, row: int) -> object:
        return f"image {row}"

    @abc.abstractmethod
    def usual_preparation(self, image_size: int | None) -> Preparation: ...

    @abc.abstractmethod
    def sizes(self) -> np.ndarray:
        """(N, 2): the height and width of all originals."""

    @abc.abstractmethod
    def prepared(self, rows: np.ndarray, preparation: Preparation) -> tuple[np.ndarray, np.ndarray]:
        """An array of prepared images, and where these rows are in it."""

    @abc.abstractmethod
    def fingerprints(self, preparation: Preparation) -> np.ndarray:
        """Of all originals. Files are decoded once for this and for the preparation."""


@dataclasses.dataclass(frozen=True, eq=False)
class ArrayImages(Originals):
    """`array` is (N, H, W, C). If it is uint8, `white` is what its 255 was as it was given."""

    array: np.ndarray
    white: int = 255
    names: np.ndarray | None = None

    def name_of(self, row: int) -> object:
        return super().name_of(row) if self.names is None else self.names[row]

    def usual_preparation(self, image_size: int | None) -> Preparation:
        *size, channels = self.array.shape[1:]
        deep = self.array.dtype != np.uint8
        shape = (*(image_size or side for side in size), channels)
        return Preparation(shape, value_range=() if deep else None)

    def sizes(self) -> np.ndarray:
        return np.broadcast_to(self.array.shape[1:3], (len(self.array), 2))

    def _values(self, rows: np.ndarray, preparation: Preparation) -> tuple[np.ndarray, np.ndarray]:
        """As `prepared`, in the preparation's units and at their own size."""
        array, in_order = self.array, np.arange(len(rows))
        if preparation.is_deep and self.white != 255:
            return array[rows] * np.float32(self.white / 255), in_order
        if preparation.is_deep or array.dtype == np.uint8:
            return array, rows
        high = array.max()
        white = 65535 if array.dtype == np.uint16 else 1 if high < 16 else 255
        return preparation.as_8_bits(array[rows], white), in_order

    def prepared(self, rows: np.ndarray, preparation: Preparation) -> tuple[np.ndarray, np.ndarray]:
        with prefixed("the array of images does not fit"):
            array, rows = self._values(rows, preparation)
        if array.dtype == np.uint8:
            _check_scale(preparation, array, rows)
        if (array.dtype != np.uint8, array.shape[1:]) != (preparation.is_deep, preparation.shape):
            store = _allocate((len(rows), *preparation.shape), preparation.dtype)
            with prefixed("an image does not fit"):
                for i, row in enumerate(rows):
                    store[i] = preparation.prepare(Picture(array[row], array.shape[-1] == 4))
            array, rows = store, np.arange(len(rows))
        _check_scale(preparation, array, rows)
        return array, rows

    @functools.cached_property
    def _fingerprints(self) -> np.ndarray:
        return np.fromiter(map(fingerprint, self.array), np.uint64)

    def fingerprints(self, preparation: Preparation) -> np.ndarray:
        return self._fingerprints


def _allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    with contextlib.suppress(MemoryError):
        if size < psutil.virtual_memory().total:
            return np.empty(shape, dtype)
    raise InputError(
        f"{shape[0]:,} images of {shape[1]}x{shape[2]} pixels take {size / 1e9:.1f} GB, which does "
        "not fit in memory. Lower image_size or max_examples"
    )


class DecodedImages(Originals):
    """Images that are decoded one by one, into a cache on disk."""

    def __init__(self, source: Sequence[object], version: Iterable[object], count: int) -> None:
        self._cached = functools.partial(decoded.cached, decoded.digest(version), count)
        self._source = source
        self._opened: dict[Preparation, tuple[np.ndarray, np.ndarray]] = {}

    @abc.abstractmethod
    def files(self) -> Iterator[images.File | np.ndarray]:
        """Each image's file, or its values (H, W, C) if it is stored as those."""

    def _picture(self, row: int, file: images.File | np.ndarray, reading: str) -> Picture:
        with images.naming(self.name_of(row)):
            return Picture(file) if isinstance(file, np.ndarray) else images.decode(file, reading)

    def _pictures(self, reading: str) -> Iterator[Picture]:
        return (self._picture(row, file, reading) for row, file in enumerate(self.files()))

    def _note(self, row: int, file: images.File | np.ndarray) -> np.ndarray:
        with images.naming(self.name_of(row)):
            shape = None if isinstance(file, np.ndarray) else images.plain_shape(file)
        if shape:
            return survey.note_of_shape(shape)
        return survey.note_of(self._picture(row, file, TRUE_AXES))

    @functools.cached_property
    def _notes(self) -> np.ndarray:
        source = (*self._source, "notes", survey.NOTE)
        return self._cached(source, lambda: itertools.starmap(self._note, enumerate(self.files())))

    def usual_preparation(self, image_size: int | None) -> Preparation:
        return survey.usual_preparation(self._notes, image_size, self.name_of)

    def sizes(self) -> np.ndarray:
        return self._notes["size"]

    def each(self, preparation: Preparation) -> Iterator[tuple[Picture, np.ndarray]]:
        """Each original, and the image that it becomes."""
        for row, picture in enumerate(self._pictures(preparation.reading)):
            with prefixed(f"{self.name_of(row)} does not fit"):
                if picture.pixels.dtype == np.uint8:
                    preparation.check_scale(picture.pixels)
                image = preparation.prepare(picture)
            yield picture, image

    def checked(self, preparation: Preparation) -> Iterator[np.ndarray]:
        """The prepared images, with no cache. One that is on another scale is refused by name."""
        for row, (_, image) in enumerate(self.each(preparation)):
            with prefixed(f"{self.name_of(row)} does not fit"):
                preparation.check_scale(image)
            yield image

    def _open(self, preparation: Preparation) -> tuple[np.ndarray, np.ndarray]:
        """All prepared images, and the originals' fingerprints."""
        key = preparation.without_scale()
        found: list[np.uint64] = []

        def prepare() -> Iterator[np.ndarray]:
            for picture, image in self.each(preparation):
                found.append(fingerprint(picture.pixels))
                yield image

        def fingerprints() -> Iterable[np.uint64]:
            return found or (fingerprint(p.pixels) for p in self._pictures(key.reading))

        if key not in self._opened:
            store = self._cached((*self._source, key), prepare)
            source = (*self._source, "fingerprints", key.reading)
            self._opened[key] = store, np.array(self._cached(source, fingerprints))
        return self._opened[key]

    def prepared(self, rows: np.ndarray, preparation: Preparation) -> tuple[np.ndarray, np.ndarray]:
        store = self._open(preparation)[0]
        if preparation.is_deep:  # The cache serves every range.
            _check_scale(preparation, store, rows)
        return store, rows

    def fingerprints(self, preparation: Preparation) -> np.ndarray:
        return self._open(preparation)[1]


def _stamp(path: str | Path) -> tuple[object, ...]:
    status = os.stat(path)
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


class ImageFiles(DecodedImages):
    def __init__(self, source: object, paths: Sequence[str | Path]) -> None:
        super().__init__([source], map(_stamp, paths), len(paths))
        self.paths = paths

    def name_of(self, row: int) -> object:
        return self.paths[row]

    def files(self) -> Iterator[images.File]:
        return iter(self.paths)
