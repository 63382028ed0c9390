"""`evaluate`: scores a stored run on any labelled images, under any transformation."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from nptn_jax._src import files, references
from nptn_jax._src.data import load
from nptn_jax._src.errors import InputError
from nptn_jax._src.models.network import Variables
from nptn_jax._src.runs.examples import StoredData
from nptn_jax._src.runs.run import Run, as_run
from nptn_jax._src.runs.score_sheet import Evaluation, write
from nptn_jax._src.scoring import inference, predictions
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.transformations import augmentation, catalog
from nptn_jax._src.transformations.base import Transformation


def _transformation(given: Any, run: Run) -> Transformation:
    """Makes a `Transformation` from what the user gave.

    A plain function of a batch becomes a transformation with a single amount.
    """
    if isinstance(given, str) and ":" in given:
        given = references.find("transformation", given, {})
    if callable(given) and not isinstance(given, Transformation):
        return Transformation(lambda pixels, _: given(pixels), [1], name=references.name_of(given))
    return catalog.find(given, run.image_shape, run.spec.fill)


def evaluate(
    run: Run | files.PathLike,
    dataset: load.Source | None = None,
    *,
    part: str = "test",
    rotation: float | None = None,
    translation: int | None = None,
    transformation: Callable[[jax.Array], jax.Array] | Transformation | str | None = None,
    average: str | int | None = None,
    new_groups: bool = False,
    data_dir: files.PathLike | None = None,
    output: files.PathLike | None = None,
    **columns: str | None,
) -> Evaluation:
    """Scores a run, as `nptn evaluate` does. With no other argument it repeats the run's own test.

    Args:
        run: A `Run`, or the folder of a run or an export.
        dataset: As in `load_dataset`. Its test part is scored, or all of it if it has no parts.
            Classes are matched by name, and images are prepared as the run's were.
        part: "test" or "validation", without any image or group that the run was trained on; or
            "train" or "all", with those.
        rotation, translation: The ranges of random turns and shifts, in place of the run's own.
        transformation: Applied after those: a built-in's name or a `Transformation`, whose amounts
            the images take in turn; or a JAX function of float32 pixels (B, H, W, C) from 0 to 255.
            Your own may be given as `module:name`.
        average: A group or a number of draws, as in `Run.averaged`.
        new_groups: The groups are not the run's, even where their names are equal, as when two
            tables both number their patients from 1.
        data_dir: As in `load_dataset`.
        output: A folder for evaluation.json, predictions.csv, and the pictures of the confusion
            and the mistakes. With two classes, it also gets the ROC curve.
        **columns: A table's `image_key`, `label_key`, `group_key` and `part_key`.
    """
    run = as_run(run).averaged(average)
    ranges = {"rotation": rotation, "translation": translation}
    tested = run.spec.with_settings(**{k: v for k, v in ranges.items() if v is not None})
    config = tested.config
    if config.translation >= min(run.image_shape[:2]):
        raise InputError(f"translation={config.translation} moves the images out of sight")
    change = None if transformation is None else _transformation(transformation, run)
    examples = StoredData(run, dataset, data_dir, columns, new_groups).examples(part)
    scored = examples.part

    @jax.jit
    def score(
        variables: Variables, images: jax.Array, labels: jax.Array, ids: jax.Array
    ) -> Predictions:
        pixels = run.spec.preparation.pixels(images)
        pixels = tested.as_tested(pixels, ids)
        if change:
            change._check_shape(pixels)
        if change and len(change.amounts) == 1:
            pixels = change(pixels, np.float32(change.amounts[0]))
        elif change:
            amounts = jax.numpy.array(change.amounts, np.float32)[ids % len(change.amounts)]
            keys = augmentation.keys_of(jax.random.key(0), ids)
            pixels = jax.vmap(change)(pixels[:, None], amounts, keys)[:, 0]
        return predictions.from_scores(
            run.predictor.network, run.predictor.scores(variables, pixels), labels
        )

    variables = jax.device_put(run.variables)
    found = inference.over_part(
        lambda images, ids: score(variables, images, scored.labels[ids], ids), scored, "Scoring"
    )
    evaluation = Evaluation(
        run.class_names, examples.left_out, examples.trained_on, found, examples, run.spec
    )
    if output is not None:
        settings = {
            "part": part,
            "dataset": str(config.dataset if dataset is None else load.source_name(dataset)),
            "transformation": change and change.name,
            "average": run.spec.averaging and run.spec.averaging.over,
        }
        write(evaluation, settings | {name: getattr(config, name) for name in ranges}, output)
    return evaluation
