"""The fingerprints of the images that a run, and the runs that it continues, were trained on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.data.selection import NO_IMAGES
from nptn_jax._src.runs import weights, workdir


class TrainedImages(NamedTuple):
    own: np.ndarray = NO_IMAGES
    inherited: np.ndarray = NO_IMAGES
    complete: bool = True  # False if some run among them left no record of its images

    @property
    def all(self) -> np.ndarray:
        return np.union1d(self.own, self.inherited)


def write(folder: Path, trained: TrainedImages) -> None:
    arrays = {"own": np.unique(trained.own), "inherited": np.unique(trained.inherited)}
    with files.atomic(folder / workdir.FINGERPRINTS) as scratch:
        weights.write(scratch, arrays | {"complete": np.array([trained.complete])})


def read(folder: Path) -> TrainedImages | None:
    if not (path := folder / workdir.FINGERPRINTS).exists():
        return None
    arrays = weights.read(path)
    with files.damaged(path):
        return TrainedImages(arrays["own"], arrays["inherited"], bool(arrays["complete"][0]))
