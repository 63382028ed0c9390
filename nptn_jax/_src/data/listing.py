"""Finds the image files below a folder."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from nptn_jax._src.text import counted

SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
}
_CLUTTER = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir")


def visible_entries(folder: Path) -> list[Path]:
    """A folder's content, sorted, without hidden files and operating systems' clutter."""
    names = sorted(os.listdir(folder))
    return [folder / n for n in names if not n.startswith(".") and n.lower() not in _CLUTTER]


def visible_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """All files below a folder. Links are followed, unless they lead back up."""
    if (real := folder.resolve()) not in above:
        for entry in visible_entries(folder):
            yield from visible_files(entry, (*above, real)) if entry.is_dir() else [entry]


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def warn_of_skipped(paths: Sequence[Path]) -> None:
    if paths:
        skipped = counted(len(paths), "file")
        message = f"skipped {skipped} of another type or in another place, such as {paths[0]}"
        warnings.warn(message, stacklevel=3)
