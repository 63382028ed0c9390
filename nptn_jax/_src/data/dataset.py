"""A labelled image set in memory or on disk, and the seeded ways to split it."""

import dataclasses
import functools
import hashlib
import mmap
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nptn_jax._src.data.images import DARKEST_WHITE
from nptn_jax._src.errors import InputError

MAX_CLASSES = 100_000
TEST_FRACTION = 0.2


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """Training, validation or test examples: chosen rows of a store that parts may share."""

    _store: np.ndarray
    _rows: np.ndarray
    labels: np.ndarray
    _lots: np.ndarray  # random numbers; the examples with the lowest are the first to be held out

    @classmethod
    def of(cls, images: np.ndarray, labels: np.ndarray, lots: np.ndarray | None = None) -> "Part":
        lots = fixed_order(len(labels)) if lots is None else lots
        return cls(images, np.arange(len(labels)), np.asarray(labels, np.int32), lots)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self._store.shape[1:]

    @property
    def images(self) -> np.ndarray:
        """All images, uint8 (N, H, W, C), in memory."""
        return self.take(slice(None))

    def take(self, index: np.ndarray | slice) -> np.ndarray:
        """A copy of some images."""
        images = np.asarray(self._store[self._rows[index]])
        if isinstance(self._store.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self._store.base.madvise(mmap.MADV_DONTNEED)  # It keeps the process small.
        return images

    def subset(self, index: np.ndarray | slice) -> "Part":
        return Part(self._store, self._rows[index], self.labels[index], self._lots[index])


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """What `load_dataset` returns. A part has `images`, uint8 (N, H, W, C), and `labels` (N,)."""

    name: str
    class_names: tuple[str, ...]
    train: Part
    test: Part
    validation: Part | None = None
    _settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # it was loaded with

    def __post_init__(self) -> None:
        if not 2 <= len(self.class_names) <= MAX_CLASSES:
            raise InputError(
                f"{self.name} must have from 2 to {MAX_CLASSES:,} classes, and has "
                f"{len(self.class_names):,}: {', '.join(self.class_names[:5])}"
            )
        for name, part in self.parts().items():
            if not len(part):
                raise InputError(f"{self.name} has too few images: its {name} part is empty")
            if part.image_shape != self.image_shape:
                raise InputError(
                    f"{self.name} has {name} images of shape {part.image_shape}, and training "
                    f"images of shape {self.image_shape}"
                )

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(part):,} {name}" for name, part in self.parts().items())
        return f"Dataset({self.name}: {sizes}, {self.image_shape}, {len(self.class_names)} classes)"

    def parts(self) -> dict[str, Part]:
        held_out = {} if self.validation is None else {"validation": self.validation}
        return {"train": self.train, **held_out, "test": self.test}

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
            for images in _chunks(part):
                digest.update(images.tobytes())
        return digest.hexdigest()


def _chunks(part: Part) -> Iterator[np.ndarray]:
    size = max(1, 2**22 // int(np.prod(part.image_shape)))
    return (part.take(slice(start, start + size)) for start in range(0, len(part), size))


def channel_statistics(part: Part) -> tuple[list[float], list[float]]:
    """Each channel's mean and deviation, on the scale 0 to 255. A constant channel gets 1."""
    counts = np.zeros((part.image_shape[-1], 256), np.int64)
    for images in _chunks(part):
        for channel, histogram in enumerate(counts):
            histogram += np.bincount(images[..., channel].ravel(), minlength=256)
    if not counts[:, DARKEST_WHITE:].any():
        message = f"no pixel reaches {DARKEST_WHITE} of 255; rescale the images to their full range"
        warnings.warn(message, stacklevel=2)
    levels, total = np.arange(256), counts[0].sum()
    mean = counts @ levels / total
    deviation = np.sqrt(np.maximum(counts @ levels**2 / total - mean**2, 0))
    return mean.tolist(), np.where(deviation > 0, deviation, 1).tolist()


def fixed_order(count: int) -> np.ndarray:
    """A permutation that is the same for every run seed and NumPy version."""
    return np.random.RandomState(0).permutation(count)


def hold_out(part: Part, fraction: float) -> tuple[Part, Part]:
    """Splits off `fraction` of each class: at least one image, and never its last."""
    by_class = np.lexsort((part._lots, part.labels))
    held = np.zeros(len(part), bool)
    for members in np.split(by_class, np.cumsum(np.bincount(part.labels))[:-1]):
        held[members[: min(max(1, round(fraction * len(members))), len(members) - 1)]] = True
    return part.subset(~held), part.subset(held)


def stratified(part: Part, count: int) -> Part:
    """`count` examples, with the classes in proportion. A larger count only adds to them."""
    sizes = np.bincount(part.labels)
    if not np.count_nonzero(sizes) <= count <= len(part):
        raise InputError(
            f"train_examples must be from the {np.count_nonzero(sizes)} classes to the "
            f"{len(part):,} training images, got {count:,}"
        )
    by_class = np.lexsort((part._lots, part.labels))
    labels = part.labels[by_class]
    ranks = np.arange(len(part)) - (np.cumsum(sizes) - sizes)[labels]
    return part.subset(np.sort(by_class[np.argsort(ranks / sizes[labels], kind="stable")[:count]]))


class Contents(NamedTuple):
    """What a reader found: any of the parts "train", "validation" and "test"."""

    name: str
    class_names: tuple[str, ...]
    parts: dict[str, Part]


def from_parts(name: str, class_names: tuple[str, ...], parts: dict[str, Part]) -> Dataset:
    """With no test part, the validation part serves as one, or else a fifth of the images."""
    train, validation, test = (parts.get(key) for key in ("train", "validation", "test"))
    if train is None:
        raise InputError(f"{name} has no training images")
    if test is None:
        test, validation = validation, None
    if test is None:
        train, test = hold_out(train, TEST_FRACTION)
    return Dataset(name, class_names, train, test, validation)
