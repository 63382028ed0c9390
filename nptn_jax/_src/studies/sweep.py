"""Runs a study, skipping what is finished and resuming the rest."""

import dataclasses
import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from nptn_jax._src import files
from nptn_jax._src.data import load
from nptn_jax._src.data.dataset import Dataset
from nptn_jax._src.errors import NptnError
from nptn_jax._src.runs.spec import Spec
from nptn_jax._src.studies import catalog
from nptn_jax._src.studies.plan import plan
from nptn_jax._src.studies.report import Report, report
from nptn_jax._src.training import parallel
from nptn_jax._src.training.loop import Options
from nptn_jax._src.training.train import train_spec


def identity(spec: Spec) -> str:
    """Names a run by its config and data. Settings left at their defaults are not part of it, so
    a setting added later renames no run."""
    config = spec.config
    fields = dataclasses.fields(config)
    settings = {
        f.name: getattr(config, f.name) for f in fields if getattr(config, f.name) != f.default
    }
    text = json.dumps([settings, spec.data_checksum], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _say(message: str) -> None:
    if parallel.is_first_host():
        print(message, file=sys.stderr, flush=True)


def run_study(
    name: str,
    workdir: files.PathLike,
    *,
    preset: str = "cpu",
    data_dir: files.PathLike | None = None,
    progress: bool = True,
    **selection: Any,
) -> Report | None:
    """Runs one of the paper's experiments and reports it, as `nptn study` does.

    Args:
        name: "cifar10", "eth80", "mnist_rotation", "mnist_translation" or "capsules".
        workdir: Gets one folder a run, and the report.
        preset: "paper" for the full protocol, "cpu" for a short one, "smoke" for a few steps.
        data_dir: As in `load_dataset`.
        progress: Whether to show progress bars.
        **selection: `variants` and `conditions` (lists of names); `controls` (add Maxout and the
            quarter-turn TN); `seeds` (how many); `epochs`, `reduction`, `dtype` and
            `implementation` (as in `Config`); `num_shards` and `shard` (take every n-th run).

    Returns:
        The report of all finished runs in `workdir`. None on hosts other than the first, and for
        a shard without runs.

    Raises:
        NptnError: At the end, if any run failed. The others are kept and reported.
    """
    study, folder = catalog.get(name), files.absolute(workdir)
    runs = plan(study, preset=preset, **selection)
    datasets: dict[str | None, Dataset] = {}
    failures = []
    for number, run in enumerate(runs, 1):
        if run.config.split not in datasets:
            datasets[run.config.split] = load.load(run.config.dataset, run.config, data_dir)
        data = datasets[run.config.split]
        place = {
            "name": name,
            "variant": run.variant,
            "condition": run.condition,
            "seeds": run.seeds,
        }
        try:
            spec = Spec.of(run.config, data)
            run_folder = folder / f"{run.name}-{identity(spec)}"
            result = train_spec(run_folder, spec, data, Options(progress=progress), place).result
            assert result is not None
            outcome = f"test {study.metric} {study.value(result):.4g}"
        except Exception as error:  # Whatever ends one run must not lose the others.
            outcome = f"FAILED: {error}"
            failures.append(f"{run.name}: {type(error).__name__}: {error}")
        _say(f"[{number}/{len(runs)}] {run.name}: {outcome}")

    written = _report(folder) if len(failures) < len(runs) and parallel.is_first_host() else None
    if failures:
        raise NptnError("\n  ".join([f"{len(failures)} of {len(runs)} runs failed:", *failures]))
    return written


def _report(folder: Path) -> Report:
    # Of shards that end together, the last to write must be the last to read.
    with files.lock(folder / ".report.lock"):
        return report(folder)


def plan_study(name: str, *, preset: str = "cpu", **selection: Any) -> list[str]:
    """The names of the runs that `run_study` would make: a dry run, which needs no data.

    Example:
        >>> plan_study("eth80", seeds=1, conditions=["image"])
        ['conv-image-100ep-seed0', 'nptn_3_3-image-100ep-seed0']
    """
    return [run.name for run in plan(catalog.get(name), preset=preset, **selection)]
