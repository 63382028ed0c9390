"""The figures of a finished run: its learning curves, and what was done to its images."""

import functools
import warnings
from pathlib import Path

import jax
import numpy as np

from nptn_jax._src.data import splits
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.runs import workdir
from nptn_jax._src.runs.workdir import Row
from nptn_jax._src.training import steps
from nptn_jax._src.transformations import augmentation

_ROWS = ("Original", "Epoch 1", "Epoch 2", "Epoch 3", "As in a test")


@functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
def _samples(
    training: steps.Recipe, scoring: steps.ScoringRecipe, pixels: jax.Array, ids: jax.Array
) -> list[jax.Array]:
    epochs = jax.lax.map(lambda epoch: steps.augmented(training, epoch, pixels, ids), np.arange(3))
    return [pixels, *epochs, augmentation.for_testing(scoring.augmentations, pixels, ids)]


def _sample_rows(job: Job, last: Row) -> dict[str, jax.Array]:
    """Transforms a few training images, with the ranges of the `last` epoch."""
    spec, part = job.spec, job.data.train
    ranges = [last.get(f"ranges/{name}", limit) for name, limit in spec.ranges.items()]
    recipe = steps.Recipe.of(spec).with_augment(spec.augmentation.with_ranges(np.array(ranges)))
    ids = splits.interleaved(part)[:8]
    pixels = part.preparation.pixels(part.take(ids))
    return dict(
        zip(_ROWS, _samples(recipe, steps.ScoringRecipe.of(spec), pixels, ids), strict=True)
    )


def draw(folder: Path, job: Job, history: list[Row]) -> None:
    try:
        from nptn_jax._src.figures import curves, images, style

        style.save(curves.learning_curves({job.spec.label: history}), folder / workdir.CURVES)
        if job.spec.training_ranges({}) and not (folder / workdir.SAMPLES).exists():
            figure = images.rows_of_images(_sample_rows(job, history[-1]))
            style.save(figure, folder / workdir.SAMPLES)
    except Exception as error:  # The run itself is whole.
        warnings.warn(f"the run's figures could not be drawn: {error}", stacklevel=2)
