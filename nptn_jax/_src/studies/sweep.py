"""Runs a study, skipping what is finished and resuming the rest."""

import collections
import contextlib
import dataclasses
import inspect
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nptn_jax._src import files, hosts, references
from nptn_jax._src.config import DataSettings
from nptn_jax._src.data import load
from nptn_jax._src.data.dataset import Dataset, SourceData
from nptn_jax._src.data.seen import Seen
from nptn_jax._src.data.selection import data_settings, select
from nptn_jax._src.errors import Diverged, InputError, NptnError, check_names
from nptn_jax._src.launch.train import given_config, train_job
from nptn_jax._src.recipes.jobs import Job, make_job
from nptn_jax._src.reports.report import FILES, Report, report
from nptn_jax._src.runs import outputs
from nptn_jax._src.runs import workdir as records
from nptn_jax._src.studies import catalog
from nptn_jax._src.studies.averaged import averaged_scores
from nptn_jax._src.studies.plan import PlannedRun, plan
from nptn_jax._src.studies.stored_runs import StoredRuns
from nptn_jax._src.studies.study import Study, best_trial, for_tuning, score
from nptn_jax._src.training.loop import LoopOptions

VALIDATION_FRACTION = 0.1  # where a study needs validation data and names none
_MOST_SHARED = 0.05  # A few stray copies cannot sway the choice among a few values.


def _say(message: str) -> None:
    if hosts.is_first_host():
        print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def _unoptimized() -> Iterator[None]:
    """A smoke run's few steps could never repay the time that XLA takes to optimise them."""
    option = "jax_disable_most_optimizations"
    before = jax.config.read(option)
    jax.config.update(option, True)
    try:
        yield
    finally:
        jax.config.update(option, before)


def _check_apart(data: Dataset) -> None:
    assert data.validation is not None
    if np.mean(shared := data.test.is_among(data.validation.fingerprints)) > _MOST_SHARED:
        raise InputError(
            f"{shared.sum():,} of the {len(shared):,} test images of {data.name} are validation "
            "images too, so tuning would flatter the test score. Give each part its own images"
        )


class Sweep:
    """Carries out planned runs, in their order."""

    def __init__(
        self,
        study: Study,
        folder: Path,
        data_dir: Any,
        options: LoopOptions,
    ) -> None:
        self._study, self._folder, self._data_dir, self._options = study, folder, data_dir, options
        self._stored = StoredRuns(folder)
        self._found: tuple[Any, SourceData] | None = None
        self._selected: tuple[Any, Dataset] | None = None  # of those, with its checksum
        # By cell: each finished trial's result, with its values.
        self._trials: dict[tuple[str, str], list[dict[str, Any]]] = collections.defaultdict(list)
        own = not any(study is builtin for builtin in catalog.builtin())
        self._definition = references.plain(vars(study)) if own else None

    def _read(self, source: Any, config: DataSettings, data_dir: Any) -> SourceData:
        """Runs of one dataset follow each other, so the latest is kept."""
        in_memory = config.dataset == "arrays" or isinstance(source, Dataset)
        key = (
            id(source) if in_memory else None,
            *(getattr(config, n) for n in DataSettings.names(reader=True)),
        )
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
        config, source = given_config(dict(run.settings))
        self._read(source, config.only(DataSettings), self._data_dir)

    def _job(self, run: PlannedRun, tuned: Mapping[str, Any]) -> Job:
        """A stored run keeps the defaults that it began with, and a new one gets today's."""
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
        found, loaded = (
            self._read(source, config.only(DataSettings), self._data_dir),
            isinstance(source, Dataset),
        )
        trains_on_all = run.trial is None and run.settings.get("validation_fraction") == 0
        tunes = self._study.tune and not trains_on_all
        validates = tunes or self._study.part == "validation"
        if validates and not (
            config.validation_fraction or {"validation", "test"} <= {*found.parts}
        ):
            if loaded:
                raise InputError(f"the study needs validation data; load {found.name} with some")
            config = dataclasses.replace(config, validation_fraction=VALIDATION_FRACTION)
        if run.overrides["smoke"]:
            count = max(config.max_examples or 0, len(found.class_names))
            config = dataclasses.replace(config, max_examples=count)
        job = make_job(config, source, self._data_dir, self._read, self._select)
        if tunes:
            _check_apart(job.data)
        return job

    def located(self, run: PlannedRun) -> tuple[Path, Job]:
        """The folder and the job of a run that is not tuned."""
        job = self._job(run, {})
        return self._stored.folder_for(run, job.spec)[0], job

    def _tuned(self, run: PlannedRun) -> dict[str, Any]:
        if run.trial is not None:
            return dict(run.trial)
        if (trials := self._trials.get((run.variant, run.condition))) is None:
            return {}
        if not trials:
            raise NptnError("none of the values to tune gave a result")
        return best_trial(self._study, trials)["values"]

    def run(self, run: PlannedRun) -> str:
        """Trains it, and returns its outcome in words."""
        trials = [] if run.trial is None else self._trials[run.variant, run.condition]
        tuned = self._tuned(run)
        job = self._job(run, tuned)
        position = {
            key: getattr(run, key) for key in ("variant", "condition", "seeds", "overrides")
        }
        position = {"name": self._study.name, **position, "tuned": references.plain(tuned)}
        if run.cut_short:
            position["cut_short"] = True
        if self._definition:
            position["definition"] = self._definition
        position["defined_at"] = time.time()
        folder, shares_name_with_other_code = self._stored.folder_for(run, job.spec)
        try:
            trained = train_job(folder, job, self._options, position)
        except Diverged:
            if run.trial is None:
                raise
            return "diverged, so it is not chosen"
        assert trained.result is not None
        result, changes = trained.result, {}
        stored = references.plain(result.get("study", {}).get("definition"))
        # A report shows first what was asked for last.
        if shares_name_with_other_code or repr(stored) != repr(self._definition):
            changes["study"] = position
        if (draws := self._study.average) and result.get("averaged", {}).get("draws") != draws:
            changes["averaged"] = averaged_scores(trained, job.data, draws)
        result = result | changes
        if changes and hosts.is_first_host():
            files.write_record(folder / records.RESULT, result)
        trials.append(result | {"values": tuned})
        study = self._study
        if run.trial is not None:  # Its test score must not sway anyone.
            study = for_tuning(study, [result])
        averaged = f", {score(study, result['averaged']):.4g} averaged" if study.average else ""
        return f"{study.part} {study.metric.replace('_', ' ')} {score(study, result):.4g}{averaged}"

    def untuned_cells(self) -> list[str]:
        return [
            f"{v}-{c}: no value to tune gave a result"
            for (v, c), t in self._trials.items()
            if not t
        ]


def run_study(
    name: str | Study,
    workdir: files.PathLike,
    *,
    preset: str = "cpu",
    data_dir: files.PathLike | None = None,
    progress: bool = True,
    **selection: Any,
) -> Report | None:
    """Runs a study and reports it, as `nptn study` does.

    Args:
        name: A `Study`, its `module:name`, or the name of a built-in one, such as "eth80".
        workdir: Gets one folder a run, and the report.
        preset: "paper" for the full protocol, "cpu" for a short one, "smoke" for a few steps. A
            study without presets runs as it is defined under both of the first two.
        data_dir: As in `load_dataset`.
        progress: Whether to show progress bars.
        **selection: `variants` and `conditions` (lists of names); `controls` (add the study's
            controls, such as Maxout); `rivals` (add the methods that the paper quotes for ETH-80);
            `seeds` (how many); `epochs`, `reduction`, `dtype` and
            `implementation` (as in `Config`); `num_shards` and `shard` (take every n-th run).

    Returns:
        The report of all finished runs in `workdir`. None on hosts other than the first, and for
        a shard without runs.

    Raises:
        NptnError: At the end, if any run failed. The others are kept and reported.
    """
    study, folder = catalog.get(name), files.workdir(workdir)
    runs = _plan(study, preset, selection)
    hosts.on_first_host(lambda: outputs.check(folder, FILES))
    sweep = Sweep(study, folder, data_dir, LoopOptions(progress=progress))
    if runs:  # Data that is missing should be said once, not for every run.
        sweep.read(runs[0])
    failures, first_error = [], None
    for number, run in enumerate(runs, 1):
        try:
            with _unoptimized() if preset == "smoke" else contextlib.nullcontext():
                outcome = sweep.run(run)
        except Exception as error:  # Whatever ends one run must not lose the others.
            outcome, first_error = f"FAILED: {error}", first_error or error
            failures.append(f"{run}: {type(error).__name__}: {error}")
        _say(f"[{number}/{len(runs)}] {run}: {outcome}")

    finished = runs and hosts.is_first_host() and any(folder.glob(f"*/{records.RESULT}"))
    written = _report(folder) if finished else None
    if lines := [*failures, *sweep.untuned_cells()]:
        count = max(len(failures), 1)
        message = "\n  ".join([f"{count} of {len(runs)} runs failed:", *lines])
        raise NptnError(message) from first_error
    return written


def _plan(study: Study, preset: str, selection: dict[str, Any]) -> list[PlannedRun]:
    check_names("argument", selection, list(inspect.signature(plan).parameters)[2:])
    return plan(study, preset=preset, **selection)


def _report(folder: Path) -> Report:
    # Of shards that end together, the last to write must be the last to read.
    with files.lock(folder / ".report.lock"):
        return report(folder)


def plan_study(name: str | Study, *, preset: str = "cpu", **selection: Any) -> list[str]:
    """The names of the runs that `run_study` would make: a dry run, which needs no data.

    Example:
        >>> plan_study("eth80", seeds=1, conditions=["image"])
        ['conv-image-100ep-seed0', 'nptn_3_3-image-100ep-seed0']
    """
    return [str(run) for run in _plan(catalog.get(name), preset, selection)]
