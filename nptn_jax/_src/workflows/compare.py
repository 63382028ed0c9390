"""`compare`: cross-validates several models on a user's data, and trains the best on all of it."""

import contextlib
import dataclasses
import functools
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nptn_jax._src import files, hosts
from nptn_jax._src.config import DataSettings
from nptn_jax._src.data import load, splits
from nptn_jax._src.data.account import account_of_folds
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.launch import scheduling
from nptn_jax._src.launch.options import Assignment, Callback, Options
from nptn_jax._src.models.costs import count_costs
from nptn_jax._src.next_command import next_command
from nptn_jax._src.recipes.given_settings import given_config
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.reports import cross_validation
from nptn_jax._src.reports.report import Report
from nptn_jax._src.runs import environment, migrate, outputs, weights
from nptn_jax._src.runs import workdir as records
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.scoring import calibration, predictions
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.setting_rules import AUTO, searches
from nptn_jax._src.studies.plan import plan
from nptn_jax._src.studies.study import Settings, Study, cell_settings
from nptn_jax._src.studies.sweep import Sweep
from nptn_jax._src.text import code_block, counted, literal
from nptn_jax._src.workflows import best_run, compare_variants
from nptn_jax._src.workflows.run_study import run_study

_FOLDS, MAX_FOLDS = 5, 50
_MULTIPLY_ADDS_A_SECOND = 2e10  # of one core in training, within a factor of two
_SECONDS_A_RUN = 8  # to compile, score and save

_SEARCH_FACTOR = 1.4  # on the time of a run that searches for ranges
_LEAST_COMMON = 0.95  # of the tested images, that all variants must share

Located = dict[str, list[Assignment]]  # by variant, and then by fold


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison(Report):
    """What `compare` returns: a `Report`, with the best variant's `run`."""

    run: Run


def _multiply_adds(specs: Sequence[RunSpec], folds: int) -> float:
    """Estimates the work of these runs. The frozen ones share their features."""
    each = {
        network: count_costs(network)["multiply_adds"] for network in {s.network for s in specs}
    }
    training, features = 0.0, 0.0
    for spec in specs:
        if spec.config.frozen:
            copies = 8 if spec.config.symmetry == AUTO else 1
            features = max(
                features, copies * each[spec.network] * spec.num_train * folds / (folds - 1)
            )
        else:  # A step takes three times the work of its forward pass.
            factor = 3 * _SEARCH_FACTOR if searches(spec.config.augment) else 3
            training += factor * each[spec.network] * spec.total_steps * spec.config.batch_size
    return training + features


def _say_duration(runs: Sequence[Assignment], folds: int) -> None:
    left = [run.job.spec for run in runs if not (run.folder / records.RESULT).exists()]
    if not left:
        return
    work = _multiply_adds(left, folds)
    cores = environment.core_count()
    minutes = (work / _MULTIPLY_ADDS_A_SECOND / cores + _SECONDS_A_RUN * len(left)) / 60
    faster = "" if jax.default_backend() == "cpu" else ", and far less on this accelerator"
    print(
        f"{counted(len(left), 'run')} to train: roughly {max(1, minutes / 2):.0f} to "
        f"{max(2, 2 * minutes):.0f} minutes on {counted(cores, 'CPU core')}{faster}. "
        "If you stop, run the same command again to resume.",
        file=sys.stderr,
    )


def _check_one_recipe(folder: Path, located: Located) -> None:
    """Refuses to pool folds that began with an earlier default and folds that would not."""
    for variant, runs in located.items():
        earlier = [run.job.spec for run in runs if run.job.spec.earlier_defaults]
        if 0 < len(earlier) < len(runs):
            config, names = earlier[0].config, earlier[0].earlier_defaults
            kept = ", ".join(f"{name}={getattr(config, name)}" for name in names)
            raise InputError(
                f"some folds of {variant} in {folder} began with defaults that have changed since "
                f"({kept}). Give those settings to finish them, or choose a new workdir"
            )


def _tested(runs: Sequence[Assignment]) -> list[Part]:
    return [run.job.data.parts()["test"] for run in runs]


def _common_images(located: Located) -> dict[str, np.ndarray]:
    """Says for each variant which of its tested images (N,) all variants were tested on.

    They can differ a little, since two images may be copies at one size and not at another.
    """
    names = {
        v: [name for part in _tested(runs) for name in part.names] for v, runs in located.items()
    }
    common = set.intersection(*map(set, names.values()))
    masks = {variant: np.array([name in common for name in own]) for variant, own in names.items()}
    first, *others = located
    for variant in others:
        ours, theirs = (np.array(names[v])[masks[v]].tolist() for v in (variant, first))
        if ours != theirs or min(masks[variant].mean(), masks[first].mean()) < _LEAST_COMMON:
            raise InputError(f"the variant {variant} is tested on other images than {first}")
    return masks


def _pooled(study: Study, located: Located, notes: dict[str, str]) -> cross_validation.Pooled:
    """Reads the folds' predictions, and joins them for each variant."""
    found, costs, common, notes = {}, {}, _common_images(located), dict(notes)
    for variant, runs in located.items():
        stored = (
            migrate.predictions(weights.read(run.folder / records.PREDICTIONS)) for run in runs
        )
        joined = predictions.joined([Predictions(**arrays) for arrays in stored])
        found[variant] = joined.subset(common[variant])
        results = [records.read_result(run.folder) or {} for run in runs]
        costs[variant] = max(result["multiply_adds"] for result in results)
        if chosen := [
            result["chosen_symmetry"] for result in results if "chosen_symmetry" in result
        ]:
            notes["symmetry"] = f"chosen inside each fold, as {', '.join(chosen)}"
    data = [run.job.data for run in located[study.baseline]]
    tests, kept = _tested(located[study.baseline]), common[study.baseline]
    names = np.array([name for part in tests for name in part.names])[kept].tolist()
    of_parts = [part.groups for part in tests if part.groups is not None]
    groups = np.concatenate(of_parts)[kept] if of_parts else None
    fingerprints = np.concatenate([part.original_fingerprints for part in tests])[kept]
    lacking = {
        part: _lacking([each.parts()[part] for each in data], found[study.baseline].labels)
        for part in ("train", "test")
    }
    return cross_validation.Pooled(
        study=study,
        predictions=found,
        multiply_adds=costs,
        names=names,
        groups=groups,
        units=splits.linked(fingerprints, groups),
        folds=np.repeat(np.arange(len(tests)), list(map(len, tests)))[kept],
        class_names=data[0].class_names,
        lacking=lacking,
        data_notes=notes | account_of_folds(data),
    )


def _lacking(parts: list[Part], labels: np.ndarray) -> np.ndarray:
    """Returns the classes that some of these parts lack."""
    return np.unique(np.concatenate([np.setdiff1d(labels, part.labels) for part in parts]))


def _usual_folds(shared: Settings, data_dir: files.PathLike | None) -> int:
    of_data = {name: shared[name] for name in DataSettings.names(reader=True) if name in shared}
    config, source = given_config(of_data)
    with warnings.catch_warnings(action="ignore"):  # The data will give them for the runs.
        train = load.read(source, config.only(DataSettings), data_dir).parts.get("train")
    groups = train.num_groups if train else 0
    return max(2, min(groups or _FOLDS, _FOLDS))


def _study(variants: Mapping[str, Settings], shared: Settings, folds: int, metric: str) -> Study:
    for name, settings in variants.items():
        if isinstance(settings, Mapping) and settings.keys() & {"seeds", "conditions"}:
            raise InputError(f"compare trains {name} once a fold; it takes no seeds or conditions")
    balance = "weights" if metric == "balanced_accuracy" else None
    return Study(
        name="folds",
        title="Each fold's scores",
        variants=variants,
        conditions={f"fold{i}": {"fold": (i, folds)} for i in range(1, folds + 1)},
        settings={"eval_every": 100_000, "balance": balance, **shared},
        seeds=1,
        metric=metric,
    )


def _located(study: Study, folder: Path, data_dir: files.PathLike | None) -> Located:
    sweep = Sweep(study, folder, data_dir, Options())
    located: Located = {variant: [] for variant in study.variants}
    for run in sorted(plan(study, preset="cpu"), key=lambda run: list(located).index(run.variant)):
        located[run.variant].append(Assignment(*sweep.located(run)))
    return located


def _what_next(label: str, best: Assignment, shown: Path) -> str:
    """Says where the best variant's run is, and how to use it."""
    commands = next_command("predict", {"workdir": shown}, "NEW_IMAGES")
    if best.job.data.test is not None:
        commands += "\n" + next_command("evaluate", {"workdir": shown})
    where = f"all {len(best.job.data.train):,} images, in {literal(str(shown))}"
    return f"The best, {literal(label)}, is trained on {where}. Next:\n\n{code_block(commands)}"


def compare(
    workdir: files.PathLike,
    *,
    dataset: load.Source | None = None,
    variants: Any = None,
    folds: int | None = None,
    metric: str = "balanced_accuracy",
    data_dir: files.PathLike | None = None,
    together: int | None = None,
    progress: bool = True,
    tensorboard: bool = False,
    callback: Callback | None = None,
    num_shards: int = 1,
    shard: int = 0,
    **settings: Any,
) -> Comparison | None:
    """Answers "which model should I use on my images?", as `nptn compare` does.

    Every variant is trained on the same folds, which keep groups whole and the classes in
    proportion. Parts that the data sets aside for validation or testing are not used. The best
    variant is then trained on all the images of those folds.

    Args:
        workdir: Gets the report, the runs in `folds`, and the run `best`. Calling again resumes.
        dataset, data_dir: As in `load_dataset`.
        variants: Settings by name, as in a `Study`; or a list of names such as "conv", "tn_d4" or
            "frozen_auto". The first is the baseline. The default is four networks from scratch,
            and frozen DINOv2 features with and without a symmetry. Those weights are downloaded,
            unless `pretrained` names others or is "none".
        folds: How many. The default is five, or one for each group if there are fewer.
        metric: As in a `Study`. For "balanced_accuracy", the classes are weighted in training.
        together, progress, tensorboard, callback: As in `run_study`.
        num_shards, shard: To share the runs among jobs.
        **settings: Fields of `Config`, for all variants.

    Returns:
        The report, whose `run` is the best variant's. None while other shards' runs are unfinished,
        and on hosts other than the first.
    """
    folder = files.workdir(workdir)
    shared = {
        name: value
        for name, value in (settings | {"dataset": dataset}).items()
        if value is not None
    }
    for name in shared.keys() & {"fold", "validation_fraction", "test_fraction"}:
        raise InputError(f"{name} does not apply: compare makes its own folds")
    check_count("shard", shard, 0, check_count("num_shards", num_shards) - 1)
    options = Options(
        together=together, progress=progress, tensorboard=tensorboard, callback=callback
    )
    hosts.on_first_host(lambda: outputs.check(folder, cross_validation.FILES))
    count = check_count(
        "folds", _usual_folds(shared, data_dir) if folds is None else folds, 2, MAX_FOLDS
    )

    def jobs_of(variant: Settings) -> list[Job]:
        located = _located(
            _study({"tried": variant}, shared, count, metric), folder / "folds", data_dir
        )
        return [run.job for run in located["tried"]]

    is_alone = num_shards == jax.process_count() == 1
    chosen = compare_variants.choose(variants, shared, jobs_of, is_alone)
    study = _study(chosen.variants, shared, count, metric)
    check_count("the number of variants", len(study.variants), 2)
    located = _located(study, folder / "folds", data_dir)
    _check_one_recipe(folder, located)
    _common_images(located)
    runs = [run for fold in zip(*located.values(), strict=True) for run in fold]
    if progress and hosts.is_first_host():
        for heading, text in chosen.notes.items():
            print(f"{heading.capitalize()}: {text}.", file=sys.stderr)
        _say_duration(runs[shard::num_shards], count)

    # A single fold may lack a class, and so have no mean over the classes.
    by_fold = (
        dataclasses.replace(study, metric="error")
        if METRICS[metric].is_mean_over_classes
        else study
    )
    run_study(
        by_fold,
        folder / "folds",
        data_dir=data_dir,
        together=together,
        progress=progress,
        tensorboard=tensorboard,
        callback=callback,
        num_shards=num_shards,
        shard=shard,
    )
    if not hosts.on_first_host(lambda: all((run.folder / records.RESULT).exists() for run in runs)):
        return None
    return _conclude(study, located, chosen.notes, workdir, data_dir, options)


def _conclude(
    study: Study,
    located: Located,
    notes: dict[str, str],
    workdir: files.PathLike,
    data_dir: files.PathLike | None,
    options: Options,
) -> Comparison | None:
    """Writes the report of finished folds, and trains their best variant."""
    folder, is_first = files.workdir(workdir), hosts.is_first_host()
    with files.lock(folder / ".report.lock") if is_first else contextlib.nullcontext():
        pooled = functools.cache(lambda: _pooled(study, located, notes))
        rows = functools.cache(lambda: cross_validation.rows_of(pooled()))
        winner = hosts.on_first_host(lambda: cross_validation.best_row(rows())["variant"])
        temperature = hosts.on_first_host(
            lambda: calibration.temperature(pooled().predictions[winner])
        )
        settings = cell_settings(study, winner, "fold1")
        best = best_run.assignment(settings, located[winner], temperature, folder, data_dir)
        what_next = _what_next(
            study.variants[winner]["label"], best, Path(workdir) / best.folder.name
        )
        report = cross_validation.write(pooled(), rows(), what_next, folder) if is_first else None
        run = scheduling.train_one(best, options)
    return Comparison(report.markdown, report.rows, report.figures, run) if report else None
