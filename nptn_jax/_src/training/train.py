"""`train`: from settings to a finished run."""

import contextlib
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nptn_jax._src import files
from nptn_jax._src.config import Config, make_config
from nptn_jax._src.data import load
from nptn_jax._src.data.dataset import Dataset
from nptn_jax._src.errors import InputError
from nptn_jax._src.models.census import census
from nptn_jax._src.names import DATASETS
from nptn_jax._src.runs import checkpoints, environment, weights
from nptn_jax._src.runs import workdir as records
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.spec import Spec
from nptn_jax._src.training import continuing, parallel, resolve
from nptn_jax._src.training import tensorboard as scalars
from nptn_jax._src.training.loop import Options, Trainer


class _NotGiven(str):
    """A default that yields to a `config` or to the run of `init_from`."""


_SAMPLE = _NotGiven("mnist_sample")


def given_config(settings: dict[str, Any]) -> tuple[Config, load.Source]:
    """The config of these settings, which may hold objects, and where its data comes from."""
    settings = continuing.with_inherited_settings(settings)
    source = settings.get("dataset", str(_SAMPLE))
    return make_config(settings | {"dataset": load.source_name(source)}), source


def train(
    workdir: files.PathLike,
    config: Config | None = None,
    *,
    dataset: load.Source = _SAMPLE,
    data_dir: files.PathLike | None = None,
    checkpoint_seconds: float = Options.checkpoint_seconds,
    progress: bool = True,
    profile: bool = False,
    tensorboard: bool = False,
    callback: Callable[[dict[str, Any], Run], Any] | None = None,
    **settings: Any,
) -> Run:
    """Trains a network on all devices, as `nptn train` does.

    Calling it again resumes an unfinished run, and returns a finished one.

    Args:
        workdir: The run's folder.
        config: Settings to start from, such as another run's. Keywords replace them.
        dataset: As in `load_dataset`, or what that returned.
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
    settings |= {} if dataset is _SAMPLE else {"dataset": dataset}
    config, dataset = given_config((vars(config) if config else {}) | settings)
    resolve.network_code(config)  # A mistake here should not wait for the data.
    if tensorboard:
        scalars.check_installed()
    if not checkpoint_seconds >= 0:
        raise InputError(f"checkpoint_seconds must be at least 0, got {checkpoint_seconds}")
    folder = files.workdir(workdir)
    if config.dataset not in (*DATASETS, "arrays") and folder.is_relative_to(
        files.absolute(config.dataset)
    ):
        raise InputError(f"the workdir {folder} is inside the dataset, and would become a class")
    data = load.load(dataset, config, data_dir)
    options = Options(checkpoint_seconds, progress, profile, tensorboard, callback)
    return train_spec(folder, resolve.make_spec(config, data), data, options)


def _usable_result(folder: Path, spec: Spec) -> dict[str, Any] | None:
    """Of a finished run whose final weights load. Without them, it is set aside to train again."""
    if (result := records.read_result(folder)) is None:
        return None
    if checkpoints.numbers(folder / records.CHECKPOINTS) or (folder / weights.FILE).exists():
        run = Run(folder, spec, result)
        _ = run.variables
        if run.result is not None:
            return result
    aside = (folder / records.RESULT).replace(folder / "earlier_result.json")
    files.write_record(folder / records.SPEC, spec.record())
    warnings.warn(f"the final weights are gone, so training again; see {aside}", stacklevel=2)
    return None


def _draw_curves(folder: Path, spec: Spec, history: list[dict[str, Any]]) -> None:
    try:
        from nptn_jax._src.figures import curves, style

        style.save(curves.learning_curves({spec.label: history}), folder / records.CURVES)
    except Exception as error:  # The run itself is whole.
        warnings.warn(f"{records.CURVES} could not be drawn: {error}", stacklevel=2)


def train_spec(
    folder: Path, spec: Spec, data: Dataset, options: Options, study: dict[str, Any] | None = None
) -> Run:
    """Trains in `folder`. `study` is recorded as the run's place in a study."""
    facts = census(spec.network) | {"label": spec.label} | ({"study": study} if study else {})
    if (spec.config.init_from or spec.config.pretrained) and not folder.exists():
        # Weights that do not fit must claim no folder.
        zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), spec.network.variable_shapes)
        continuing.starting_variables(spec, zeros)
    with contextlib.ExitStack() as held:

        def begin() -> dict[str, Any] | None:
            held.enter_context(records.locked(folder))
            records.claim(folder, spec)
            # A study needs only the result, so its runs' weights may be deleted.
            return records.read_result(folder) if study else _usable_result(folder, spec)

        if (result := parallel.on_first_host(begin)) is not None:
            return Run(folder, spec, result)
        trainer = Trainer(folder, spec, load.conformed(data, spec.image_shape), options)
        if options.progress and parallel.is_first_host():
            devices = environment.summary(trainer.replicas.devices)
            print(f"Training on {devices} with {facts['implementation']}.", file=sys.stderr)
        trainer.run()

        def finish() -> dict[str, Any] | None:
            result = {
                k: v for k, v in trainer.history[-1].items() if k.endswith(("_loss", "_error"))
            }
            result |= {f"num_{name}": n for name, n in trainer.num_scored.items()}
            result |= facts | {
                "train_seconds": round(trainer.seconds, 1),
                "step_ms": trainer.step_ms,
            }
            result |= spec.record() | environment.describe(trainer.replicas.devices)
            files.write_record(folder / records.RESULT, result)
            _draw_curves(folder, spec, trainer.history)
            return records.read_result(folder)

        return Run(folder, spec, parallel.on_first_host(finish))
