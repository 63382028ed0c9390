"""`predict_files`: classifies image files with a run's own preprocessing."""

import contextlib
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np

from nptn_jax._src.data import listing, table
from nptn_jax._src.data.originals import ImageFiles
from nptn_jax._src.errors import InputError, check_choice, check_count
from nptn_jax._src.files import PathLike
from nptn_jax._src.names import TABLES
from nptn_jax._src.runs.run import Run, as_run
from nptn_jax._src.scoring import inference


def _image_files(path: Path, image_key: str | None) -> list[Path]:
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if not path.is_dir():
        return table.files_of(path, image_key) if path.suffix.lower() in TABLES else [path]
    visible = list(listing.visible_files(path))
    if not (found := list(filter(listing.is_image, visible))):
        raise InputError(f"{path} holds no image")
    listing.check_skipped([file for file in visible if not listing.is_image(file)])
    return found


def _threshold(given: float | str, class_names: tuple[str, ...]) -> tuple[int, float]:
    """Returns the class that a threshold is for, and the probability from which it is chosen."""
    if len(class_names) != 2:
        raise InputError(f"threshold needs a run of two classes, and this has {len(class_names)}")
    name, is_named, number = str(given).rpartition("=")
    name = name if is_named else class_names[1]
    check_choice("the threshold's class", name, class_names)
    with contextlib.suppress(ValueError):
        if 0 <= float(number) <= 1:
            return class_names.index(name), float(number)
    raise InputError(f"threshold must be a probability, as in 0.3 or {name}=0.3; got {given!r}")


def predict_files(
    run: Run | PathLike,
    paths: PathLike | Iterable[PathLike],
    *,
    top: int | str = 1,
    average: str | int | None = None,
    image_key: str | None = None,
    threshold: float | str | None = None,
) -> list[tuple[str, str, float]]:
    """A row (path, class name, its probability) for each image, as `nptn predict` writes them.

    Args:
        run: A `Run`, or the folder of a run or an export.
        paths: Image files, folders to search for them, and tables that name them.
        top: The rows for each image, most likely first: a number, or "all".
        average: A group or a number of draws, as in `Run.averaged`.
        image_key: A table's column of files. The default is the run's, or one with an obvious name.
        threshold: For two classes: the second class is chosen from this probability on, in place
            of 0.5. As text it may name either class, as in "tumour=0.3".
    """
    run, rows = as_run(run).averaged(average), []
    image_key = image_key or run.config.image_key
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    expanded = (Path(os.path.expanduser(path)) for path in given)
    found = [file for path in expanded for file in _image_files(path, image_key)]
    top = int(top) if isinstance(top, str) and top.isdecimal() else top
    count = len(run.class_names) if top == "all" else check_count("top", top)
    rule = None if threshold is None else _threshold(threshold, run.class_names)
    prepared = ImageFiles(None, found).checked(run.spec.preparation)
    variables, names = jax.device_put(run.variables), iter(found)
    for logits in inference.by_batch(
        lambda images, _: run.predictor.logits(variables, images),
        lambda ids: np.stack(list(itertools.islice(prepared, len(ids)))),
        len(found),
        inference.batch_size(len(found), run.image_shape),
        "Predicting",
    ):
        rankings = np.argsort(-logits, kind="stable")[:, :count]  # Probabilities may round alike.
        for probabilities, best in zip(run.predictor.probabilities(logits), rankings, strict=True):
            if rule:
                label, least = rule
                chosen = label if probabilities[label] >= least else 1 - label
                best = np.array([chosen, 1 - chosen])[:count]
            name = str(next(names))
            rows += [(name, run.class_names[i], float(probabilities[i])) for i in best]
    return rows
