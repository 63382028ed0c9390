"""Where things are cached, and how files are written so that none is ever seen half done."""

import contextlib
import csv
import io
import json
import os
import re
import types
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from nptn_jax._src.errors import InputError

PathLike = str | os.PathLike[str]

# Of every JSON record, checkpoint and export. A change of meaning needs a new number, and a
# migration in runs/migrate.py.
FORMAT_VERSION = 3


def absolute(path: PathLike) -> Path:
    if re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", os.fspath(path)):
        raise InputError(f"{path} is a URL; give a local path, or mount the bucket as a folder")
    return Path(os.path.expanduser(path)).resolve()  # It leaves a name such as ~runs as it is.


def workdir(path: PathLike) -> Path:
    """A folder to train in."""
    folder = absolute(path)
    if re.search("[\ud800-\udfff]", str(folder)):
        raise InputError(f"the workdir {str(folder)!a} is not UTF-8; choose another name")
    return folder


def cache_dir() -> Path:
    """The folder of built kernels, downloads and decoded images."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "nptn_jax"
    return absolute(os.environ.get("NPTN_CACHE_DIR") or default)


@contextlib.contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"the cache {cache_dir()} cannot be written ({error}); set NPTN_CACHE_DIR to a folder "
            "that can"
        ) from error


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path, whose file replaces `path` if the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # A failed write names no file.
        raise
    finally:
        scratch.unlink(missing_ok=True)


def lock(path: Path) -> Any:
    """A lock between processes, which the system releases when its holder dies."""
    import filelock

    return filelock.FileLock(path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def record_text(record: dict[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **record}, indent=1) + "\n"


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_text(path, record_text(record))


def check_format(record: Any, source: Path) -> None:
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{source} is not a record of nptn_jax: it has no format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, and this nptn_jax reads up to "
            f"{FORMAT_VERSION}. Upgrade nptn_jax."
        )


def read_record(path: Path, required: Iterable[str] = ()) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    check_format(record, path)
    if missing := [key for key in required if key not in record]:
        raise InputError(f"{path} is damaged: it lacks {', '.join(missing)}")
    return record


@contextlib.contextmanager
def damaged(path: Path) -> Iterator[None]:
    """Blames the record at `path` for a field that is missing, or of the wrong kind."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}") from error
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def write_csv(file: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    """Writes rows. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        formula = isinstance(value, str) and re.match(r"(?![+-]\d+\Z)[=+\-@\t\r]", value)
        return f"'{value}" if formula else value

    # With its default line ending, csv quotes a field that holds either line break.
    lines = types.SimpleNamespace(write=lambda line: file.write(line.removesuffix("\r\n") + "\n"))
    csv.writer(lines).writerows([cell(value) for value in row] for row in rows)


def csv_text(rows: list[dict[str, Any]]) -> str:
    """Of rows with the same keys, which become the header."""
    write_csv(sheet := io.StringIO(), [rows[0].keys(), *(row.values() for row in rows)])
    return sheet.getvalue()
