"""Finds, downloads and opens the files of the built-in datasets."""

import contextlib
import gzip
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from nptn_jax._src.errors import InputError
from nptn_jax._src.files import PathLike, absolute

MAX_FILE_BYTES = 2**30
_UNPACKING_ERRORS = zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile


def given_data_dir(data_dir: PathLike | None) -> Path | None:
    chosen = data_dir or os.environ.get("NPTN_DATA_DIR")
    if chosen and not absolute(chosen).is_dir():
        raise InputError(f"data_dir {chosen} is not a folder")
    return absolute(chosen) if chosen else None


def find(root: Path, folders: Iterable[str], names: list[str]) -> Path | None:
    """The first of `names` that is a file in one of the `folders` of root."""
    paths = (root / folder / name for folder in folders for name in names)
    return next((path for path in paths if path.is_file()), None)


@contextlib.contextmanager
def naming(path: Any) -> Iterator[None]:
    """Turns a failure to unpack or parse into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, *_UNPACKING_ERRORS) as error:
        raise InputError(f"{path} is damaged or not the expected file: {error}") from error


def open_packed(path: Path) -> IO[bytes]:
    openers: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".tgz": gzip.open, ".xz": lzma.open}
    return openers.get(path.suffix, open)(path, "rb")


def archive_files(path: Path, wanted: Callable[[str], Any]) -> Iterator[tuple[str, bytes]]:
    """The name and content of each file of a tar archive whose base name is wanted."""
    with naming(path), open_packed(path) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in tar:
            name = member.name.rsplit("/", 1)[-1]
            if member.size > MAX_FILE_BYTES:
                raise ValueError(f"{name} has more than the limit of {MAX_FILE_BYTES:,} bytes")
            if member.isfile() and wanted(name) and (file := tar.extractfile(member)):
                yield name, file.read()
        while stream.read(2**20):  # The compressor's checksum is at the very end.
            pass
