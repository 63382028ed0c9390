"""MNIST from its idx files, and the sample of it that the package ships."""

import math
import struct
from pathlib import Path

import numpy as np

from nptn_jax._src.data import downloads, sources
from nptn_jax._src.data.dataset import Dataset, Part
from nptn_jax._src.errors import InputError

SAMPLE_DIR = Path(__file__).parent / "mnist_sample"
DOWNLOADS = [
    downloads.Download(
        f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}-ubyte.gz", f"md5:{md5}"
    )
    for name, md5 in (
        ("train-images-idx3", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1", "ec29112dd5afa0611ce80d1b7f02629c"),
    )
]


def read_idx(path: Path, item_shape: tuple[int, ...]) -> np.ndarray:
    """An idx file of bytes, as (N, *item_shape)."""
    rank = 1 + len(item_shape)
    with sources.naming(path), sources.open_packed(path) as file:
        header = file.read(4 + 4 * rank)
        if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, 8, rank]):
            raise ValueError(f"it does not start as an idx file of rank {rank} does")
        shape = struct.unpack(f">{rank}I", header[4:])
        size = math.prod(shape)
        if shape[1:] != item_shape:
            raise ValueError(f"its items have shape {shape[1:]}, not {item_shape}")
        if size > sources.MAX_FILE_BYTES:
            raise ValueError(
                f"it declares {size:,} bytes, over the limit of {sources.MAX_FILE_BYTES:,}"
            )
        content = file.read(size + 1)
        if len(content) != size:
            raise ValueError(f"its length is not the {size:,} bytes that its header declares")
    return np.frombuffer(content, np.uint8).reshape(shape)


def _locate(root: Path, stem: str) -> Path:
    spellings = (stem, stem.replace("-idx", ".idx"))
    names = [name + suffix for name in spellings for suffix in ("", ".gz", ".xz")]
    if path := sources.find(root, ("mnist", "MNIST/raw", "MNIST", "raw", "."), names):
        return path
    raise InputError(
        f"{root} has no {stem}[.gz]. {downloads.instructions('mnist', DOWNLOADS, root)}"
    )


def _read_part(root: Path, prefix: str) -> Part:
    images = read_idx(_locate(root, f"{prefix}-images-idx3-ubyte"), (28, 28))
    path = _locate(root, f"{prefix}-labels-idx1-ubyte")
    labels = read_idx(path, ())
    if len(labels) != len(images) or labels.max(initial=0) > 9:
        raise InputError(f"{path} does not hold one digit for each of the {len(images):,} images")
    return Part.of(images[..., None], labels)


def load(root: Path | None, name: str = "mnist") -> Dataset:
    root = root or downloads.download("mnist", DOWNLOADS)
    return Dataset(name, tuple("0123456789"), _read_part(root, "train"), _read_part(root, "t10k"))
