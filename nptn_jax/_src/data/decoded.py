"""A cache of decoded images, mapped from disk so that a set need not fit in memory."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nptn_jax._src.files import atomic, cache_dir, lock, writing_to_cache
from nptn_jax._src.progress import bar


def digest(items: Iterable[object]) -> str:
    result = hashlib.sha256()
    for item in items:
        result.update(ascii(item).encode())
    return result.hexdigest()[:16]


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
        for i, image in enumerate(bar(images, "Decoding", total=count)):
            if i == 0:
                shape = (count, *image.shape)
                descr = np.lib.format.dtype_to_descr(image.dtype)
                header = {"descr": descr, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(image.tobytes())


def cached(
    key: str, count: int, source: Iterable[object], decode: Callable[[], Iterable[Any]]
) -> np.ndarray:
    """The `count` arrays of `decode()`, which runs again only when the source's `key` changes."""
    folder = cache_dir() / "decoded" / digest(source)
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
