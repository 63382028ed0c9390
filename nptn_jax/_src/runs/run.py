"""Defines `Run`, a trained model with its preprocessing, read from a run's folder or export."""

import dataclasses
import functools
import html
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from nptn_jax._src import files
from nptn_jax._src.config import Config
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.models.components import Components
from nptn_jax._src.models.network import Variables
from nptn_jax._src.runs import checkpoints, migrate, weights, workdir
from nptn_jax._src.runs.predictor import Predictor
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.runs.workdir import Result, Row
from nptn_jax._src.scoring import assessment, inference, metrics
from nptn_jax._src.text import counted
from nptn_jax._src.transformations import augmentation
from nptn_jax._src.transformations.averaging import MAX_DRAWS, Averaging


def _provenance(result: Result, part: str) -> str:
    """Says what the reader of a part's score must know of images that were trained on."""
    if count := result.get(f"{part}_trained_on"):
        return f", of which {count} were trained on; nptn evaluate leaves those out"
    if result.get("trained_images_known") is False:
        return "; the run that it continues has no record of its images, so some may be these"
    count = result.get(f"{part}_left_out")
    return f", without {count} that were trained on" if count else ""


class Run:
    """What `train` and `load_run` return.

    Attributes:
        workdir: The folder that it was read from.
        config: The resolved `Config`.
        class_names: In the order of the probabilities.
        image_shape: (H, W, C) of the model's input.
        result: The content of result.json, or None if the weights are not the final ones.

    `spec`, `predictor`, `training_ranges` and `with_weights` serve the rest of this package, and
    may change between releases.
    """

    def __init__(self, folder: Path, spec: RunSpec, result: Result | None) -> None:
        self.workdir, self.result, self.spec = folder, result, spec
        self.config: Config = dataclasses.replace(
            Config(**vars(spec.config)), symmetry=spec.symmetry or spec.config.symmetry
        )
        self.class_names, self.image_shape = spec.class_names, spec.image_shape
        self.predictor = Predictor(spec)

    @functools.cached_property
    def model(self) -> nn.Module:
        """The linen module. It takes normalised images."""
        return self.predictor.network.module()

    @functools.cached_property
    def variables(self) -> Variables:
        """The model's `params`, `batch_stats` and any other collections."""
        like = self.predictor.network.variable_shapes
        return checkpoints.from_arrays(self._read_arrays(), like, self.workdir)

    def _read_arrays(self) -> checkpoints.Arrays:
        saved = checkpoints.restore(self.workdir / workdir.CHECKPOINTS)
        if saved is None and (self.workdir / weights.FILE).exists():  # an export
            return weights.read(self.workdir / weights.FILE)
        if saved is None:
            raise InputError(f"{self.workdir} has no checkpoint")
        arrays, total = saved[0], self.spec.total_steps
        if arrays["step"] < total:
            message = f"{self.workdir} has the weights of step {arrays['step']} of {total}"
            warnings.warn(message, stacklevel=2)
            self.result = None  # Any result is that of other weights.
        return arrays

    @property
    def metrics(self) -> list[Row]:
        """The rows of metrics.jsonl, one an epoch."""
        return workdir.read_metrics(self.workdir)

    def normalize(self, images: jax.Array) -> jax.Array:
        """Images (B, H, W, C), as a call takes them, to the model's input."""
        return self.spec.normalize(self.predictor.pixels(images))

    def __call__(self, images: jax.Array) -> jax.Array:
        """Images (B, H, W, C) to probabilities (B, classes), as a JAX function.

        Their values run from 0 to 255, or for data of more than 8 bits are in its own units.
        """
        if images.shape[1:] != self.image_shape:
            raise InputError(f"images must be a batch of {self.image_shape}, got {images.shape}")
        scores = self.predictor.scores(self.variables, self.predictor.pixels(images))
        if self.spec.temperature is None:
            return self.predictor.network.probabilities(scores)
        return jax.nn.softmax(self.predictor.calibrated(scores))

    @property
    def training_ranges(self) -> dict[str, Any]:
        """Returns the ranges of all transformations of the training images, found ones included."""
        last = self.result or (self.metrics or [{}])[-1]
        found = {k.removeprefix("ranges/"): v for k, v in last.items() if k.startswith("ranges/")}
        return self.spec.training_ranges(found)

    def averaged(self, over: str | int | None, *, augment: Any = None) -> "Run":
        """The same model, with its scores averaged over transformed copies of each image.

        Args:
            over: A group, which makes it exactly invariant: "flip", "p4" (quarter turns), "p4m"
                (with flips), "c2" (a half turn) or "d2". Or a number of fixed draws.
            augment: What to draw, as in `train`. The default is what the run was trained with.
                A method with a field `draws`, such as Augerino, makes its own.
        """
        if over is None and augment is None:
            return self
        over = int(over) if isinstance(over, str) and over.isdecimal() else over
        if augment is not None and not isinstance(over, int):
            raise InputError("augment applies here only with a number of draws to average over")
        if isinstance(over, int) and augment is None and self.spec.method_draws:
            spec = self.spec.with_method_options(draws=check_count("average", over, 1, MAX_DRAWS))
        else:
            ranges = {} if isinstance(over, str) else self.training_ranges
            if augment is not None:
                ranges = augmentation.by_name(augment, self.image_shape)
            spec = dataclasses.replace(self.spec, averaging=Averaging(over or 0, ranges))
        run = Run(self.workdir, spec, None)
        run.variables = self.variables
        return run

    def predict(self, images: Any) -> np.ndarray:
        """Probabilities (N, classes) of images (N, H, W) or (N, H, W, C).

        They are uint8, or for data of more than 8 bits in its own units. Other sizes and channel
        counts are converted as the training images were. The probabilities are float64, and in a
        finished run calibrated.
        """
        return self.predictor.probabilities(self._in_batches(self.predictor.logits, images))

    def embed(self, images: Any) -> np.ndarray:
        """The features (N, features) that the last layer gets, of images as in `predict`."""
        return self._in_batches(self.predictor.features, images)

    def _in_batches(self, function: Callable[..., jax.Array], images: Any) -> np.ndarray:
        images, preparation = np.asarray(images), self.spec.preparation
        given = images.shape
        images = images[..., None] if images.ndim == 3 else images
        single = len(given) == 3 and given[-1] in (1, 3, 4, self.image_shape[-1])
        right_type = images.dtype == np.uint8 or (
            preparation.is_deep and images.dtype.kind in "uif"
        )
        if not right_type or images.ndim != 4 or single:
            raise InputError(
                f"images must be a batch of {'numbers' if preparation.is_deep else 'uint8'}, "
                f"(N, H, W) or (N, H, W, C), got {images.dtype} of shape {given}"
            )
        part = Part.of(images, np.zeros(len(images))).prepared(preparation)
        if not len(images):
            return np.asarray(
                function(self.variables, np.zeros((0, *self.image_shape), preparation.dtype))
            )
        variables = jax.device_put(self.variables)
        batches = inference.by_batch(
            lambda batch, _: np.asarray(function(variables, batch)),
            lambda ids: part.subset(ids).images,  # Only one batch is prepared at a time.
            len(part),
            inference.batch_size(len(part), self.image_shape),
        )
        return inference.joined(batches)

    def untrained(self, images: Any = None) -> "Run":
        """The same network with the weights that it began with: the control for what it learned.

        Those are random, or else the ones that it took from `pretrained` or `init_from`.

        Args:
            images: Pixels (B, H, W, C) from which to set its BatchNorm statistics, unless they are
                frozen. With the initial ones, it may give every image the same class.
        """
        if self.config.frozen:  # It has learned nothing since its head was fitted.
            return self.with_weights(self.variables, None)
        if not self.spec.took_over_weights:
            return self.with_weights(
                self.predictor.network.initial_variables(self.spec.config.seed), images
            )
        if not (path := self.workdir / workdir.START).exists():
            raise InputError(f"{self.workdir} does not hold the weights that it began with")
        like = self.predictor.network.variable_shapes
        return self.with_weights(checkpoints.from_arrays(weights.read(path), like, path), images)

    def with_weights(self, variables: Variables, images: Any) -> "Run":
        """Returns the uncalibrated network with other weights. `images` are as in `untrained`."""
        control = Run(self.workdir, dataclasses.replace(self.spec, temperature=None), None)
        control.variables = variables
        is_frozen = self.config.batch_statistics == "frozen"
        if images is not None and variables["batch_stats"] and not is_frozen:
            estimate = jax.jit(self.predictor.network.estimating_scores)
            _, statistics = estimate(control.variables, self.normalize(images), 1.0)
            control.variables |= {"batch_stats": statistics}
        return control

    def _summary(self) -> dict[str, str]:
        spec, config, result = self.spec, self.spec.config, self.result
        rows = {"network": f"{self.spec.label}, {config.model}", "dataset": config.dataset}
        for part, ranges in (("training", self.training_ranges), ("test", spec.test_ranges)):
            rows[f"{part} images"] = augmentation.describe(ranges) or "as they are"
        if spec.averaging:
            return rows | {"averaged over": str(spec.averaging)}
        if result is None:
            return rows | {"state": "unfinished"}
        for part in ("validation", "test"):
            if f"{part}_error" in result:
                scores = {
                    k.removeprefix(f"{part}_"): v
                    for k, v in result.items()
                    if k.startswith(f"{part}_")
                }
                imbalanced = metrics.is_imbalanced(spec.class_counts)
                words = assessment.in_words(scores, result[f"num_{part}"], imbalanced)
                words[next(iter(words))] += _provenance(result, part)
                rows |= {f"{part} {name}": text for name, text in words.items()}
        if "test_error" not in result:
            rows["test"] = "none, since no image was set aside for it"
        if pairs := result.get("ruined_pairs"):
            rows["held back"] = "; ".join(
                f"{name}, which turns {one} into {other}" for name, (one, other) in pairs.items()
            )
        if "test_error_interval" in result:
            rows["in brackets"] = "95% intervals, for other images and groups like these"
        if fitted_on := result.get("calibrated_on"):
            how = "out of fold" if fitted_on == "folds" else f"on the {fitted_on} part"
            rows["probabilities"] = f"calibrated {how}, at temperature {spec.temperature}"
        if by_group := result.get("accuracy_by_symmetry"):
            scores_by_group = ", ".join(f"{name} {value:.1f}%" for name, value in by_group.items())
            rows["symmetry"] = (
                f"{spec.symmetry}, which has the least loss in cross-validation on the training "
                f"images. Balanced accuracy there: {scores_by_group}"
            )
        rows |= {heading: str(text) for heading, text in result.get("data_notes", {}).items()}
        if has_filters := result["num_filters"]:  # A transformer has none.
            rows["filters"] = f"{result['num_filters']:,}"
        rows["parameters"] = f"{result['num_params']:,}"
        work = "only the head," if config.frozen else counted(config.epochs, "epoch")
        rows["training"] = f"{work} in {result['train_seconds']:.0f} s"
        return rows | ({"implementation": str(result["implementation"])} if has_filters else {})

    def __repr__(self) -> str:
        rows = self._summary()
        width = max(17, 2 + max(map(len, rows)))
        return "\n".join(
            [f"Run in {self.workdir}", *(f"  {k:{width}}{v}" for k, v in rows.items())]
        )

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{k}</th><td>{html.escape(v)}</td></tr>" for k, v in self._summary().items()
        )
        return f"<table>{''.join(rows)}</table>"


def stored_spec(folder: Path) -> RunSpec:
    spec = workdir.read_spec(folder)
    if spec is None:
        inside = ", ".join(
            sorted(path.parent.name for path in folder.glob(f"*/{workdir.SPEC}"))[:5]
        )
        hint = f". These folders in it hold one: {inside}" if inside else ""
        raise InputError(f"the workdir {folder} holds no run: it has no {workdir.SPEC}{hint}")
    return spec


def load_run(
    workdir: files.PathLike, *, model: Any = None, layer: Any = None, method: Any = None
) -> Run:
    """Reads the run in a folder made by `train` or `export`. It needs none of the run's data.

    Args:
        workdir: The folder.
        model, layer, method: Your own code, as it was given to `train`. Opening a run never
            imports the code that it names. A run of built-in code ignores them.
    """
    return _load(files.absolute(workdir), {"model": model, "layer": layer, "method": method})


def _load(folder: Path, given: dict[str, Any]) -> Run:
    spec = stored_spec(folder)
    components = Components.stored(spec.config, given)
    spec = dataclasses.replace(spec, components=components)
    for role in migrate.changed_checksums(spec.checksums, components.checksums(), components):
        warnings.warn(
            f"the {role} {getattr(spec.config, role)} has been edited since the run in {folder} "
            "began; to try the new code, train in a new workdir",
            stacklevel=3,
        )
    run = Run(folder, spec, workdir.read_result(folder))
    _ = run.variables  # Damage is reported now, not at the first prediction.
    return run


def as_run(run: Run | files.PathLike) -> Run:
    return run if isinstance(run, Run) else load_run(run)
