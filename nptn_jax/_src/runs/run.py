"""A trained model with its preprocessing, read from a run's folder or an export."""

import dataclasses
import functools
import html
import json
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nptn_jax._src import files
from nptn_jax._src.config import Config, label
from nptn_jax._src.data.images import conform_array
from nptn_jax._src.errors import InputError
from nptn_jax._src.models.base import Classifier
from nptn_jax._src.models.build import init_variables
from nptn_jax._src.runs import checkpoints, weights, workdir
from nptn_jax._src.runs.spec import Spec

PREDICT_BATCH = 64


class Run:
    """What `train` and `load_run` return.

    Attributes:
        workdir: The folder that it was read from.
        config: The resolved `Config`.
        class_names: In the order of the probabilities.
        image_shape: (H, W, C) of the model's input.
        result: The content of result.json, or None if the weights are not the final ones.
    """

    def __init__(self, folder: Path, spec: Spec, result: dict[str, Any] | None) -> None:
        self.workdir, self.result, self._spec = folder, result, spec
        self.config: Config = spec.config
        self.class_names, self.image_shape = spec.class_names, spec.image_shape

    @functools.cached_property
    def model(self) -> Classifier:
        """The linen module. It takes normalised images."""
        # A run may be opened on another machine than it was trained on.
        config = dataclasses.replace(self.config, implementation=None)
        return dataclasses.replace(self._spec, config=config).model()

    @functools.cached_property
    def variables(self) -> dict[str, Any]:
        """The model's `params` and `batch_stats`."""
        like = jax.eval_shape(lambda: init_variables(self.model, 0, self.image_shape))
        return checkpoints.from_arrays(self._read_arrays(), like, self.workdir)

    def _read_arrays(self) -> checkpoints.Arrays:
        if (self.workdir / weights.FILE).exists():
            return weights.read(self.workdir / weights.FILE)
        saved = checkpoints.restore(self.workdir / workdir.CHECKPOINTS)
        if saved is None:
            raise InputError(f"{self.workdir} has no checkpoint")
        arrays, total = saved[0], self._spec.total_steps
        if arrays["step"] < total:
            message = f"{self.workdir} has the weights of step {arrays['step']} of {total}"
            warnings.warn(message, stacklevel=2)
            self.result = None  # Any result is that of other weights.
        return arrays

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, one an epoch."""
        path = self.workdir / workdir.METRICS
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def normalize(self, images: jax.Array) -> jax.Array:
        """Pixels (B, H, W, C) from 0 to 255, to the model's input."""
        return self._spec.normalize(images)

    def __call__(self, images: jax.Array) -> jax.Array:
        """Pixels (B, H, W, C) from 0 to 255, to probabilities (B, classes), as a JAX function."""
        if images.shape[1:] != self.image_shape:
            raise InputError(f"images must be a batch of {self.image_shape}, got {images.shape}")
        scores: Any = self.model.apply(self.variables, self.normalize(images))
        return self.model.probabilities(scores)

    @functools.cached_property
    def _compiled(self) -> Any:
        return jax.jit(self.__call__)

    def predict(self, images: Any) -> np.ndarray:
        """Probabilities (N, classes) of uint8 images (N, H, W) or (N, H, W, C).

        Other sizes and channel counts are converted as the training images were.
        """
        images = np.asarray(images)
        given = images.shape
        images = images[..., None] if images.ndim == 3 else images
        single = len(given) == 3 and given[-1] in (1, 3, 4, self.image_shape[-1])
        if images.dtype != np.uint8 or images.ndim != 4 or single:
            raise InputError(
                f"images must be a batch of uint8, (N, H, W) or (N, H, W, C), got {images.dtype} "
                f"of shape {given}"
            )
        probabilities = np.empty((len(images), len(self.class_names)), np.float32)
        for start in range(0, len(images), PREDICT_BATCH):
            chunk = images[start : start + PREDICT_BATCH]
            batch = np.zeros((PREDICT_BATCH, *self.image_shape), np.uint8)
            batch[: len(chunk)] = [conform_array(image, self.image_shape) for image in chunk]
            padded = np.asarray(self._compiled(batch))
            probabilities[start : start + len(chunk)] = padded[: len(chunk)]
        return probabilities

    def untrained(self) -> "Run":
        """The same network with its initial weights: the control for what training taught it."""
        control = Run(self.workdir, self._spec, None)
        control.variables = jax.jit(
            lambda: init_variables(self.model, self.config.seed, self.image_shape)
        )()
        return control

    def _summary(self) -> dict[str, str]:
        config, result = self.config, self.result
        rows = {"network": f"{label(config)}, {config.model}", "dataset": config.dataset}
        if result is None:
            return rows | {"state": "unfinished"}
        for part in ("validation", "test"):
            if f"{part}_error" in result:
                rows[f"{part} error"] = (
                    f"{result[f'{part}_error']:.2f}% of {result[f'num_{part}']:,}"
                )
                rows[f"{part} loss"] = f"{result[f'{part}_loss']:.4f}"
        rows |= {"filters": f"{result['num_filters']:,}", "parameters": f"{result['num_params']:,}"}
        time = (
            f"{config.epochs} epoch{'s' * (config.epochs != 1)} in {result['train_seconds']:.0f} s"
        )
        return rows | {"training": time, "implementation": result["implementation"]}

    def __repr__(self) -> str:
        return "\n".join(
            [f"Run in {self.workdir}", *(f"  {k:17}{v}" for k, v in self._summary().items())]
        )

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{k}</th><td>{html.escape(v)}</td></tr>" for k, v in self._summary().items()
        )
        return f"<table>{''.join(rows)}</table>"


def open_run(folder: Path) -> Run:
    """The run, with its weights not yet read."""
    spec = workdir.read_spec(folder)
    if spec is None:
        raise InputError(f"the workdir {folder} holds no run: it has no {workdir.SPEC}")
    return Run(folder, spec, workdir.read_result(folder))


def load_run(workdir: files.PathLike) -> Run:
    """Reads the run in a folder made by `train` or `export`. It needs none of the run's data."""
    run = open_run(files.absolute(workdir))
    _ = run.variables  # Damage is reported now, not at the first prediction.
    return run


def as_run(run: Run | files.PathLike) -> Run:
    return run if isinstance(run, Run) else load_run(run)
