"""`train`: from settings to a finished run."""

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Any

import jax

from nptn_jax._src import files
from nptn_jax._src.config import label, make_config
from nptn_jax._src.data import load
from nptn_jax._src.data.dataset import Dataset
from nptn_jax._src.errors import InputError
from nptn_jax._src.models.build import count, init_variables
from nptn_jax._src.names import DATASETS
from nptn_jax._src.ops.dispatch import implementations_in
from nptn_jax._src.runs import environment
from nptn_jax._src.runs import workdir as records
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.spec import Spec
from nptn_jax._src.training import parallel
from nptn_jax._src.training.loop import Options, Trainer


def train(
    workdir: files.PathLike,
    *,
    dataset: load.Source = "mnist_sample",
    data_dir: files.PathLike | None = None,
    checkpoint_seconds: float = Options.checkpoint_seconds,
    progress: bool = True,
    profile: bool = False,
    **settings: Any,
) -> Run:
    """Trains a network on all devices, as `nptn train` does.

    Calling it again resumes an unfinished run, and returns a finished one.

    Args:
        workdir: The run's folder.
        dataset: As in `load_dataset`, or what that returned.
        data_dir: As in `load_dataset`.
        checkpoint_seconds: The time between checkpoints.
        progress: Whether to show a progress bar.
        profile: Whether to write a profiler trace of one epoch into `workdir/profile`.
        **settings: Fields of `Config`, such as `layer`, `channels`, `rotation` or `epochs`.

    Raises:
        NptnError: For a bad setting or file, a folder in use, or a loss that is not finite.
        KeyboardInterrupt: After saving, on Ctrl-C, SIGTERM or SIGUSR1.
    """
    config = make_config({"dataset": load.source_name(dataset), **settings})
    if not checkpoint_seconds >= 0:
        raise InputError(f"checkpoint_seconds must be at least 0, got {checkpoint_seconds}")
    folder = files.absolute(workdir)
    if config.dataset not in (*DATASETS, "arrays") and folder.is_relative_to(
        files.absolute(config.dataset)
    ):
        raise InputError(f"the workdir {folder} is inside the dataset, and would become a class")
    data = load.load(dataset, config, data_dir)
    options = Options(checkpoint_seconds, progress, profile)
    return train_spec(folder, Spec.of(config, data), data, options)


def _implementation(spec: Spec) -> str:
    """What the model's layers are lowered to on this machine."""
    model = spec.model()
    variables = jax.eval_shape(lambda: init_variables(model, 0, spec.image_shape))
    images = jax.ShapeDtypeStruct((1, *spec.image_shape), "float32")
    return "+".join(implementations_in(jax.jit(model.apply).lower(variables, images))) or "lax.conv"


def train_spec(
    folder: Path, spec: Spec, data: Dataset, options: Options, study: dict[str, Any] | None = None
) -> Run:
    """Trains in `folder`. `study` is recorded as the run's place in a study."""
    config = spec.config
    facts: dict[str, Any] = count(config, len(spec.class_names), spec.image_shape)
    if study:
        facts["study"] = study
    with contextlib.ExitStack() as held:

        def begin() -> dict[str, Any] | None:
            held.enter_context(records.locked(folder))
            records.claim(folder, spec)
            return records.read_result(folder)

        if (result := parallel.on_first_host(begin)) is not None:
            return Run(folder, spec, result)
        trainer = Trainer(folder, spec, data, options)
        facts["implementation"] = _implementation(spec)
        if options.progress and parallel.is_first_host():
            devices = environment.summary(trainer.replicas.devices)
            print(f"Training on {devices} with {facts['implementation']}.", file=sys.stderr)
        trainer.run()

        def finish() -> dict[str, Any] | None:
            from nptn_jax._src.figures import curves, style

            style.save(
                curves.learning_curves({label(config): trainer.history}), folder / records.CURVES
            )
            result = {
                k: v for k, v in trainer.history[-1].items() if k.endswith(("_loss", "_error"))
            }
            result |= {f"num_{name}": n for name, n in trainer.num_scored.items()}
            result |= facts | {"train_seconds": round(trainer.seconds, 1)}
            result |= dataclasses.asdict(spec) | environment.describe(trainer.replicas.devices)
            files.write_record(folder / records.RESULT, result)
            return records.read_result(folder)

        return Run(folder, spec, parallel.on_first_host(finish))
