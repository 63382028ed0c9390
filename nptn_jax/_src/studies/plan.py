"""Expands a study and a selection into its list of runs."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from nptn_jax._src.config import Config
from nptn_jax._src.errors import check_choice, check_count
from nptn_jax._src.studies import catalog

_SMOKE_EXAMPLES = 200


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    variant: str
    condition: str
    config: Config
    seeds: int  # how many its cell is meant to have

    @property
    def name(self) -> str:
        length = "smoke" if self.config.max_examples else f"{self.config.epochs}ep"
        return f"{self.variant}-{self.condition}-{length}-seed{self.config.seed}"


def _chosen(name: str, given: Any, valid: Mapping[str, Any], default: Sequence[str]) -> list[str]:
    if given is None:
        return list(default)
    keys = [str(key) for key in ([given] if isinstance(given, str | int) else given)]
    for key in keys or [""]:
        check_choice(name, key, valid)
    return [key for key in valid if key in keys]


def plan(
    study: catalog.Study,
    *,
    preset: str,
    variants: Sequence[str] | None = None,
    conditions: Sequence[str | int] | None = None,
    controls: bool = False,
    seeds: int | None = None,
    epochs: int | None = None,
    reduction: str = "sum",
    dtype: str = "float32",
    implementation: str | None = None,
    num_shards: int = 1,
    shard: int = 0,
) -> list[PlannedRun]:
    """This shard's runs. `run_study` describes the arguments."""
    check_choice("preset", preset, catalog.PRESETS)
    check_count("shard", shard, 0, check_count("num_shards", num_shards) - 1)
    smoke = preset == "smoke"
    usual_epochs, usual_seeds = (1, 1) if smoke else study.schedules[preset]
    seeds = check_count("seeds", usual_seeds if seeds is None else seeds, 1, 1000)
    rows = _chosen("variants", variants, study.rows, list(study.variants))
    rows += [key for key in study.controls if controls and key not in rows]
    columns = _chosen(
        "conditions", conditions, study.conditions, list(study.conditions)[-2 * smoke :]
    )
    shared = {
        **study.settings,
        "epochs": usual_epochs if epochs is None else epochs,
        "max_examples": _SMOKE_EXAMPLES if smoke else None,
        "dtype": dtype,
    }
    kernel_options: dict[str, Any] = {"reduction": reduction, "implementation": implementation}
    Config(**kernel_options)  # Checked even if no chosen variant uses them.

    runs = []
    for condition, variant, seed in itertools.product(columns, rows, range(seeds)):
        settings = {
            **shared,
            **study.conditions[condition].settings,
            **study.rows[variant].settings,
        }
        if settings["layer"] not in ("conv", "maxout"):
            settings |= kernel_options
        elif (settings["layer"], implementation) == ("conv", "cpu"):
            settings["implementation"] = implementation
        runs.append(PlannedRun(variant, condition, Config(**settings, seed=seed), seeds))
    return runs[shard::num_shards]
