"""Finds the image files below a folder."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from nptn_jax._src.errors import InputError
from nptn_jax._src.text import counted

SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
}
# Images that cannot be read here. Skipping those would leave out part of the data.
_UNREAD_SUFFIXES = {
    *(".arw", ".cr2", ".czi", ".dcm", ".dng", ".exr", ".fits", ".heic", ".heif", ".jxl"),
    *(".lif", ".mrc", ".nd2", ".nef", ".nii", ".svs"),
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


def check_skipped(paths: Sequence[Path]) -> str:
    """Says which files are not read. Refuses an image among them that has no readable copy."""
    for path in (path for path in paths if path.suffix.lower() in _UNREAD_SUFFIXES):
        endings = (*SUFFIXES, *map(str.upper, SUFFIXES))
        if not any(path.with_suffix(ending).exists() for ending in endings):
            raise InputError(
                f"{path} is an image in a format that cannot be read. Convert such files to PNG "
                "or TIFF, or move them out of the folder"
            )
    if not paths:
        return ""
    files = f"{counted(len(paths), 'file')} of another type or in another place"
    warnings.warn(f"skipped {files}, such as {paths[0]}", stacklevel=3)
    return f"{files}, such as {paths[0].name}"
