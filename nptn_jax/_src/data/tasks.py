"""Small tasks whose invariances are known, to try a method on. Each has 2,000 training images."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nptn_jax._src.data import cifar10, mnist, reduced, splits
from nptn_jax._src.data.dataset import Dataset, Part
from nptn_jax._src.data.rotated_mnist import turned

NUM_TRAIN = 2000
_ASYMMETRIC = (2, 3, 4, 5, 7)  # No turn or flip of one of these digits is another digit.

# A change takes images (N, H, W), each one's choice (N,), and a source of random numbers.
Change = Callable[[np.ndarray, np.ndarray, np.random.RandomState], np.ndarray]


def _upright(images: np.ndarray, _: np.ndarray, __: np.random.RandomState) -> np.ndarray:
    return images


def _turned(images: np.ndarray, _: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    return turned(images, random.uniform(0, 360, len(images)))


def _quadrant(images: np.ndarray, choice: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    return turned(images, 90 * choice + random.uniform(-20, 20, len(images)))


def _dim(images: np.ndarray, choice: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    gains = np.where(choice, 0.74, 1) * random.uniform(0.95, 1.05, len(images)) / 1.05
    return np.rint(_turned(images, choice, random) * gains[:, None, None]).astype(np.uint8)


def _mirrored(images: np.ndarray, choice: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    return _turned(np.where(choice[:, None, None], images[:, :, ::-1], images), choice, random)


# Where there are several choices, the class is the digit and its choice.
_DIGIT_TASKS: dict[str, tuple[Change, tuple[str, ...]]] = {
    "upright": (_upright, ("",)),
    "turned": (_turned, ("",)),
    "quadrant": (_quadrant, ("up", "left", "down", "right")),
    "dim": (_dim, ("bright", "dim")),
    "mirrored": (_mirrored, ("", "mirrored")),
}
_REAL_TASKS: dict[str, Callable[[Path | None], Dataset]] = {
    "cifar10": cifar10.load,
    "eurosat": reduced.load_eurosat,
    "histology": reduced.load_histology,
}


def _digits(task: str) -> Dataset:
    """Of the packaged sample, so there is no download."""
    change, choices = _DIGIT_TASKS[task]
    digits, random = _ASYMMETRIC if len(choices) > 1 else range(10), np.random.RandomState(0)

    def changed(part: Part) -> Part:
        part = part.subset(np.isin(part.labels, digits))
        choice = random.randint(len(choices), size=len(part))
        labels = np.searchsorted(digits, part.labels) * len(choices) + choice
        return Part.of(change(part.images[..., 0], choice, random)[..., None], labels)

    names = tuple(f"{digit} {choice}".strip() for digit in digits for choice in choices)
    sample = mnist.load(mnist.SAMPLE_DIR)
    return Dataset(task, names, changed(sample.train), changed(sample.parts()["test"]))


def load(root: Path | None, name: str) -> Dataset:
    """`name` is like "task:turned"."""
    task = name.removeprefix("task:")
    data = _digits(task) if task in _DIGIT_TASKS else _REAL_TASKS[task](root)
    train = splits.stratified(data.train, min(NUM_TRAIN, len(data.train)))
    return dataclasses.replace(data, name=name, train=train)
