"""Rotated MNIST (Larochelle et al., 2007) from its official files, and our stand-in for it."""

import io
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from nptn_jax._src.data import downloads, mnist, sources
from nptn_jax._src.data.dataset import Dataset, Part, fixed_order
from nptn_jax._src.errors import InputError

DOWNLOADS = [
    downloads.Download(
        "http://www.iro.umontreal.ca/~lisa/icml2007data/mnist_rotation_new.zip",
        "md5:0f9a947ff3d30e95cd685462cbf3b847",
    )
]
NUM_TRAIN, NUM_TEST = 12_000, 50_000
_FOLDERS = ("rotated_mnist", "rotated_mnist/mnist_rotation_new", "mnist_rotation_new", ".")


def _content(root: Path, name: str) -> bytes:
    if path := sources.find(root, _FOLDERS, [name]):
        with path.open("rb") as file:
            return file.read(sources.MAX_FILE_BYTES)
    if archive := sources.find(root, _FOLDERS, [DOWNLOADS[0].name]):
        try:
            with zipfile.ZipFile(archive) as packed, packed.open(name) as member:
                return member.read(sources.MAX_FILE_BYTES)
        except Exception as error:  # zipfile raises many types for damaged files.
            raise InputError(f"{archive} is damaged or not the expected file: {error}") from error
    advice = downloads.instructions("rotated_mnist", DOWNLOADS, root)
    raise InputError(f"{root} has no {name}. {advice}")


def _part(root: Path, part: str) -> Part:
    """A row of text has 784 values from 0 to 1, column by column, and then the label."""
    name = f"mnist_all_rotation_normalized_float_{part}.amat"
    with sources.naming(name):
        rows = np.loadtxt(io.BytesIO(_content(root, name)), np.float32, ndmin=2)
        pixels, labels = rows[:, :-1], rows[:, -1:].ravel()
        if rows.shape[1] != 785 or not np.isin(labels, range(10)).all():
            raise ValueError("a row must have 784 values and a digit")
        if not ((pixels > -0.01) & (pixels < 1.01)).all():
            raise ValueError("its values must run from 0 to 1")
    images = np.rint(255 * pixels.clip(0, 1)).astype(np.uint8).reshape(-1, 28, 28, 1)
    return Part.of(np.ascontiguousarray(images.swapaxes(1, 2)), labels)


def load(root: Path | None) -> Dataset:
    root = root or downloads.download("rotated_mnist", DOWNLOADS)
    parts = _part(root, "train_valid"), _part(root, "test")
    return Dataset("rotated_mnist", tuple("0123456789"), *parts)


def turned(images: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Grey images (N, H, W), each turned anticlockwise by its angle in degrees."""
    pairs = zip(map(Image.fromarray, images), angles, strict=True)
    return np.array([image.rotate(angle, Image.Resampling.BILINEAR) for image, angle in pairs])


def load_stand_in(root: Path | None) -> Dataset:
    """Different digits of MNIST for training and testing, each turned once by a fixed angle."""
    data = mnist.load(root)
    images = np.concatenate([part.images for part in data.parts().values()])[..., 0]
    labels = np.concatenate([part.labels for part in data.parts().values()])
    chosen = fixed_order(len(labels))[: NUM_TRAIN + NUM_TEST]
    angles = np.random.RandomState(2007).uniform(0, 360, len(chosen))
    whole = Part.of(turned(images[chosen], angles)[..., None], labels[chosen])
    count = len(chosen) * NUM_TRAIN // (NUM_TRAIN + NUM_TEST)
    parts = whole.subset(slice(count)), whole.subset(slice(count, None))
    return Dataset("rotated_mnist_stand_in", data.class_names, *parts)
