"""A trained model with its preprocessing, read from a run's folder or an export."""

import dataclasses
import functools
import html
import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from nptn_jax._src import files
from nptn_jax._src.config import Config
from nptn_jax._src.data.images import conform_array
from nptn_jax._src.errors import InputError
from nptn_jax._src.models.code import NetworkCode
from nptn_jax._src.runs import checkpoints, weights, workdir
from nptn_jax._src.runs.spec import Spec

_MOST_IMAGES, _MOST_PIXELS = 64, 2**20  # in one batch


def batch_size(count: int, image_shape: tuple[int, ...]) -> int:
    """For a pass over `count` images. It is a power of two, so that few sizes are compiled."""
    fitting = max(1, _MOST_PIXELS // (image_shape[0] * image_shape[1]))
    return min(_MOST_IMAGES, 2 ** (fitting.bit_length() - 1), 2 ** max(0, count - 1).bit_length())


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
        self.config: Config = Config(**vars(spec.config))
        self.class_names, self.image_shape = spec.class_names, spec.image_shape
        # A run may be opened on another machine than it was trained on.
        self._network = spec.with_settings(implementation=None).network

    @functools.cached_property
    def model(self) -> nn.Module:
        """The linen module. It takes normalised images."""
        return self._network.module()

    @functools.cached_property
    def variables(self) -> dict[str, Any]:
        """The model's `params`, `batch_stats` and any other collections."""
        like = self._network.variable_shapes
        return checkpoints.from_arrays(self._read_arrays(), like, self.workdir)

    def _read_arrays(self) -> checkpoints.Arrays:
        saved = checkpoints.restore(self.workdir / workdir.CHECKPOINTS)
        if saved is None and (self.workdir / weights.FILE).exists():  # an export
            return weights.read(self.workdir / weights.FILE)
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
        return workdir.read_metrics(self.workdir)

    def normalize(self, images: jax.Array) -> jax.Array:
        """Pixels (B, H, W, C) from 0 to 255, to the model's input."""
        return self._spec.normalize(images)

    def __call__(self, images: jax.Array) -> jax.Array:
        """Pixels (B, H, W, C) from 0 to 255, to probabilities (B, classes), as a JAX function."""
        if images.shape[1:] != self.image_shape:
            raise InputError(f"images must be a batch of {self.image_shape}, got {images.shape}")
        return self._network.probabilities(self._scores(self.variables, images))

    def _scores(self, variables: dict[str, Any], images: jax.Array) -> jax.Array:
        return self._network.scores(variables, self.normalize(images))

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
        size = batch_size(len(images), self.image_shape)
        for start in range(0, len(images), size):
            chunk = images[start : start + size]
            batch = np.zeros((size, *self.image_shape), np.uint8)
            batch[: len(chunk)] = [conform_array(image, self.image_shape) for image in chunk]
            padded = np.asarray(self._compiled(batch))
            probabilities[start : start + len(chunk)] = padded[: len(chunk)]
        return probabilities

    def untrained(self, images: Any = None) -> "Run":
        """The same network with its initial weights: the control for what training taught it.

        Args:
            images: Pixels (B, H, W, C) from which to set its BatchNorm statistics. With the
                initial ones, it may give every image the same class.
        """
        control = Run(self.workdir, self._spec, None)
        control.variables = self._network.initial_variables(self.config.seed)
        if images is not None and control.variables["batch_stats"]:
            statistics = jax.jit(self._batch_statistics)(control.variables, images)
            control.variables |= {"batch_stats": statistics}
        return control

    def _batch_statistics(self, variables: dict[str, Any], images: jax.Array) -> Any:
        """Solves `momentum * old + (1 - momentum) * new` for new, from updates of 0 and of 1."""

        def updated(old: jax.Array) -> Any:
            start = jax.tree.map(lambda a: jnp.full_like(a, old), variables["batch_stats"])
            given = variables | {"batch_stats": start}, self.normalize(images), jax.random.key(0)
            return self._network.training_scores(*given)[1]["batch_stats"]

        def solve(both: jax.Array, initial: jax.Array) -> jax.Array:
            weight = 1 - (both[1] - both[0])
            return jnp.where(weight > 0, both[0] / weight, initial)

        return jax.tree.map(solve, jax.lax.map(updated, jnp.arange(2.0)), variables["batch_stats"])

    def _summary(self) -> dict[str, str]:
        config, result = self.config, self.result
        rows = {"network": f"{self._spec.label}, {config.model}", "dataset": config.dataset}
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
        return rows | {"training": time, "implementation": str(result["implementation"])}

    def __repr__(self) -> str:
        return "\n".join(
            [f"Run in {self.workdir}", *(f"  {k:17}{v}" for k, v in self._summary().items())]
        )

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{k}</th><td>{html.escape(v)}</td></tr>" for k, v in self._summary().items()
        )
        return f"<table>{''.join(rows)}</table>"


def stored_spec(folder: Path) -> Spec:
    spec = workdir.read_spec(folder)
    if spec is None:
        raise InputError(f"the workdir {folder} holds no run: it has no {workdir.SPEC}")
    return spec


def load_run(workdir: files.PathLike, *, model: Any = None, layer: Any = None) -> Run:
    """Reads the run in a folder made by `train` or `export`. It needs none of the run's data.

    Args:
        workdir: The folder.
        model, layer: Your own code, as it was given to `train`. Opening a run never imports the
            code that it names. A run of built-in code ignores them.
    """
    return _load(files.absolute(workdir), model, layer)


def _load(folder: Path, model: Any, layer: Any) -> Run:
    spec = stored_spec(folder)
    spec = dataclasses.replace(spec, code=NetworkCode.stored(spec.config, model, layer))
    workdir.warn_of_edited_code(folder, spec)
    run = Run(folder, spec, workdir.read_result(folder))
    _ = run.variables  # Damage is reported now, not at the first prediction.
    return run


def as_run(run: Run | files.PathLike) -> Run:
    return run if isinstance(run, Run) else load_run(run)
