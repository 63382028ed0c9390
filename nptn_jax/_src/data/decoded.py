"""A cache of decoded images, mapped from disk so that a set need not fit in memory."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from nptn_jax._src.files import atomic, cache_dir, lock


def _digest(items: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()[:16]


def _write(path: Path, count: int, images: Iterable[np.ndarray]) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        for i, image in enumerate(tqdm(images, "Decoding", count, leave=False, disable=None)):
            if i == 0:
                shape = (count, *image.shape)
                header = {"descr": image.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(image.tobytes())


def cached(
    source: Iterable[object],
    version: Iterable[object],
    count: int,
    decode: Callable[[], Iterable[np.ndarray]],
) -> np.ndarray:
    """The `count` images of `decode()`, which runs again only when the source's version changes."""
    folder = cache_dir() / "decoded" / _digest(source)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{_digest(version)}.npy"
    with lock(folder / "lock"):
        with contextlib.suppress(OSError, ValueError, EOFError):
            return np.load(path, mmap_mode="r")
        for outdated in folder.glob("*.npy"):
            outdated.unlink()
        _write(path, count, decode())
        return np.load(path, mmap_mode="r")
