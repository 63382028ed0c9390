"""A folder of class folders, with or without train/, val/ and test/ above them.

Part folders may have longer names, such as training_set, or lie inside the classes. Two or three
folders that hold the same subfolders could be parts or classes, and are refused as ambiguous.
Hidden files are ignored, other files are skipped with a warning, and a corrupt image is an error.
"""

import collections
import functools
import hashlib
import os
import re
import unicodedata
import warnings
from pathlib import Path

import numpy as np

from nptn_jax._src.data import listing, path_columns
from nptn_jax._src.data.dataset import Part, SourceData
from nptn_jax._src.data.originals import ImageFiles
from nptn_jax._src.errors import InputError

PART_OF_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Such as p07 or 2041. A name like 7 or class7 may be a class.
_GROUP = re.compile(r"(?!class|label|cat|type|grade|\d\d?$).*\d", re.IGNORECASE)


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in listing.visible_entries(folder) if entry.is_dir()]


def _class_folders(folder: Path) -> list[Path]:
    return _subfolders(_unwrapped(folder))


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often leaves seg_train/seg_train/."""
    inner = folder / folder.name
    return inner if _subfolders(folder) == [inner] and _subfolders(inner) else folder


def _part_in_name(folder: Path) -> str | None:
    """Of names such as training_set, seg_test or ValData."""
    if folder.name.lower() in PART_OF_NAME:
        return PART_OF_NAME[folder.name.lower()]
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", folder.name)
    stems = (re.sub("(set|data|images)$", "", word.lower()) for word in words)
    parts = {PART_OF_NAME[stem] for stem in stems if stem in PART_OF_NAME}
    return parts.pop() if len(parts) == 1 else None


def _shared_classes(folders: list[Path]) -> set[str]:
    """The names of the subfolders that all of these have, if that is most of their content."""
    names = [{entry.name for entry in _class_folders(folder)} for folder in folders]
    loose = any(listing.is_image(e) for f in folders for e in listing.visible_entries(f))
    shared = set.intersection(*names) if len(names) > 1 and not loose else set()
    return shared if len(shared) > 1 and 2 * len(shared) > min(map(len, names)) else set()


def _check_not_parts(root: Path, folders: list[Path]) -> None:
    """Folders that all hold the same subfolders may be parts, whatever they are called."""
    folders = [folder for folder in folders if _class_folders(folder)]
    shared = sorted(_shared_classes(folders))
    within_classes = all(name.lower() in PART_OF_NAME or _GROUP.match(name) for name in shared)
    if not within_classes and len(folders) == len(_subfolders(root)) <= 3:
        raise InputError(
            f"{root}: {', '.join(f.name for f in folders)} each hold {', '.join(shared[:5])}, so "
            "they could be parts or classes. If they are parts, name them train, val or test. If "
            "they are classes, move them into a folder named train"
        )


def _part_folders(root: Path) -> dict[str, Path]:
    subfolders = _subfolders(root)
    named = [folder for folder in subfolders if folder.name.lower() in PART_OF_NAME]
    hinted = [folder for folder in subfolders if _part_in_name(folder) and _class_folders(folder)]
    exact = {_part_in_name(folder) for folder in named}
    hinted = [folder for folder in hinted if folder in named or _part_in_name(folder) not in exact]
    if _shared_classes(hinted):
        named = sorted({*named, *hinted})
    # A train/ that holds only images is a class of vehicles.
    if not any(_subfolders(folder) for folder in named):
        if len(named) > 1:
            raise InputError(f"{named[0]} must hold a folder for each class, and holds none")
        _check_not_parts(root, subfolders)
        return {"train": root}
    parts = {str(_part_in_name(folder)): _unwrapped(folder) for folder in named}
    if len(parts) < len(named):
        raise InputError(f"{root} has two folders for one part: {', '.join(f.name for f in named)}")
    return parts


def _list_classes(folder: Path, skipped: list[Path]) -> dict[str, list[str]]:
    """The image files of each class that has any. Other files are added to `skipped`."""
    classes: dict[str, list[str]] = {}
    skipped += [e for e in listing.visible_entries(folder) if e.is_file() and listing.is_image(e)]
    for subfolder in _subfolders(folder):
        for path in listing.visible_files(subfolder):
            if listing.is_image(path):
                # macOS spells accents differently from other systems.
                name = unicodedata.normalize("NFC", subfolder.name)
                classes.setdefault(name, []).append(str(path))
            else:
                skipped.append(path)
    if not classes:
        raise InputError(f"{folder} must hold a folder of images for each class, and holds none")
    return classes


def split_key(path: str) -> int:
    """From the file's name, so that adding images leaves the others on their side of a split."""
    name = unicodedata.normalize("NFC", os.path.basename(path))
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:4])


def _without_wrappers(below: list[list[str]], owners: list[str]) -> list[list[str]]:
    """The folders `below` each file's class, but for parts, and for those that only wrap others.

    A wrapper, such as images/ or the class's name again, is all that its parent holds, and is not
    numbered like a patient. Or it holds more of the folders that lie beside it, as batch2/ may.
    `owners` are the files' classes.
    """
    trails = [[name for name in each if name.lower() not in PART_OF_NAME] for each in below]
    children = collections.defaultdict(set)
    for owner, trail in zip(owners, trails, strict=True):
        for level, name in enumerate([*trail, ""]):
            children[owner, *trail[:level]].add(name)

    @functools.cache
    def is_wrapper(owner: str, *folder: str) -> bool:
        beside, inside = children[owner, *folder[:-1]], children[owner, *folder] - {""}
        is_alone = len(beside) == 1 and (folder[-1] == owner or not _GROUP.match(folder[-1]))
        return bool(inside) and (is_alone or 2 * len(inside & beside - {folder[-1]}) >= len(inside))

    return [
        [name for level, name in enumerate(trail) if not is_wrapper(owner, *trail[: level + 1])]
        for owner, trail in zip(owners, trails, strict=True)
    ]


def _passed_over(root: Path, folders: dict[str, Path], skipped: list[Path]) -> dict[str, str]:
    unread = [listing.check_skipped(skipped)]
    read = [folder.relative_to(root).parts[:1] for folder in folders.values()]
    if others := [f.name for f in _subfolders(root) if all(read) and (f.name,) not in read]:
        warnings.warn(f"{root} has parts, so these are not read: {', '.join(others)}", stacklevel=2)
        unread.append(f"the folders {', '.join(others)}")
    return {"not read": "; ".join(filter(None, unread))} if any(unread) else {}


def load(root: Path) -> SourceData:
    folders, skipped = _part_folders(root), list[Path]()
    listings = {part: _list_classes(folder, skipped) for part, folder in folders.items()}
    class_names = tuple(sorted({name for classes in listings.values() for name in classes}))
    paths: list[str] = []
    labels, part_names, below = [], [], []
    for part, classes in listings.items():
        depth = len(folders[part].parts) + 1
        for label, name in enumerate(class_names):
            paths += (files := classes.get(name, []))
            labels += [label] * len(files)
            part_names += [part] * len(files)
            below += [path.split(os.sep)[depth:-1] for path in files]
    keys = np.fromiter(map(split_key, paths), np.uint32)
    trails = _without_wrappers(below, [class_names[label] for label in labels])
    everything = Part.of(ImageFiles(root, paths), labels, split_keys=keys)
    columns = path_columns.of_folders(trails) | path_columns.of_file_names(paths, labels)
    everything = everything.with_columns(columns)
    inner = [PART_OF_NAME.get(each[0].lower(), "train") if each else "train" for each in below]
    within_classes = folders == {"train": root} and len(set(inner)) > 1  # as in cats/test/1.png
    of_file = np.array(inner if within_classes else part_names)
    parts = {str(part): everything.subset(of_file == part) for part in dict.fromkeys(of_file)}
    return SourceData(str(root), class_names, parts, _passed_over(root, folders, skipped), True)
