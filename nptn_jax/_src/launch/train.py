"""`train`: from settings to a finished run."""

from typing import Any

from nptn_jax._src import files
from nptn_jax._src.config import Config
from nptn_jax._src.data import load
from nptn_jax._src.errors import InputError
from nptn_jax._src.launch import scheduling
from nptn_jax._src.launch.options import Assignment, Callback, Options
from nptn_jax._src.recipes.given_settings import job_in
from nptn_jax._src.runs.run import Run


def train(
    workdir: files.PathLike,
    config: Config | None = None,
    *,
    dataset: load.Source | None = None,
    data_dir: files.PathLike | None = None,
    checkpoint_seconds: float = Options.checkpoint_seconds,
    progress: bool = True,
    profile: bool = False,
    tensorboard: bool = False,
    callback: Callback | None = None,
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
    options = Options(
        checkpoint_seconds=checkpoint_seconds,
        progress=progress,
        profile=profile,
        tensorboard=tensorboard,
        callback=callback,
    )
    folder = files.workdir(workdir)
    job = job_in(folder, (config.given() if config else {}) | settings, data_dir)
    return scheduling.train_one(Assignment(folder, job), options)
