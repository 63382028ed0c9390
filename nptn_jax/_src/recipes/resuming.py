"""Lets a command run again: settings that are not given come from the run in its folder."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nptn_jax._src import hosts, references
from nptn_jax._src.config import Config, DataSettings
from nptn_jax._src.data import selection
from nptn_jax._src.data.dataset import Dataset
from nptn_jax._src.errors import InputError
from nptn_jax._src.models.components import BUILTIN, component_of, is_ours
from nptn_jax._src.names import TRANSFORMATIONS
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.runs import workdir
from nptn_jax._src.runs.spec import RunSpec

# A run may store these otherwise than they were given, so they are compared once resolved.
_COMPARED_LATER = (
    *("dataset", "init_from", "pretrained", "batch_size", "augment", "validation_fraction"),
    *("symmetry", "frozen"),
    *BUILTIN,
)


def run_in(folder: Path) -> RunSpec | None:
    """Reads the folder's run on the first host, and returns its spec (or None) on every host."""

    def read() -> str | None:
        spec = workdir.read_spec(folder)
        return json.dumps(spec.record()) if spec else None

    text = hosts.on_first_host(read)
    return RunSpec.from_record(json.loads(text)) if text else None


def _pass_again(folder: Path, what: str, setting: str) -> InputError:
    return InputError(f"the run in {folder} was trained with {what}; give it again as {setting}")


def _network_settings(folder: Path, stored: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings for the stored run's model, layer and method, with their options.

    A stored name is never imported, so a user's own code must be given again.
    """
    settings: dict[str, Any] = {}
    code_of = {role: given.get(role) for role in BUILTIN}
    for role in BUILTIN:
        name, key = getattr(stored, role), f"{role}_options"
        own_options = dict(given.get(key) or {})
        if code_of[role] is not None:
            code = component_of(role, code_of[role], own_options)
            if code.name != name:
                raise workdir.different_run(folder, [f"{role}: {name} there, {code.name} here"])
            own_options = dict(code.options)
            if role == "model" and code_of["layer"] is None:
                code_of["layer"] = own_options.get("layer")
        elif name and not is_ours(role, name):
            raise _pass_again(folder, f"the {role} {name}", role)
        else:
            settings[role] = name
        inherited = {
            option: value
            for option, value in (getattr(stored, key) or {}).items()
            if option not in own_options and not references.holds_object(value)
        }
        settings[key] = inherited | dict(given.get(key) or {}) or None
    return settings


def with_stored_settings(folder: Path, stored: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    """Fills in the given settings from the run in `folder`. Refuses one that contradicts it."""
    given = {name: value for name, value in given.items() if value is not None}
    changes = [
        f"{name}: {there} there, {given[name]} here"
        for name, there in vars(stored).items()
        if isinstance(given.get(name), int | float | str)
        and name not in _COMPARED_LATER
        and given[name] != there
    ]
    if changes:
        raise workdir.different_run(folder, changes)
    if stored.dataset == "arrays" and "dataset" not in given:
        raise _pass_again(folder, "arrays", "dataset")
    if isinstance(stored.augment, Mapping) and "augment" not in given:
        for name in stored.augment.keys() - TRANSFORMATIONS.keys():
            raise _pass_again(folder, f"the transformation {name}", "augment")
    taken_apart = list(BUILTIN)
    if isinstance(given.get("dataset"), Dataset):  # It brings its own settings.
        taken_apart += DataSettings.names()
    inherited = {name: value for name, value in stored.given().items() if name not in taken_apart}
    return inherited | given | _network_settings(folder, stored, given)


def as_stored(folder: Path, job: Job) -> Job:
    """Returns the job with what the run in `folder`, if there is one, measured of its data.

    Refuses a folder that holds a different run.
    """
    if (stored := run_in(folder)) is None:
        return job
    workdir.check_same(folder, stored, job.spec)
    spec = dataclasses.replace(
        stored,
        config=job.spec.config,  # Its data and first weights may have moved.
        class_counts=job.spec.class_counts,
        group_columns=job.spec.group_columns,
        components=job.spec.components,
    )
    return job._replace(spec=spec, data=selection.prepared(job.data, spec.preparation))
