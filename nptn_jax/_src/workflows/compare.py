"""`compare`: cross-validates several layers on a user's data, as a study of folds."""

import dataclasses
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nptn_jax._src import files, hosts
from nptn_jax._src.data import load, splits
from nptn_jax._src.data.account import account_of_folds
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.launch.options import Callback, Options
from nptn_jax._src.models.costs import count_costs
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.reports import cross_validation
from nptn_jax._src.reports.report import Report
from nptn_jax._src.runs import environment, migrate, outputs, weights
from nptn_jax._src.runs import workdir as records
from nptn_jax._src.scoring import predictions
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.studies.plan import PlannedRun, plan
from nptn_jax._src.studies.study import Study
from nptn_jax._src.studies.sweep import Sweep
from nptn_jax._src.text import counted
from nptn_jax._src.transformations import augmentation
from nptn_jax._src.transformations.groups import Group
from nptn_jax._src.workflows.run_study import run_study

MAX_FOLDS = 50
_LAYERS = {
    "conv": "ConvNet",
    "nptn": "NPTN",
    "maxout": "Maxout",
    "tn_turns": "TN of quarter turns",
    "tn_flips_turns": "TN of quarter turns and flips",
    "p4": "Group convolution of quarter turns, pooled in each layer",
    "p4m": "Group convolution of quarter turns and flips, pooled in each layer",
}
_MULTIPLY_ADDS_A_SECOND = 2e10  # of one core in training, within a factor of two
_SECONDS_A_RUN = 8  # to compile, score and save

Located = dict[str, list[tuple[Path, Job]]]  # by variant and fold


def _variant(name: str, shared_augment: Any) -> dict[str, Any]:
    """A layer; or conv_GROUP, tn_GROUP or group_GROUP, as `discover` advises."""
    if not (match := re.fullmatch(r"(conv|tn|group)_([cdp]\d+m?)", name)):
        return {"layer": name, "label": _LAYERS.get(name, name)}
    way, group = match[1], Group.named(match[2])
    options = {"group": str(group)}
    if way == "tn":
        return {"layer": "tn", "layer_options": options, "label": f"TN of {group.in_words}"}
    if way == "group":
        return {
            "model": "group_resnet",
            "model_options": options,
            "label": f"Group convolution of {group.in_words}",
        }
    turns: dict[str, float] = {"turns": 1} if group.angles == 4 else {"rotation": 180}
    if group.angles == 2:
        raise InputError(f"there is no {name}: half turns alone are no built-in transformation")
    augment = (turns if group.angles > 1 else {}) | ({"flip": 1} if group.flips else {})
    shared = augmentation.as_dict(shared_augment)
    moves = "any angle" + " and flips" * group.flips if "rotation" in augment else group.in_words
    return {"layer": "conv", "augment": shared | augment, "label": f"ConvNet, trained on {moves}"}


def _usual_variants(settings: Mapping[str, Any]) -> list[str]:
    if settings.get("pretrained"):
        return ["conv", "nptn"]
    # The group ResNet is a network of its own. Only the pooled layer fits one that a user shapes.
    is_shaped = settings.keys() & {"model", "model_options", "channels"}
    return ["conv", "nptn", "tn_turns", "p4" if is_shaped else "group_c4"]


def _variants(given: Any, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    if given is None and settings.get("layer"):
        raise InputError("compare chooses the layers itself; name yours in variants")
    layers = given or _usual_variants(settings)
    layers = [layers] if isinstance(layers, str) else layers
    return {name.rpartition(":")[2]: _variant(name, settings.get("augment")) for name in layers}


def _say_duration(runs: list[tuple[Path, Job]]) -> None:
    left = [job.spec for folder, job in runs if not (folder / records.RESULT).exists()]
    if not left:
        return
    networks = {spec.network for spec in left}
    each = {network: count_costs(network)["multiply_adds"] for network in networks}
    work = sum(3 * each[s.network] * s.total_steps * s.config.batch_size for s in left)
    cores = environment.core_count()
    minutes = (work / _MULTIPLY_ADDS_A_SECOND / cores + _SECONDS_A_RUN * len(left)) / 60
    faster = "" if jax.default_backend() == "cpu" else ", and far less on this accelerator"
    print(
        f"{counted(len(left), 'run')} to train: roughly {max(1, minutes / 2):.0f} to "
        f"{max(2, 2 * minutes):.0f} minutes on {counted(cores, 'CPU core')}{faster}. "
        "If you stop, the same command goes on.",
        file=sys.stderr,
    )


def _check_one_recipe(folder: Path, located: Located) -> None:
    """Refuses to pool folds that began with an earlier default and folds that would not."""
    for variant, runs in located.items():
        earlier = [job.spec for _, job in runs if job.spec.earlier_defaults]
        if 0 < len(earlier) < len(runs):
            config, names = earlier[0].config, earlier[0].earlier_defaults
            kept = ", ".join(f"{name}={getattr(config, name)}" for name in names)
            raise InputError(
                f"some folds of {variant} in {folder} began with defaults that have changed since "
                f"({kept}). Give those settings to finish them, or choose a new workdir"
            )


def _pooled(study: Study, located: Located) -> cross_validation.Pooled:
    found, costs = {}, {}
    for variant, runs in located.items():
        folds = [
            Predictions(**migrate.predictions(weights.read(path / records.PREDICTIONS)))
            for path, _ in runs
        ]
        found[variant] = predictions.joined(folds)
        costs[variant] = (records.read_result(runs[0][0]) or {})["multiply_adds"]
    data = [job.data for _, job in located[study.baseline]]
    names = [name for each in data for name in each.test.names]
    for variant, runs in located.items():
        if [name for _, job in runs for name in job.data.test.names] != names:
            raise InputError(
                f"the variant {variant} is tested on other images than {study.baseline}"
            )
    tests = [each.test for each in data]
    groups = None if tests[0].groups is None else np.concatenate([t.groups for t in tests])  # type: ignore[arg-type]
    units = splits.linked(np.concatenate([t.original_fingerprints for t in tests]), groups)
    numbers = np.repeat(np.arange(len(tests)), list(map(len, tests)))
    lacking = {
        part: _lacking([each.parts()[part] for each in data], found[study.baseline].labels)
        for part in ("train", "test")
    }
    return cross_validation.Pooled(
        study,
        found,
        costs,
        names,
        groups,
        units,
        numbers,
        data[0].class_names,
        lacking,
        account_of_folds(data),
    )


def _lacking(parts: list[Part], labels: np.ndarray) -> np.ndarray:
    """The classes that some of these parts lack."""
    return np.unique(np.concatenate([np.setdiff1d(labels, part.labels) for part in parts]))


def compare(
    workdir: files.PathLike,
    *,
    dataset: load.Source | None = None,
    variants: Any = None,
    folds: int = 5,
    metric: str = "balanced_accuracy",
    data_dir: files.PathLike | None = None,
    together: int | None = None,
    progress: bool = True,
    tensorboard: bool = False,
    callback: Callback | None = None,
    num_shards: int = 1,
    shard: int = 0,
    **settings: Any,
) -> Report | None:
    """Answers "which layer should I use on my data?", as `nptn compare` does.

    Every variant is trained on the same folds, which keep groups whole and the classes in
    proportion. Parts that the data sets aside for validation or testing are not used.

    Args:
        workdir: Gets the report, and the runs in `folds`. Calling again resumes.
        dataset, data_dir: As in `load_dataset`.
        variants: Settings by name, as in a `Study`; or a list of layers, or of the names that
            `discover` advises. The first is the baseline.
            The default is a ConvNet, an NPTN, a TN and a group convolution, of about equal cost.
        folds: How many.
        metric: As in a `Study`. For "balanced_accuracy", the classes are weighted in training.
        together, progress, tensorboard, callback: As in `run_study`.
        num_shards, shard: To share the runs among jobs.
        **settings: Fields of `Config`, for all variants.

    Returns:
        The report. None while other shards' runs are unfinished, and on hosts other than the first.
    """
    folder, count = files.workdir(workdir), check_count("folds", folds, 2, MAX_FOLDS)
    shared = {
        name: value
        for name, value in (settings | {"dataset": dataset}).items()
        if value is not None
    }
    for name in shared.keys() & {"fold", "validation_fraction"}:
        raise InputError(f"{name} does not apply: compare makes its own folds")
    study = Study(
        name="folds",
        title="Each fold's scores",
        variants=_variants(variants, shared),
        conditions={f"fold{i}": {"fold": (i, count)} for i in range(1, count + 1)},
        settings={
            "eval_every": 100_000,
            "balance": "weights" if metric == "balanced_accuracy" else None,
        }
        | shared,
        seeds=1,
        metric=metric,
    )
    check_count("the number of variants", len(study.variants), 2)
    check_count("shard", shard, 0, check_count("num_shards", num_shards) - 1)
    hosts.on_first_host(lambda: outputs.check(folder, cross_validation.FILES))
    planned: list[PlannedRun] = plan(study, preset="cpu")
    sweep = Sweep(study, folder / "folds", data_dir, Options(together=together))
    runs = [sweep.located(run) for run in planned]
    located = {
        v: [r for r, p in zip(runs, planned, strict=True) if p.variant == v] for v in study.variants
    }
    _check_one_recipe(folder, located)
    if progress and hosts.is_first_host():
        _say_duration(runs[shard::num_shards])
    options: dict[str, Any] = {"num_shards": num_shards, "shard": shard, "progress": progress}
    options |= {"together": together, "tensorboard": tensorboard, "callback": callback}
    # A single fold may lack a class, and so have no mean over the classes.
    by_fold = (
        dataclasses.replace(study, metric="error")
        if METRICS[metric].is_mean_over_classes
        else study
    )
    run_study(by_fold, folder / "folds", data_dir=data_dir, **options)
    if not hosts.is_first_host() or not all((path / records.RESULT).exists() for path, _ in runs):
        return None
    with files.lock(folder / ".report.lock"):
        return cross_validation.write(_pooled(study, located), folder)
