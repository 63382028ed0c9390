"""EuroSAT and Kather's colorectal histology at a reduced size: real images that have no "up"."""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nptn_jax._src.data import downloads, images, sources
from nptn_jax._src.data.dataset import Dataset, Part
from nptn_jax._src.errors import InputError
from nptn_jax._src.progress import bar

DOWNLOADS = {
    "eurosat": downloads.Download(
        "http://madm.dfki.de/files/sentinel/EuroSAT.zip",
        "sha256:8ebea626349354c5328b142b96d0430e647051f26efc2dc974c843f25ecf70bd",
    ),
    "histology": downloads.Download(
        "https://zenodo.org/record/53169/files/Kather_texture_2016_image_tiles_5000.zip",
        "sha256:936d0b95ae0f04f1f7b18a2b7e8c55776c3e887d102f645bcee752d1a6626a32",
    ),
}
EUROSAT_NUMBERS = {"train": range(1, 501), "test": range(1001, 1501)}  # of each class's files
TEST_SLIDES = (4, 9, 10)  # They hold every class between them.

# Both give a file's class folder, and then its number or its slide.
_EUROSAT_FILE = re.compile(r"(?:.*/)?(\w+)/\1_(\d+)\.jpg")
_HISTOLOGY_FILE = re.compile(r"(?:.*/)?(\w+)/\w+_CRC-Prim-HE-(\d\d)[^/]*\.tif")

Arrays = dict[str, np.ndarray]


def _listed(archive: zipfile.ZipFile, pattern: re.Pattern[str]) -> list[tuple[str, int, str]]:
    """(class, number, name) of each image, by name."""
    matches = filter(None, map(pattern.fullmatch, sorted(archive.namelist())))
    if not (found := [(match[1], int(match[2]), match[0]) for match in matches]):
        raise ValueError("it holds none of the dataset's images")
    return found


def _block_means(archive: zipfile.ZipFile, names: list[str], side: int, block: int) -> np.ndarray:
    """(N, side, side, 3). Halves are rounded to even."""
    means = np.empty((len(names), side, side, 3), np.uint8)
    for row, name in enumerate(bar(names, "Reducing")):
        with images.naming(name):
            pixels = images.decode(archive.read(name)).pixels
        if pixels.shape != (side * block, side * block, 3):
            raise ValueError(f"{name} is not an RGB image of {side * block} pixels a side")
        means[row] = np.rint(pixels.reshape(side, block, side, block, 3).mean(axis=(1, 3)))
    return means


def _eurosat_arrays(archive: zipfile.ZipFile) -> Arrays:
    found = sorted(_listed(archive, _EUROSAT_FILE))
    arrays = {"class_names": np.unique([class_name for class_name, _, _ in found])}
    for part, numbers in EUROSAT_NUMBERS.items():
        chosen = [(class_name, name) for class_name, number, name in found if number in numbers]
        arrays[f"x_{part}"] = _block_means(archive, [name for _, name in chosen], 32, 2)
        arrays[f"y_{part}"] = np.searchsorted(arrays["class_names"], [c for c, _ in chosen])
    return arrays


def _histology_arrays(archive: zipfile.ZipFile) -> Arrays:
    classes, slides, names = zip(*_listed(archive, _HISTOLOGY_FILE), strict=True)
    class_names, labels = np.unique(classes, return_inverse=True)
    tiles = _block_means(archive, list(names), 50, 3)
    return {
        "images": tiles,
        "labels": labels,
        "groups": np.array(slides),
        "class_names": class_names,
    }


def _arrays(
    root: Path | None, dataset: str, make: Callable[[zipfile.ZipFile], Arrays], *names: str
) -> Arrays:
    """From the official archive, or a file of these other `names`. An .npz holds them ready."""
    download = DOWNLOADS[dataset]
    root = root or downloads.download(dataset, [download])
    if not (path := sources.find(root, (dataset, "."), [*names, download.name])):
        advice = downloads.instructions(dataset, [download], root)
        raise InputError(f"{root} has no {download.name}. {advice}")
    with sources.naming(path):
        if path.suffix == ".npz":
            with np.load(path) as file:
                return dict(file)
        with zipfile.ZipFile(path) as archive:
            return make(archive)


def load_eurosat(root: Path | None) -> Dataset:
    arrays = _arrays(root, "eurosat", _eurosat_arrays, "eurosat-32px.npz", "EuroSAT_RGB.zip")
    train, test = (Part.of(arrays[f"x_{part}"], arrays[f"y_{part}"]) for part in EUROSAT_NUMBERS)
    return Dataset("eurosat_32px", tuple(arrays["class_names"].tolist()), train, test)


def load_histology(root: Path | None) -> Dataset:
    """Its groups are the slides."""
    arrays = _arrays(root, "histology", _histology_arrays, "histology-50px.npz")
    tiles = Part.of(arrays["images"], arrays["labels"], arrays["groups"].astype(str))
    held, class_names = np.isin(arrays["groups"], TEST_SLIDES), arrays["class_names"].tolist()
    return Dataset("histology_50px", tuple(class_names), tiles.subset(~held), tiles.subset(held))
