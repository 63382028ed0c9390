"""A labelled image set, in memory or on disk."""

import dataclasses
import functools
import hashlib
import itertools
import mmap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nptn_jax._src.data import cells
from nptn_jax._src.data.originals import ArrayImages, Originals, fingerprint
from nptn_jax._src.data.preparation import Preparation
from nptn_jax._src.errors import InputError
from nptn_jax._src.text import counted

MAX_CLASSES = 100_000


def fixed_order(count: int) -> np.ndarray:
    """A permutation that is the same for every run seed and NumPy version."""
    return np.random.RandomState(0).permutation(count)


def _fingerprints(texts: np.ndarray) -> np.ndarray:
    return np.fromiter(map(functools.cache(cells.fingerprint), texts.tolist()), np.uint64)


class Columns:
    """What else a source says of each image, by name: texts (N,), and their hashes."""

    def __init__(self, texts: Mapping[str, Sequence[str] | np.ndarray] | None = None) -> None:
        self.texts = {name: np.array(values, object) for name, values in (texts or {}).items()}
        self._hashed: dict[str, np.ndarray] = {}

    def fingerprints(self, name: str) -> np.ndarray:
        if name not in self._hashed:
            self._hashed[name] = _fingerprints(self.texts[name])
        return self._hashed[name]


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """Training, validation or test examples. Their images are prepared when first needed.

    Attributes:
        labels: (N,), each an index into the class names.
        groups: (N,) names of what each image shows or came from, such as its patient; or None.
        group_columns: The columns of the source that those groups come from.
    """

    labels: np.ndarray
    groups: np.ndarray | None
    _originals: Originals
    _rows: np.ndarray  # in the originals, which parts may share
    _split_keys: np.ndarray  # random numbers; examples with the lowest are held out first
    _preparation: Preparation | None = None
    _columns: Columns = Columns()  # of all originals
    group_columns: tuple[str, ...] = ()
    _inner_columns: tuple[str, ...] = ()  # finer identifiers, which a later table may regroup

    @classmethod
    def of(
        cls, images: np.ndarray | Originals, labels: Any, groups: Any = None, split_keys: Any = None
    ) -> "Part":
        """Of all these images. An array (N, H, W, C) is prepared as it is."""
        originals = images if isinstance(images, Originals) else ArrayImages(images)
        keys = fixed_order(len(labels)) if split_keys is None else split_keys
        part = cls(np.asarray(labels, np.int32), groups, originals, np.arange(len(labels)), keys)
        return part if originals is images else part.prepared(originals.usual_preparation(None))

    def __len__(self) -> int:
        return len(self.labels)

    def with_columns(self, texts: Mapping[str, Sequence[str] | np.ndarray]) -> "Part":
        """Each column has a text for every one of the originals, in their order."""
        return dataclasses.replace(self, _columns=Columns(texts))

    @property
    def column_names(self) -> list[str]:
        return list(self._columns.texts)

    def column(self, name: str) -> np.ndarray:
        return self._columns.texts[name][self._rows]

    def column_fingerprints(self, name: str) -> np.ndarray:
        """(N,): equal for all spellings of a value, and 0 where there is none."""
        return self._columns.fingerprints(name)[self._rows]

    def grouped(
        self, groups: np.ndarray | None, columns: tuple[str, ...] = (), inner: tuple[str, ...] = ()
    ) -> "Part":
        return dataclasses.replace(self, groups=groups, group_columns=columns, _inner_columns=inner)

    @property
    def group_fingerprints(self) -> np.ndarray:
        """(N, any): the hashes of each image's identifiers, as in `column_fingerprints`."""
        if self.group_columns:
            inner = (
                cells.within_column(n, self.column_fingerprints(n)) for n in self._inner_columns
            )
            return np.stack([*map(self.column_fingerprints, self.group_columns), *inner], axis=1)
        if self.groups is None:
            return np.zeros((len(self), 0), np.uint64)
        return _fingerprints(self.groups.astype(str))[:, None]

    @property
    def num_groups(self) -> int:
        return 0 if self.groups is None else len(np.unique(self.groups))

    def subset(self, index: np.ndarray | slice) -> "Part":
        groups = None if self.groups is None else self.groups[index]
        return dataclasses.replace(
            self,
            labels=self.labels[index],
            groups=groups,
            _rows=self._rows[index],
            _split_keys=self._split_keys[index],
        )

    def prepared(self, preparation: Preparation) -> "Part":
        """The same examples, prepared anew from their originals."""
        same = preparation == self._preparation
        return self if same else dataclasses.replace(self, _preparation=preparation)

    @property
    def preparation(self) -> Preparation:
        assert self._preparation is not None
        return self._preparation

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.preparation.shape

    @functools.cached_property
    def _stored(self) -> tuple[np.ndarray, np.ndarray]:
        return self._originals.prepared(self._rows, self.preparation)

    @property
    def images(self) -> np.ndarray:
        """All images (N, H, W, C) in memory: uint8, or for deeper data float32 in its own units."""
        return self.take(slice(None))

    def take(self, index: np.ndarray | slice) -> np.ndarray:
        """A copy of some images."""
        store, rows = self._stored
        images = np.asarray(store[rows[index]], self.preparation.dtype)
        if isinstance(store.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            store.base.madvise(mmap.MADV_DONTNEED)  # It keeps the process small.
        return images

    def chunks(self) -> Iterator[np.ndarray]:
        size = max(1, 2**22 // int(np.prod(self.image_shape)))
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    @property
    def names(self) -> list[str]:
        """Each image's file, or its number in its array."""
        return [str(self._originals.name_of(row)) for row in self._rows]

    @property
    def original_sizes(self) -> np.ndarray:
        """(N, 2): each image's height and width, before it was prepared."""
        return self._originals.sizes()[self._rows]

    @property
    def original_fingerprints(self) -> np.ndarray:
        """(N,): equal for copies of an image."""
        return self._originals.fingerprints(self.preparation)[self._rows]

    @functools.cached_property
    def fingerprints(self) -> np.ndarray:
        """(N, 2): of each original, and of what the network gets."""
        prepared = map(fingerprint, itertools.chain.from_iterable(self.chunks()))
        return np.stack([self.original_fingerprints, np.fromiter(prepared, np.uint64)], axis=1)

    def is_among(self, fingerprints: np.ndarray) -> np.ndarray:
        """(N,): whether each image is one of those."""
        if not fingerprints.size:
            return np.zeros(len(self), bool)
        return np.logical_or(*np.isin(self.fingerprints, fingerprints).T)


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """What `load_dataset` returns. A part has `images` (N, H, W, C), `labels` and `groups`.

    `test` is None only with a `test_fraction` of 0. `left_out` counts, by part, the held-out
    images that were dropped as copies of trained ones, or as images of a trained-on group.
    """

    name: str
    class_names: tuple[str, ...]
    train: Part
    test: Part | None
    validation: Part | None = None
    left_out: Mapping[str, int] = dataclasses.field(default_factory=dict)
    _settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # it was loaded with
    _source: "SourceData | None" = None  # that it was split from

    def __post_init__(self) -> None:
        if not 2 <= len(self.class_names) <= MAX_CLASSES:
            raise InputError(
                f"{self.name} must have from 2 to {MAX_CLASSES:,} classes, and has "
                f"{len(self.class_names):,}: {', '.join(self.class_names[:5])}"
            )
        for name, part in self.parts().items():
            if not len(part):
                raise InputError(f"{self.name} has too few images: its {name} part is empty")

    def __repr__(self) -> str:
        sizes = ", ".join(
            f"{len(part):,} {name}"
            + f" in {counted(part.num_groups, 'group')}" * bool(part.num_groups)
            for name, part in self.parts().items()
        )
        lines = [
            f"Dataset({self.name}: {sizes}, {self.image_shape}, {len(self.class_names)} classes)"
        ]
        if self.train.group_columns:
            lines.append(f"groups: {' and '.join(self.train.group_columns)}")
        return "\n  ".join(lines + [f"{heading}: {text}" for heading, text in self.notes.items()])

    @property
    def notes(self) -> dict[str, str]:
        """What the reader passed over, such as columns and files, by a heading."""
        return dict(self._source.notes) if self._source else {}

    @property
    def source_sets_images_aside(self) -> bool:
        """Says whether the source itself has a validation or test part."""
        return self._source is None or bool(self._source.parts.keys() - {"train"})

    def parts(self) -> dict[str, Part]:
        parts = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: part for name, part in parts.items() if part is not None}

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.train.image_shape

    @functools.cached_property
    def checksum(self) -> str:
        """SHA-256 of the decoded content, so it does not depend on how the files were packed."""
        digest = hashlib.sha256("\0".join(self.class_names).encode(errors="surrogateescape"))
        for name, part in self.parts().items():
            digest.update(f"{name} {len(part)} {part.image_shape}".encode())
            digest.update(part.labels.astype("<i4").tobytes())
            for images in part.chunks():
                digest.update(images.tobytes())
        return digest.hexdigest()


def channel_statistics(part: Part) -> tuple[list[float], list[float]]:
    """Each channel's mean and deviation, on the scale 0 to 255. A constant channel gets 1."""
    steps = 257 if part.preparation.is_deep else 1  # of one grey level
    counts = np.zeros((part.image_shape[-1], 255 * steps + 1), np.int64)
    for images in map(part.preparation.packed, part.chunks()):
        for channel, histogram in enumerate(counts):
            histogram += np.bincount(images[..., channel].ravel(), minlength=len(histogram))
    levels, total = np.arange(counts.shape[1]) / steps, counts[0].sum()
    mean = counts @ levels / total
    deviation = np.sqrt(np.maximum(counts @ levels**2 / total - mean**2, 0))
    return mean.tolist(), np.where(deviation > 0, deviation, 1).tolist()


class SourceData(NamedTuple):
    """What a reader found: any of the parts "train", "validation" and "test"."""

    name: str
    class_names: tuple[str, ...]
    parts: dict[str, Part]
    notes: Mapping[str, str] = {}  # on what was passed over, by a heading
    has_class_folders: bool = False

    def usual_preparation(self, image_size: int | None, crop: bool | None) -> Preparation:
        first = self.parts.get("train") or next(iter(self.parts.values()))
        usual = first._originals.usual_preparation(image_size)
        return dataclasses.replace(usual, crop=1.0) if crop else usual

    def prepared(self, preparation: Preparation) -> "SourceData":
        return self._replace(parts={k: p.prepared(preparation) for k, p in self.parts.items()})
