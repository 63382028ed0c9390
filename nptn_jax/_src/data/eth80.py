"""ETH-80 (Leibe and Schiele, 2003): 41 views of 10 objects in each of 8 classes."""

import re
import warnings
from pathlib import Path

import numpy as np

from nptn_jax._src.data import downloads, images, sources
from nptn_jax._src.data.dataset import Dataset, Part, fixed_order
from nptn_jax._src.data.preparation import Preparation
from nptn_jax._src.errors import InputError

DOWNLOADS = [
    downloads.Download(
        "https://datasets.d2.mpi-inf.mpg.de/eth80/eth80-cropped256.tgz",
        "sha256:3552a8199bbf011bcc795364496430dbf936816f89b96ddb7a28af67cc6e6c95",
    )
]
CLASS_NAMES = ("apple", "car", "cow", "cup", "dog", "horse", "pear", "tomato")
_TOTAL, _TEST_IMAGES, _TEST_OBJECTS = 3280, 980, 3

# The segmentation maps end in -map.png, and so do not match.
_VIEW = re.compile(rf"({'|'.join(CLASS_NAMES)})(\d+)-\d{{3}}-\d{{3}}\.png")


def find_views(root: Path) -> dict[str, bytes]:
    """The PNG files of the views that are in an archive or a folder below root, sorted by name."""
    archives = ["eth80-cropped256.tgz", "eth80-cropped256.tar", "eth80-50px.tar.gz"]
    if archive := sources.find(root, ("eth80", "."), archives):
        views = dict(sources.archive_files(archive, _VIEW.fullmatch))
    else:
        folders = ("eth80/eth80-cropped256", "eth80-cropped256", "eth80", ".")
        paths = [path for folder in folders for path in (root / folder).glob("*/*.png")]
        views = {path.name: path.read_bytes() for path in paths if _VIEW.fullmatch(path.name)}
    if views and len(views) != _TOTAL:
        message = f"{archive or root} has {len(views)} images; ETH-80 has {_TOTAL}"
        warnings.warn(message, stacklevel=2)
    return dict(sorted(views.items()))


def read_views(root: Path | None) -> dict[str, bytes]:
    """`find_views`, which downloads where there is no root, and fails where there are no views."""
    root = root or downloads.download("eth80", DOWNLOADS)
    if views := find_views(root):
        return views
    advice = downloads.instructions("eth80", DOWNLOADS, root)
    raise InputError(f"{root} has no images of ETH-80. {advice}")


def identify(name: str) -> tuple[int, int]:
    """The label and the object number in a view's file name."""
    class_name, number = _VIEW.findall(name)[0]
    return CLASS_NAMES.index(class_name), int(number)


def is_test(names: list[str], split: str) -> np.ndarray:
    """Which views are held out: 980 at random, or all those of three objects of each class."""
    held = np.zeros(len(names), bool)
    if split == "image":
        held[fixed_order(len(names))[: len(names) * _TEST_IMAGES // _TOTAL]] = True
        return held
    labels, objects = np.array([identify(name) for name in names]).T
    random = np.random.RandomState(0)
    for label in np.unique(labels):
        chosen = random.permutation(np.unique(objects[labels == label]))[:_TEST_OBJECTS]
        held |= (labels == label) & np.isin(objects, chosen)
    return held


def load(root: Path | None, split: str) -> Dataset:
    views = read_views(root)
    grey, pixels = Preparation((50, 50, 1)), []
    for name, png in views.items():
        with images.naming(name):
            pixels.append(grey.prepare(images.decode(png)))
    objects = np.array([name.split("-")[0] for name in views]) if split == "object" else None
    everything = Part.of(np.stack(pixels), [identify(name)[0] for name in views], objects)
    held = is_test(list(views), split)
    return Dataset("eth80", CLASS_NAMES, everything.subset(~held), everything.subset(held))
