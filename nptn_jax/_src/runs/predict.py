"""`predict_files`: classifies image files with a run's own preprocessing."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from nptn_jax._src.data import images
from nptn_jax._src.errors import InputError
from nptn_jax._src.files import PathLike
from nptn_jax._src.runs.run import Run, as_run, batch_size


def _image_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if not path.is_dir():
        return [path]
    visible = list(images.visible_files(path))
    if not (found := list(filter(images.is_image, visible))):
        raise InputError(f"{path} holds no image")
    images.warn_of_skipped([file for file in visible if not images.is_image(file)])
    return found


def predict_files(
    run: Run | PathLike, paths: PathLike | Iterable[PathLike]
) -> list[tuple[str, str, float]]:
    """A row (path, class name, its probability) for each image, as `nptn predict` writes them.

    Args:
        run: A `Run`, or the folder of a run or an export.
        paths: Image files, and folders to search for them.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    found = [file for path in given for file in _image_files(Path(os.path.expanduser(path)))]
    run, rows = as_run(run), []
    if run.image_shape[-1] not in (1, 3):
        raise InputError(
            f"files are grey or RGB, and this run takes {run.image_shape[-1]} channels"
        )
    size = batch_size(len(found), run.image_shape)
    starts = range(0, len(found), size)
    doubts = images.Doubts()
    for start in tqdm(starts, "Predicting", leave=False, disable=None, delay=2):
        chunk = found[start : start + size]
        batch = np.stack([images.read(path, run.image_shape, doubts=doubts) for path in chunk])
        for path, probabilities in zip(chunk, run.predict(batch), strict=True):
            best = int(probabilities.argmax())
            rows.append((str(path), run.class_names[best], float(probabilities[best])))
    doubts.warn()
    return rows
