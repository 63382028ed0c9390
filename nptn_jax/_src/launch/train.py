"""`train`: from settings to a finished run."""

import contextlib
import itertools
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nptn_jax._src import files, hosts
from nptn_jax._src.config import Config, make_config
from nptn_jax._src.data import load
from nptn_jax._src.errors import InputError, check_names
from nptn_jax._src.launch import finishing, pictures, same_routine
from nptn_jax._src.launch import tensorboard as scalars
from nptn_jax._src.models.checks import check_trainable
from nptn_jax._src.models.costs import count_costs
from nptn_jax._src.names import DATASETS
from nptn_jax._src.recipes import inherited_settings, resolve, resuming
from nptn_jax._src.recipes.default_search import job_with_default_search
from nptn_jax._src.recipes.jobs import Job, make_job
from nptn_jax._src.recipes.origin import starting_variables
from nptn_jax._src.runs import (
    checkpoints,
    environment,
    trained_images,
    weights,
)
from nptn_jax._src.runs import workdir as records
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.search import range_search
from nptn_jax._src.training.loop import LoopOptions, Trainer


def given_config(settings: dict[str, Any]) -> tuple[Config, load.Source]:
    """The config of these settings, which may hold objects, and where its data comes from."""
    settings = {name: value for name, value in settings.items() if value is not None}
    settings = inherited_settings.with_inherited_settings(settings)
    source = settings.get("dataset", Config.usual()["dataset"])
    return make_config(settings | {"dataset": load.source_name(source)}), source


def job_in(folder: Path, settings: dict[str, Any], data_dir: Any) -> Job:
    """The job of these settings. A run in `folder` gives the others, or else today's defaults."""
    check_names("setting", settings, Config.names())
    if stored := resuming.run_in(folder):
        settings = resuming.with_stored_settings(folder, stored.config, settings)
    config, source = given_config(settings)
    resolve.components_of(config)  # A mistake here should not wait for the data.
    is_path = config.dataset not in (*DATASETS, "arrays")
    if is_path and folder.is_relative_to(files.absolute(str(config.dataset))):
        raise InputError(f"the workdir {folder} is inside the dataset, and would become a class")
    return (
        make_job(config, source, data_dir)
        if stored
        else job_with_default_search(config, source, data_dir)
    )


def train(
    workdir: files.PathLike,
    config: Config | None = None,
    *,
    dataset: load.Source | None = None,
    data_dir: files.PathLike | None = None,
    checkpoint_seconds: float = LoopOptions.checkpoint_seconds,
    progress: bool = True,
    profile: bool = False,
    tensorboard: bool = False,
    callback: Callable[[dict[str, Any], Run], Any] | None = None,
    **settings: Any,
) -> Run:
    """Trains a network on all devices, as `nptn train` does.

    Calling it again resumes an unfinished run, and returns a finished one. Settings that are not
    given are then the run's own.

    Args:
        workdir: The run's folder.
        config: Settings to start from, such as another run's. Keywords replace them.
        dataset: As in `load_dataset`, or what that returned. The default is "mnist_sample".
        data_dir: As in `load_dataset`.
        checkpoint_seconds: The time between checkpoints.
        progress: Whether to show a progress bar.
        profile: Whether to write a profiler trace of one epoch into `workdir/profile`.
        tensorboard: Whether to write each epoch's metrics into `workdir/tensorboard`.
        callback: Called after each epoch as `callback(metrics, run)`, with the epoch's row of
            `Run.metrics` and a `Run` with the weights so far. If it raises, the run saves first.
        **settings: Fields of `Config`, such as `layer`, `channels`, `rotation` or `epochs`.
            `model` and `layer` may be your own, and `init_from` a `Run`.

    Raises:
        NptnError: For a bad setting or file, a folder in use, or a loss that is not finite.
        KeyboardInterrupt: After saving, on Ctrl-C, SIGTERM or SIGUSR1.
    """
    if config is not None and not isinstance(config, Config):
        raise InputError(f"config must be a Config, got {config!r}")
    settings |= {} if dataset is None else {"dataset": dataset}
    if tensorboard:
        scalars.check_installed()
    if not checkpoint_seconds >= 0:
        raise InputError(f"checkpoint_seconds must be at least 0, got {checkpoint_seconds}")
    folder = files.workdir(workdir)
    job = job_in(folder, (config.given() if config else {}) | settings, data_dir)
    return train_job(
        folder, job, LoopOptions(checkpoint_seconds, progress, profile, tensorboard, callback)
    )


def _usable_result(folder: Path, spec: RunSpec) -> dict[str, Any] | None:
    """Of a finished run whose final weights load. Without them, it is set aside to train again."""
    if (result := records.read_result(folder)) is None:
        return None
    if checkpoints.numbers(folder / records.CHECKPOINTS) or (folder / weights.FILE).exists():
        run = Run(folder, spec, result)
        _ = run.variables
        if run.result is not None:
            return result
    names = (f"earlier_result{f'_{n}' * (n > 1)}.json" for n in itertools.count(1))
    aside = next(folder / name for name in names if not (folder / name).exists())
    (folder / records.RESULT).replace(aside)
    files.write_record(folder / records.SPEC, spec.record())
    warnings.warn(f"the final weights are gone, so training again; see {aside}", stacklevel=2)
    return None


def train_job(
    folder: Path, job: Job, options: LoopOptions, study: dict[str, Any] | None = None
) -> Run:
    """Trains in `folder`. `study` is recorded as the run's place in a study."""
    job = resuming.as_stored(folder, job)
    same_routine.agree()
    spec = job.spec
    about = (
        count_costs(spec.network, spec.config.batch_size)
        | {"label": spec.label}
        | ({"study": study} if study else {})
    )
    frozen = spec.config.batch_statistics == "frozen"
    if frozen and not job.origin:
        raise InputError("frozen batch_statistics need first weights: pretrained or init_from")
    if not (folder / records.RESULT).exists():
        check_trainable(spec.network, spec.config.batch_size == 1 and not frozen)
    if job.origin and not folder.exists():  # Weights that do not fit must claim no folder.
        zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), spec.network.variable_shapes)
        starting_variables(job.origin, spec, zeros)
    with contextlib.ExitStack() as held:

        def begin() -> dict[str, Any] | None:
            held.enter_context(records.locked(folder))
            records.claim(folder, spec)
            if not (folder / records.FINGERPRINTS).exists():
                trained_images.write(folder, job.trained)
            # A study needs only the result, so its runs' weights may be deleted.
            return records.read_result(folder) if study else _usable_result(folder, spec)

        if (result := hosts.on_first_host(begin)) is not None:
            return Run(folder, spec, result)
        trainer = Trainer(folder, job, options)
        if options.progress and hosts.is_first_host():
            devices = environment.summary(trainer.replicas.devices)
            print(f"Training on {devices} with {about['implementation']}.", file=sys.stderr)
            if range_search.searches(spec.config.augment):
                count = len(job.data.validation or ())
                print(
                    f"Searching for augmentations on {count:,} validation images.", file=sys.stderr
                )
        trainer.run()
        found = {name: trainer.predictions(name) for name in list(job.data.parts())[1:]}
        spec = finishing.calibrated(job, found)

        def finish() -> dict[str, Any] | None:
            scores = ("train_", "validation_", "test_", "ranges/")
            result = {k: v for k, v in trainer.history[-1].items() if k.startswith(scores)}
            result |= finishing.assessed(job, spec, found) | finishing.counts(job) | about
            result |= {"train_seconds": round(trainer.seconds, 1), "step_ms": trainer.step_ms}
            if trainer.ruined_pairs:
                result["ruined_pairs"] = trainer.ruined_pairs
            result |= spec.record() | environment.describe(trainer.replicas.devices)
            if spec.config.fold:
                weights.write(folder / records.PREDICTIONS, found["test"]._asdict())
            files.write_record(folder / records.SPEC, spec.record())
            files.write_record(folder / records.RESULT, result)
            pictures.draw(folder, job, trainer.history)
            return records.read_result(folder)

        return Run(folder, spec, hosts.on_first_host(finish))
