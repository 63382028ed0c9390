"""What a run's result says of its data and its last weights, once training has ended."""

import dataclasses
from collections.abc import Mapping

from nptn_jax._src.data.account import account
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.runs.workdir import Result
from nptn_jax._src.scoring import calibration
from nptn_jax._src.scoring.predictions import Predictions


def _calibrated_on(job: Job) -> str | None:
    """Names the part that the temperature is fitted on, or "folds" if cross-validation gave it."""
    if job.temperature:
        return "folds"
    if len(job.data.validation or ()) >= calibration.LEAST_VALIDATION_IMAGES:
        return "validation"
    return None if job.data.test is None else "test"


def calibrated(job: Job, found: Mapping[str, Predictions]) -> RunSpec:
    """Gives the run its temperature. `found` are the raw predictions of each held-out part."""
    part = _calibrated_on(job) or ""
    temperature = calibration.temperature(found[part]) if part in found else job.temperature
    return dataclasses.replace(job.spec, temperature=temperature)


def assessed(job: Job, spec: RunSpec, found: Mapping[str, Predictions]) -> Result:
    """Returns each held-out part's intervals, calibration error and missing classes."""
    fitted_on = _calibrated_on(job)
    result: Result = {"calibrated_on": fitted_on} if spec.temperature else {}
    for name, predictions in found.items():
        said = spec.assess(predictions, job.data.parts()[name], name == fitted_on)
        result |= {f"{name}_{key}": value for key, value in said.items()}
    return result


def counts(job: Job) -> Result:
    """Counts each part's images and groups, and says what was done to the data."""
    parts = job.data.parts()
    result: Result = {f"num_{name}": len(part) for name, part in parts.items()}
    result |= {f"{name}_left_out": count for name, count in job.data.left_out.items()}
    if job.data.train.groups is not None:
        result["groups"] = {name: part.num_groups for name, part in parts.items()}
    result["data_notes"] = account(job.data)
    return result | ({} if job.trained.complete else {"trained_images_known": False})
