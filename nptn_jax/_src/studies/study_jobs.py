"""Turns a study's planned runs into jobs, and reads each dataset only once for them."""

import contextlib
import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.config import DataSettings
from nptn_jax._src.data import load
from nptn_jax._src.data.dataset import Dataset, SourceData
from nptn_jax._src.data.seen import Seen
from nptn_jax._src.data.selection import data_settings, select
from nptn_jax._src.errors import InputError
from nptn_jax._src.recipes.given_settings import given_config
from nptn_jax._src.recipes.jobs import Job, make_job
from nptn_jax._src.studies.plan import PlannedRun
from nptn_jax._src.studies.stored_runs import StoredRuns
from nptn_jax._src.studies.study import Study

_MOST_SHARED = 0.05  # A few stray copies cannot sway the choice among a few values.


def _check_apart(data: Dataset) -> None:
    assert data.validation is not None
    if data.test is None:
        return
    if np.mean(shared := data.test.is_among(data.validation.fingerprints)) > _MOST_SHARED:
        raise InputError(
            f"{shared.sum():,} of the {len(shared):,} test images of {data.name} are validation "
            "images too, so tuning would flatter the test score. Give each part its own images"
        )


def _source_key(source: load.Source, config: DataSettings) -> Hashable:
    in_memory = config.dataset == "arrays" or isinstance(source, Dataset)
    settings = (getattr(config, name) for name in DataSettings.names(reader=True))
    return id(source) if in_memory else None, *settings


def source_key(run: PlannedRun) -> Hashable:
    """Returns a value that is equal for runs that read the same images."""
    config, source = given_config(dict(run.settings))
    return _source_key(source, config.only(DataSettings))


class StudyJobs:
    """Runs of one dataset follow each other, so it keeps the data that it has read last."""

    def __init__(self, study: Study, stored: StoredRuns, data_dir: files.PathLike | None) -> None:
        self._study, self._stored, self._data_dir = study, stored, data_dir
        self._found: tuple[Hashable, SourceData] | None = None
        self._selected: tuple[object, Dataset] | None = None  # the last choice among those images

    def _read(
        self, source: load.Source, config: DataSettings, data_dir: files.PathLike | None
    ) -> SourceData:
        key = _source_key(source, config)
        if self._found is None or self._found[0] != key:
            self._found, self._selected = (key, load.read(source, config, data_dir)), None
        return self._found[1]

    def _select(self, found: SourceData, config: DataSettings, inherited: Seen) -> Dataset:
        preparation = next(iter(found.parts.values())).preparation
        key = data_settings(config), preparation, [hashes.tobytes() for hashes in inherited]
        if self._selected is None or self._selected[0] != key:
            self._selected = key, select(found, config, inherited)
        return self._selected[1]

    def read(self, run: PlannedRun) -> None:
        """Reads a run's data now, and raises if it is missing."""
        config, source = given_config(dict(run.settings))
        self._read(source, config.only(DataSettings), self._data_dir)

    def job(self, run: PlannedRun, tuned: Mapping[str, Any]) -> Job:
        """Returns the run's job, with the `tuned` values.

        A stored run keeps the defaults that it began with, and a new one gets today's.
        """
        given = {**run.settings, **tuned}
        job = self._job_of(run, given)
        for earlier in self._stored.earlier_defaults(run, job.spec, given):
            for name in earlier.keys() & given.keys():  # the model's and the layer's options
                earlier[name] = {**(earlier[name] or {}), **(given[name] or {})}
            with contextlib.suppress(InputError):
                begun = self._job_of(run, given | earlier)
                if self._stored.holds(run, begun.spec):
                    spec = dataclasses.replace(begun.spec, earlier_defaults=tuple(earlier))
                    return begun._replace(spec=spec)
        return job

    def _job_of(self, run: PlannedRun, settings: dict[str, Any]) -> Job:
        config, source = given_config(settings)
        if run.overrides["smoke"]:
            found = self._read(source, config.only(DataSettings), self._data_dir)
            count = max(config.max_examples or 0, len(found.class_names))
            config = dataclasses.replace(config, max_examples=count)
        trains_on_all = run.trial is None and run.settings.get("validation_fraction") == 0
        tunes = bool(self._study.tune) and not trains_on_all
        validates = tunes or self._study.part == "validation"
        job = make_job(config, source, self._data_dir, self._read, self._select, validates)
        if tunes:
            _check_apart(job.data)
        return job
