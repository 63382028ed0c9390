"""Prepares the run that ends a comparison: its best variant, on all the images of its folds."""

import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path

from nptn_jax._src import files, hosts
from nptn_jax._src.launch.options import Assignment
from nptn_jax._src.recipes.given_settings import given_config
from nptn_jax._src.recipes.jobs import make_job
from nptn_jax._src.runs import workdir
from nptn_jax._src.runs.spec import RunSpec, differences
from nptn_jax._src.setting_rules import searches
from nptn_jax._src.studies.study import Settings


def _usual_ranges(folds: Sequence[Assignment]) -> dict[str, float]:
    """Returns the middle one of the ranges that the folds' searches found, for each name."""
    results = hosts.on_first_host(
        lambda: [workdir.read_result(fold.folder) or {} for fold in folds]
    )
    return {
        name: statistics.median_low(result.get(f"ranges/{name}", given) for result in results)
        for name, given in folds[0].job.spec.ranges.items()
    }


def _folder_for(spec: RunSpec, parent: Path) -> Path:
    """Returns `best`, or the next of `best-2` and so on if that holds an earlier winner."""

    def is_free(name: str) -> bool:
        stored = workdir.read_spec(parent / name)
        return stored is None or not differences(stored, spec)

    names = itertools.chain(["best"], (f"best-{number}" for number in itertools.count(2)))
    return parent / hosts.on_first_host(lambda: next(filter(is_free, names)))


def assignment(
    settings: Settings,
    folds: Sequence[Assignment],
    temperature: float | None,
    parent: Path,
    data_dir: files.PathLike | None,
) -> Assignment:
    """Returns the run of a variant's `settings` that holds out none of the folds' images.

    It has no images to search for ranges or to calibrate on. So it takes the ranges of its `folds`,
    and the `temperature` of their held-out predictions.
    """
    first, own = folds[0].job, {**settings, "fold": None}
    if searches(first.spec.config.augment):
        own["augment"] = _usual_ranges(folds)
    if not first.data.source_sets_images_aside:
        own["test_fraction"] = 0
    job = make_job(*given_config(own), data_dir)._replace(temperature=temperature)
    return Assignment(_folder_for(job.spec, parent), job)
