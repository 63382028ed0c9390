"""Expands a study and a selection into its list of runs."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from nptn_jax._src import names
from nptn_jax._src.config import Config
from nptn_jax._src.errors import InputError, check_choice, check_count
from nptn_jax._src.recipes.given_settings import given_config
from nptn_jax._src.recipes.resolve import components_of
from nptn_jax._src.studies.study import (
    MAX_SEEDS,
    Study,
    cell_grid,
    cell_seeds,
    cell_settings,
    has_cell,
)

_SMOKE_EXAMPLES = 200
_MAX_TRIALS = 10_000


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    variant: str
    condition: str
    settings: Mapping[str, Any]  # They are in the form that `train` takes.
    seeds: int  # Its cell is meant to have this many seeds.
    overrides: Mapping[str, Any]  # The selection changed these; if they differ, runs stay apart.
    trial: Mapping[str, Any] | None = None  # A tuning trial tries these values.
    cut_short: bool = False  # A trial with fewer epochs or images does not count as a seed.

    @property
    def config(self) -> Config:
        return given_config({**self.settings, **(self.trial or {})})[0]

    @property
    def cell(self) -> tuple[str, str]:
        return self.variant, self.condition

    @property
    def name(self) -> str:
        epochs = self.settings.get("epochs") or self.overrides["epochs"]
        length = "-smoke" if self.overrides["smoke"] else f"-{epochs}ep" if epochs else ""
        return f"{self.variant}-{self.condition}{length}-seed{self.settings['seed']}"

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{k}={v}" for k, v in (self.trial or {}).items())])


def _chosen(name: str, given: Any, valid: Mapping[str, Any], default: Sequence[str]) -> list[str]:
    if given is None:
        return list(default)
    keys = [str(key) for key in ([given] if isinstance(given, str | int) else given)]
    for key in keys or [""]:
        check_choice(name, key, valid)
    return [key for key in valid if key in keys]


def _for_its_layer(
    settings: dict[str, Any], reduction: str, implementation: str | None
) -> dict[str, Any]:
    """Returns those of these two options that the run's layer takes."""
    code = components_of(given_config(settings)[0])
    taken: dict[str, Any] = {}
    if code.layer and code.layer.takes("reduction"):
        taken["reduction"] = reduction
    layer = code.layer or code.model
    valid = layer.attribute("implementations", names.IMPLEMENTATIONS)
    if layer.takes("implementation") and implementation in valid:
        taken["implementation"] = implementation
    return taken


def _with_seed(run: PlannedRun, seed: int, redraws: bool) -> PlannedRun:
    keys = ["seed", "draw"] if redraws and run.settings.get("train_examples") else ["seed"]
    return dataclasses.replace(run, settings={**run.settings, **dict.fromkeys(keys, seed)})


def _jobs(
    study: Study, first: PlannedRun, grid: Mapping[str, Sequence[Any]]
) -> list[list[PlannedRun]]:
    """Lists a cell's runs, in the groups that one shard must run: seeds wait for all trials."""
    runs = [_with_seed(first, seed, study.redraws) for seed in range(first.seeds)]
    first, tune_epochs = runs[0], study.tune_epochs
    if not grid:
        return [[run] for run in runs]
    check_count("the combinations to tune", math.prod(map(len, grid.values())), 1, _MAX_TRIALS)
    trials = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    if tune_epochs and tune_epochs < first.settings.get("epochs", math.inf):
        settings = {**first.settings, "epochs": tune_epochs}
        first = dataclasses.replace(first, settings=settings, cut_short=True)
    elif first.settings.get("validation_fraction") == 0:
        first = dataclasses.replace(first, cut_short=True)
    else:
        del runs[0]  # The best trial is seed 0.
    return [[*(dataclasses.replace(first, trial=trial) for trial in trials), *runs]]


def plan(
    study: Study,
    *,
    preset: str,
    variants: Sequence[str] | None = None,
    conditions: Sequence[str | int] | None = None,
    controls: bool = False,
    rivals: bool = False,
    seeds: int | None = None,
    epochs: int | None = None,
    reduction: str = "sum",
    dtype: str = "float32",
    implementation: str | None = None,
    num_shards: int = 1,
    shard: int = 0,
) -> list[PlannedRun]:
    """Lists this shard's runs. `run_study` describes the arguments."""
    check_choice("preset", preset, names.PRESETS)
    check_count("shard", shard, 0, check_count("num_shards", num_shards) - 1)
    Config(epochs=epochs, reduction=reduction, dtype=dtype, implementation=implementation)
    smoke = preset == "smoke"
    usual_epochs, usual_seeds = (1, 1) if smoke else study.presets.get(preset, (None, study.seeds))
    if seeds is None and smoke:
        seeds = usual_seeds
    check_count("seeds", usual_seeds if seeds is None else seeds, 1, MAX_SEEDS)
    rows = _chosen("variants", variants, study.all_variants, list(study.variants))
    for group, is_wanted in (("controls", controls), ("rivals", rivals)):
        if not is_wanted:
            continue
        if group not in study.optional:
            raise InputError(f"the study {study.name} has no {group}")
        rows += [key for key in study.optional[group] if key not in rows]
    usual = list(study.usual_conditions or study.conditions)
    if smoke:
        usual = usual[-2:]
    columns = _chosen("conditions", conditions, study.conditions, usual)
    overrides = {"smoke": smoke, "epochs": epochs or usual_epochs, "dtype": dtype}
    forced: dict[str, Any] = {"seed": 0} | ({"dtype": dtype} if dtype != "float32" else {})
    if smoke:
        forced |= {"epochs": 1, "warmup_epochs": 0, "max_examples": _SMOKE_EXAMPLES}
    forced |= {"epochs": epochs} if epochs else {}

    jobs = []
    cells = [(row, column) for column in columns for row in rows if has_cell(study, row, column)]
    if not cells:
        raise InputError("none of these variants runs under these conditions")
    for variant, condition in cells:
        own = cell_settings(study, variant, condition)
        settings = ({"epochs": usual_epochs} if usual_epochs else {}) | own | forced
        if own.get("frozen"):  # The study's length is for its other runs.
            settings.pop("epochs", None)
        grid = {k: v for k, v in cell_grid(study, variant, condition).items() if k not in forced}
        try:
            taken = _for_its_layer(settings, reduction, implementation)
            settings |= {name: value for name, value in taken.items() if value != "sum"}
            applied = overrides | {"reduction": taken.get("reduction")}
            count = seeds or cell_seeds(study, variant, condition, usual_seeds)
            first = PlannedRun(variant, condition, settings, count, applied)
            jobs += _jobs(study, first, grid)
            for run in jobs[-1]:
                _ = run.config  # A bad value to tune is refused before any run.
        except InputError as error:
            raise InputError(f"{study.name}, {variant} under {condition}: {error}") from error
    return [run for job in jobs[shard::num_shards] for run in job]
