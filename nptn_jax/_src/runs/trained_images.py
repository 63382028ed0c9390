"""Hashes of the images and groups that a run, and the runs that it continues, were trained on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.data.seen import NOTHING, Seen
from nptn_jax._src.runs import weights, workdir


class TrainedImages(NamedTuple):
    own: Seen = Seen()
    inherited: Seen = Seen()
    complete: bool = True  # False if some run among them left no record of its images
    has_groups: bool = True  # False if the record is older than the hashes of groups

    @property
    def all(self) -> Seen:
        return self.own | self.inherited


def write(folder: Path, trained: TrainedImages) -> None:
    arrays = {"complete": np.array([trained.complete])}
    for name, seen in (("own", trained.own), ("inherited", trained.inherited)):
        arrays[name] = np.unique(seen.images)
        if trained.has_groups:
            arrays[f"{name}_groups"] = np.unique(seen.groups)
    with files.atomic(folder / workdir.FINGERPRINTS) as scratch:
        weights.write(scratch, arrays)


def read(folder: Path) -> TrainedImages | None:
    if not (path := folder / workdir.FINGERPRINTS).exists():
        return None
    arrays = weights.read(path)
    with files.damaged(path):
        own, inherited = (
            Seen(arrays[name], arrays.get(f"{name}_groups", NOTHING))
            for name in ("own", "inherited")
        )
        return TrainedImages(own, inherited, bool(arrays["complete"][0]), "own_groups" in arrays)
