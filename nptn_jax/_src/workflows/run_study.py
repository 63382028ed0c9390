"""`run_study`: plans a study, trains its runs, and reports them."""

import contextlib
import inspect
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from nptn_jax._src import files, hosts
from nptn_jax._src.errors import NptnError, check_names
from nptn_jax._src.launch.options import Callback, Options
from nptn_jax._src.reports.report import FILES, Report, report
from nptn_jax._src.runs import outputs
from nptn_jax._src.runs import workdir as records
from nptn_jax._src.studies import catalog
from nptn_jax._src.studies.plan import PlannedRun, plan
from nptn_jax._src.studies.study import Study
from nptn_jax._src.studies.sweep import Sweep


@contextlib.contextmanager
def _unoptimized() -> Iterator[None]:
    """Turns XLA's optimisations off, whose time a smoke run's few steps could never repay."""
    option = "jax_disable_most_optimizations"
    before = jax.config.read(option)
    jax.config.update(option, True)
    try:
        yield
    finally:
        jax.config.update(option, before)


def _train(sweep: Sweep, runs: Sequence[PlannedRun]) -> dict[str, Exception]:
    """Trains the runs, says how each one ends, and returns the errors by the runs' names."""
    errors = {}
    for number, (run, outcome) in enumerate(sweep.run(runs), 1):
        if isinstance(outcome, Exception):
            errors[str(run)] = outcome
            outcome = f"FAILED: {outcome}"
        if hosts.is_first_host():
            print(f"[{number}/{len(runs)}] {run}: {outcome}", file=sys.stderr, flush=True)
    return errors


def run_study(
    name: str | Study,
    workdir: files.PathLike,
    *,
    preset: str = "cpu",
    data_dir: files.PathLike | None = None,
    together: int | None = None,
    progress: bool = True,
    tensorboard: bool = False,
    callback: Callback | None = None,
    **selection: Any,
) -> Report | None:
    """Runs a study and reports it, as `nptn study` does.

    Args:
        name: A `Study`, its `module:name`, or the name of a built-in one, such as "eth80".
        workdir: Gets one folder a run, and the report.
        preset: "paper" for the full protocol, "cpu" for a short one, "smoke" for a few steps. A
            study without presets runs as it is defined under both of the first two.
        data_dir: As in `load_dataset`.
        together: The most runs to train in one compiled program. By default an accelerator takes
            as many as fit its memory, and a CPU one. It changes results only by rounding.
        progress: Whether to show progress bars.
        tensorboard, callback: As in `train`, for each run. An error in the callback ends only the
            run that it was called for.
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
    options = Options(
        together=together, progress=progress, tensorboard=tensorboard, callback=callback
    )
    sweep = Sweep(study, folder, data_dir, options)
    if runs:  # Data that is missing should be said once, not for every run.
        sweep.jobs.read(runs[0])
    with _unoptimized() if preset == "smoke" else contextlib.nullcontext():
        errors = _train(sweep, runs)
    failures = [f"{run}: {type(error).__name__}: {error}" for run, error in errors.items()]

    finished = runs and hosts.is_first_host() and any(folder.glob(f"*/{records.RESULT}"))
    written = _report(folder) if finished else None
    if lines := [*failures, *sweep.untuned_cells()]:
        count = max(len(failures), 1)
        message = "\n  ".join([f"{count} of {len(runs)} runs failed:", *lines])
        raise NptnError(message) from next(iter(errors.values()), None)
    return written


def _plan(study: Study, preset: str, selection: dict[str, Any]) -> list[PlannedRun]:
    check_names("argument", selection, list(inspect.signature(plan).parameters)[2:])
    return plan(study, preset=preset, **selection)


def _report(folder: Path) -> Report:
    # Of shards that end together, the last to write must be the last to read.
    with files.lock(folder / ".report.lock"):
        return report(folder)


def plan_study(name: str | Study, *, preset: str = "cpu", **selection: Any) -> list[str]:
    """Names the runs that `run_study` would make. It is a dry run, which needs no data.

    Of a pretrained DINOv2 it reads the config.json, which may take a download.

    Example:
        >>> plan_study("eth80", seeds=1, conditions=["image"])
        ['conv-image-100ep-seed0', 'nptn_3_3-image-100ep-seed0']
    """
    return [str(run) for run in _plan(catalog.get(name), preset, selection)]
