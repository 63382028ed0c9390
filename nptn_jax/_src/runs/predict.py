"""`predict_files`: classifies image files with a run's own preprocessing."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from nptn_jax._src.data import listing
from nptn_jax._src.data.originals import ImageFiles
from nptn_jax._src.errors import InputError
from nptn_jax._src.files import PathLike
from nptn_jax._src.runs.run import Run, as_run, batch_size


def _image_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if not path.is_dir():
        return [path]
    visible = list(listing.visible_files(path))
    if not (found := list(filter(listing.is_image, visible))):
        raise InputError(f"{path} holds no image")
    listing.warn_of_skipped([file for file in visible if not listing.is_image(file)])
    return found


def predict_files(
    run: Run | PathLike, paths: PathLike | Iterable[PathLike], *, average: str | int | None = None
) -> list[tuple[str, str, float]]:
    """A row (path, class name, its probability) for each image, as `nptn predict` writes them.

    Args:
        run: A `Run`, or the folder of a run or an export.
        paths: Image files, and folders to search for them.
        average: A group or a number of draws, as in `Run.averaged`.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    found = [file for path in given for file in _image_files(Path(os.path.expanduser(path)))]
    run, rows = as_run(run).averaged(average), []
    size = batch_size(len(found), run.image_shape)
    prepared = (image for _, image in ImageFiles(None, found).each(run._spec.preparation))
    names = iter(tqdm(found, "Predicting", leave=False, disable=None, delay=2))
    while batch := list(itertools.islice(prepared, size)):
        for probabilities in run._probabilities(np.stack(batch)):
            best = int(probabilities.argmax())
            rows.append((str(next(names)), run.class_names[best], float(probabilities[best])))
    return rows
