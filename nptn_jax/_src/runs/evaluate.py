"""`evaluate`: scores a stored run on any labelled images, under any transformation."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from nptn_jax._src import files, references
from nptn_jax._src.data import load
from nptn_jax._src.errors import InputError
from nptn_jax._src.runs import evaluator, outputs
from nptn_jax._src.runs.examples import StoredData
from nptn_jax._src.runs.run import Run, as_run, batch_size
from nptn_jax._src.text import ShownAsMarkdown, literal, markdown_table
from nptn_jax._src.transformations import augmentation, catalog
from nptn_jax._src.transformations.base import Transformation

_MOST_CLASSES_SHOWN = 30


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Evaluation(ShownAsMarkdown):
    """What `evaluate` returns. A notebook shows it as a table.

    Attributes:
        error: The percentage of images given a wrong class.
        loss: The mean of the run's own loss.
        class_names: The run's.
        confusion: Counts (classes, classes): a row is a true class, and a column a predicted one.
        left_out: How many images were not scored, because the run was trained on them.
        trained_on: How many of the scored images it was trained on. That is 0 unless you asked for
            them, and None if the run has no record of its images.
    """

    error: float
    loss: float
    class_names: tuple[str, ...]
    confusion: np.ndarray
    left_out: int = 0
    trained_on: int | None = 0

    @property
    def _provenance(self) -> str:
        if self.trained_on is None:
            return "The run has no record of all its training images, so some may be among these."
        if self.trained_on:
            return f"Not a held-out score: the run was trained on {self.trained_on:,} of them."
        return f"{self.left_out:,} images that the run was trained on are left out." * bool(
            self.left_out
        )

    @property
    def num_images(self) -> int:
        return int(self.confusion.sum())

    @property
    def class_errors(self) -> dict[str, float]:
        """The error, in percent, of each class that has images."""
        totals, right = self.confusion.sum(axis=1), self.confusion.diagonal()
        present = np.flatnonzero(totals)
        return {self.class_names[i]: float(100 - 100 * right[i] / totals[i]) for i in present}

    def _shown(self) -> np.ndarray:
        """All classes, or of many, those that take part in the most mistakes."""
        mistakes = self.confusion.sum(axis=0) + self.confusion.sum(axis=1)
        mistakes -= 2 * self.confusion.diagonal()
        return np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES_SHOWN])

    @functools.cached_property
    def figure(self) -> Any:
        """The confusion matrix, as a matplotlib figure."""
        from nptn_jax._src.figures import confusion

        shown = self._shown()
        title = f"Error {self.error:.2f}% of {self.num_images:,} images"
        title += f", {self.trained_on or 0:,} of them trained on" * bool(self.trained_on)
        if len(shown) < len(self.class_names):
            title += f"; the {len(shown)} most confused classes"
        names, totals = [self.class_names[i] for i in shown], self.confusion[shown].sum(axis=1)
        return confusion.confusion_matrix(
            title, names, self.confusion[np.ix_(shown, shown)], totals
        )

    def __repr__(self) -> str:
        errors = self.class_errors
        rows = [
            [literal(name), f"{self.confusion[i].sum():,}", f"{errors[name]:.2f}"]
            for i in self._shown()
            if (name := self.class_names[i]) in errors
        ]
        rest = f"\n{len(errors) - len(rows):,} more classes have fewer mistakes.\n"
        return (
            f"Error {self.error:.2f}% of {self.num_images:,} images, loss {self.loss:.4f}."
            + f" {self._provenance}".rstrip()
            + "\n\n"
            + markdown_table(["Class", "Images", "Error (%)"], rows)
            + rest * (len(rows) < len(errors))
        )


def _write(evaluation: Evaluation, settings: dict[str, Any], output: files.PathLike) -> None:
    keys = ("error", "loss", "num_images", "left_out", "trained_on", "class_names", "class_errors")
    record = settings | {key: getattr(evaluation, key) for key in keys}
    cells = np.nonzero(evaluation.confusion)
    record["confusion"] = np.stack([*cells, evaluation.confusion[cells]], axis=1).tolist()
    texts = {"evaluation.json": files.record_text(record)}
    outputs.write(files.absolute(output), texts, {"confusion": evaluation.figure})


def _transformation(given: Any, run: Run) -> Transformation:
    """A plain function of a batch is a transformation of one amount."""
    if isinstance(given, str) and ":" in given:
        given = references.find("transformation", given, {})
    if callable(given) and not isinstance(given, Transformation):
        return Transformation(lambda pixels, _: given(pixels), [1], name=references.name_of(given))
    return catalog.find(given, run.image_shape, run._spec.fill)


def evaluate(
    run: Run | files.PathLike,
    dataset: load.Source | None = None,
    *,
    part: str = "test",
    rotation: float | None = None,
    translation: int | None = None,
    transformation: Callable[[jax.Array], jax.Array] | Transformation | str | None = None,
    average: str | int | None = None,
    data_dir: files.PathLike | None = None,
    output: files.PathLike | None = None,
) -> Evaluation:
    """Scores a run, as `nptn evaluate` does. With no other argument it repeats the run's own test.

    Args:
        run: A `Run`, or the folder of a run or an export.
        dataset: As in `load_dataset`. Its test part is scored, or all of it if it has no parts.
            Classes are matched by name, and images are prepared as the run's were.
        part: "test" or "validation", without any image that the run was trained on; or "train" or
            "all", with those.
        rotation, translation: The ranges of random turns and shifts, in place of the run's own.
        transformation: Applied after those: a built-in's name or a `Transformation`, whose amounts
            the images take in turn; or a JAX function of float32 pixels (B, H, W, C) from 0 to 255.
            Your own may be given as `module:name`.
        average: A group or a number of draws, as in `Run.averaged`.
        data_dir: As in `load_dataset`.
        output: A folder for evaluation.json and the confusion picture.
    """
    run = as_run(run).averaged(average)
    ranges = {"rotation": rotation, "translation": translation}
    config = run._spec.with_settings(**{k: v for k, v in ranges.items() if v is not None}).config
    if config.translation >= min(run.image_shape[:2]):
        raise InputError(f"translation={config.translation} moves the images out of sight")
    change = None if transformation is None else _transformation(transformation, run)
    scored, left_out, trained_on = StoredData(run, dataset, data_dir).examples(part)

    @jax.jit
    def score(variables: Any, images: jax.Array, labels: jax.Array, ids: jax.Array) -> Any:
        pixels = run._spec.preparation.pixels(images)
        pixels = evaluator.for_testing(pixels, ids, config.rotation, config.translation)
        if change:
            change._check_shape(pixels)
        if change and len(change.amounts) == 1:
            pixels = change(pixels, np.float32(change.amounts[0]))
        elif change:
            amounts = jax.numpy.array(change.amounts, np.float32)[ids % len(change.amounts)]
            keys = augmentation.keys_of(jax.random.key(0), ids)
            pixels = jax.vmap(change)(pixels[:, None], amounts, keys)[:, 0]
        return evaluator.predictions(run._network, run._scores(variables, pixels), labels)

    size, variables = batch_size(len(scored), run.image_shape), jax.device_put(run.variables)
    batches = np.resize(np.arange(len(scored)), (-(-len(scored) // size), size))
    progress = tqdm(batches, "Scoring", leave=False, disable=None, delay=2)
    found = evaluator.joined(
        [jax.device_get(score(variables, scored.take(i), scored.labels[i], i)) for i in progress],
        len(scored),
    )
    confusion = np.zeros((len(run.class_names),) * 2, np.int32)
    np.add.at(confusion, (found.labels, found.predicted), 1)
    evaluation = Evaluation(
        **evaluator.measure(found),
        class_names=run.class_names,
        confusion=confusion,
        left_out=left_out,
        trained_on=trained_on,
    )
    if output is not None:
        settings = {
            "part": part,
            "dataset": str(config.dataset if dataset is None else load.source_name(dataset)),
            "transformation": change and change.name,
            "average": run._spec.averaging and run._spec.averaging.over,
        }
        _write(evaluation, settings | {name: getattr(config, name) for name in ranges}, output)
    return evaluation
