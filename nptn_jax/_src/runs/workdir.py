"""A run's folder: who may write to it, and its records."""

import contextlib
import json
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nptn_jax._src import files
from nptn_jax._src.errors import InputError, NptnError, check_count, check_number
from nptn_jax._src.runs import migrate
from nptn_jax._src.runs.spec import SPEC_KEYS, RunSpec, differences
from nptn_jax._src.scoring import metrics

SPEC, RESULT, METRICS, CHECKPOINTS = "run.json", "result.json", "metrics.jsonl", "checkpoints"
CURVES, SAMPLES = "learning_curve.png", "augmentation.png"
FINGERPRINTS, PREDICTIONS = "fingerprints.safetensors", "predictions.safetensors"
START = "start.safetensors"  # the first weights, of a run that took them from elsewhere


Row = dict[str, float]  # one epoch's line of metrics.jsonl
Result = dict[str, Any]  # the content of result.json, whose keys docs/formats.md lists


@contextlib.contextmanager
def locked(workdir: Path) -> Iterator[None]:
    """Holds the folder, or refuses if another process does."""
    workdir.mkdir(parents=True, exist_ok=True)
    lock = files.lock(workdir / ".lock")
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        raise NptnError(f"another process is training in the workdir {workdir}") from None
    try:
        yield
    finally:
        lock.release()


def read_run_record(path: Path, required: Iterable[str] = ()) -> dict[str, Any]:
    record = files.read_record(path, required)
    with files.damaged(path):
        return migrate.run_record(record)


def read_spec(workdir: Path) -> RunSpec | None:
    """Returns the run that the folder holds. A result.json describes its run by itself."""
    for path in (workdir / SPEC, workdir / RESULT):
        if path.is_file():
            record = read_run_record(path, SPEC_KEYS)
            with files.damaged(path):
                return RunSpec.from_record(record)
    return None


def different_run(workdir: Path, changes: Iterable[str]) -> InputError:
    listed = "".join(f"\n  {line}" for line in changes)
    return InputError(f"the workdir {workdir} holds a different run; choose another.{listed}")


def check_same(workdir: Path, stored: RunSpec, wanted: RunSpec) -> None:
    """Refuses to go on with a stored run as another one, and names the way on."""
    changes = differences(stored, wanted)
    if len(changes) == 1 and stored.data_checksum != wanted.data_checksum:
        changes.append(
            "Its images or their parts are not those that it began with: either the data has "
            "changed, or this release reads or splits it otherwise (see CHANGELOG.md). The run "
            "still opens, predicts and exports. To go on from its weights, train in a new workdir "
            f"with {shlex.quote(f'--init_from={workdir}')}"
        )
    if changes:
        raise different_run(workdir, changes)


def claim(workdir: Path, spec: RunSpec) -> None:
    """Makes the folder this run's, unless it holds another."""
    stored = read_spec(workdir)
    if stored is None:
        ours = (METRICS, CHECKPOINTS, CURVES, FINGERPRINTS, PREDICTIONS, START)
        if taken := [name for name in ours if (workdir / name).exists()]:
            raise InputError(
                f"the workdir {workdir} holds {taken[0]} but no {SPEC}; choose another"
            )
    else:
        check_same(workdir, stored, spec)
    if stored is None or not (workdir / RESULT).exists():
        files.write_record(workdir / SPEC, spec.record())


def has_test(result: Result) -> bool:
    return result["config"].get("test_fraction") != 0


def _scored_parts(result: Result) -> list[str]:
    is_scored = {"test": has_test(result), "validation": "validation_error" in result}
    return [part for part in is_scored if is_scored[part]]


def check_scores(result: Result) -> None:
    """Checks the fields of a result that reports use."""
    for part in _scored_parts(result):
        for key in (f"{part}_error", f"{part}_loss"):
            check_number(key, result[key])
        for key in result.keys() & {f"{part}_{metric}" for metric in metrics.recorded()}:
            check_number(key, result[key])
    for key in (key for key in result if key.endswith("_interval")):
        low, high = result[key]
        check_number(key, low + high)
    for key in (key for key in result if key.endswith("_calibration_error")):
        check_number(key, result[key])
    for key in (key for key in result if key.startswith("ranges/")):
        check_number(key, result[key])
    for count in [*result["class_counts"], *result.get("groups", {}).values()]:
        check_count("a count of images or groups", count, 0)
    if not isinstance(result.get("data_notes", {}), dict):
        raise ValueError("data_notes must be sentences by their heading")
    for key in ("num_filters", "num_params"):
        check_count(key, result[key], 0)
    for key in ("multiply_adds", "step_ms", "train_seconds"):
        if result.get(key) is not None:
            check_number(key, result[key])


def read_result(workdir: Path) -> Result | None:
    path = workdir / RESULT
    if not path.exists():
        return None
    result = read_run_record(path, ("config", "implementation"))
    with files.damaged(path):
        check_scores(result)
        for key in ("train_seconds", *(f"num_{part}" for part in _scored_parts(result))):
            check_number(key, result[key])
    return result


def read_metrics(workdir: Path) -> list[Row]:
    path = workdir / METRICS
    with files.damaged(path):
        lines = path.read_bytes().splitlines() if path.exists() else []
        return [dict(json.loads(line)) for line in lines if line.strip()]


def write_metrics(workdir: Path, rows: list[Row]) -> None:
    files.write_text(workdir / METRICS, "".join(json.dumps(row) + "\n" for row in rows))
