"""A cache of decoded images, mapped from disk so that a set need not fit in memory."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from nptn_jax._src.files import atomic, cache_dir, lock, writing_to_cache


def _digest(items: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()[:16]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _whole(folder: Path, version: str) -> Path | None:
    """A file is named VERSION-CHECKSUM.npy."""
    with contextlib.suppress(FileNotFoundError):  # Another process is replacing it.
        for path in folder.glob(f"{version}-*.npy"):
            if path.stem == f"{version}-{_checksum(path)}":
                return path
    return None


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
    folder, key = cache_dir() / "decoded" / _digest(source), _digest(version)
    if found := _whole(folder, key):
        return np.load(found, mmap_mode="r")
    with writing_to_cache():
        folder.mkdir(parents=True, exist_ok=True)
        with lock(folder / "lock"):
            if not (found := _whole(folder, key)):
                for outdated in folder.glob("*.npy"):
                    outdated.unlink()
                _write(path := folder / f"{key}.npy", count, decode())
                found = path.replace(folder / f"{key}-{_checksum(path)}.npy")
            return np.load(found, mmap_mode="r")
