"""A folder of class folders, with or without train/, val/ and test/ above them."""

import hashlib
import os
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nptn_jax._src.data import decoded, images
from nptn_jax._src.data.dataset import Contents, Part
from nptn_jax._src.errors import InputError

_PART_OF_FOLDER = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in images.visible_entries(folder) if entry.is_dir()]


def _part_folders(root: Path) -> dict[str, Path]:
    subfolders = _subfolders(root)
    named = [folder for folder in subfolders if folder.name.lower() in _PART_OF_FOLDER]
    # A train/ that holds only images is a class of vehicles.
    if not any(_subfolders(folder) for folder in named):
        if len(named) > 1:
            raise InputError(f"{named[0]} must hold a folder for each class, and holds none")
        return {"train": root}
    parts = {_PART_OF_FOLDER[folder.name.lower()]: folder for folder in named}
    if len(parts) < len(named):
        raise InputError(f"{root} has two folders for one part: {', '.join(f.name for f in named)}")
    if others := [folder.name for folder in subfolders if folder not in named]:
        warnings.warn(f"{root} has parts, so these are not read: {', '.join(others)}", stacklevel=2)
    return parts


def _list_classes(folder: Path) -> dict[str, list[str]]:
    """The image files of each class that has any."""
    classes: dict[str, list[str]] = {}
    skipped = [e for e in images.visible_entries(folder) if e.is_file() and images.is_image(e)]
    for subfolder in _subfolders(folder):
        for path in images.visible_files(subfolder):
            if images.is_image(path):
                # macOS spells accents differently from other systems.
                name = unicodedata.normalize("NFC", subfolder.name)
                classes.setdefault(name, []).append(str(path))
            else:
                skipped.append(path)
    if not classes:
        raise InputError(f"{folder} must hold a folder of images for each class, and holds none")
    images.warn_of_skipped(skipped)
    return classes


def _stamp(path: str) -> tuple[object, ...]:
    status = os.stat(path)
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _lot(path: str) -> int:
    """From the file's name, so that adding images leaves the others on their side of a split."""
    name = unicodedata.normalize("NFC", os.path.basename(path))
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:4])


def load(root: Path, image_size: int | None) -> Contents:
    listings = {part: _list_classes(folder) for part, folder in _part_folders(root).items()}
    class_names = tuple(sorted({name for classes in listings.values() for name in classes}))
    paths: list[str] = []
    labels, spans = [], {}
    for part, classes in listings.items():
        start = len(paths)
        for label, name in enumerate(class_names):
            paths += classes.get(name, [])
            labels += [label] * len(classes.get(name, []))
        spans[part] = slice(start, len(paths))

    def decode() -> Iterator[np.ndarray]:
        shape = images.common_shape(map(images.upright_shape, paths), image_size)
        return (images.read(path, shape) for path in paths)

    store = decoded.cached((root, image_size), map(_stamp, paths), len(paths), decode)
    everything = Part.of(store, np.array(labels), np.fromiter(map(_lot, paths), np.uint32))
    parts = {part: everything.subset(span) for part, span in spans.items()}
    return Contents(str(root), class_names, parts)
