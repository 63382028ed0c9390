"""The figures of a finished run: its learning curves, and what was done to its images."""

import functools
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nptn_jax._src.data import splits
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.runs import evaluator, workdir
from nptn_jax._src.training import steps

_ROWS = ("Original", "Epoch 1", "Epoch 2", "Epoch 3", "As in a test")


@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
def _samples(program: steps.Program, values: Any, pixels: Any, ids: Any) -> list[jax.Array]:
    epochs = jax.lax.map(
        lambda i: steps.for_training(program, values, i, pixels, ids), np.arange(3)
    )
    return [pixels, *epochs, evaluator.for_testing(pixels, ids, *program.in_testing)]


def draw(folder: Path, job: Job, history: list[dict[str, Any]]) -> None:
    try:
        from nptn_jax._src.figures import curves, images, style

        style.save(curves.learning_curves({job.spec.label: history}), folder / workdir.CURVES)
        if job.spec.training_ranges({}) and not (folder / workdir.SAMPLES).exists():
            part, (program, values) = job.data.train, steps.program_of(job.spec)
            last = [history[-1].get(f"ranges/{k}", r) for k, r in job.spec.ranges.items()]
            values = values._replace(ranges=np.array(last, np.float32))
            ids = splits.interleaved(part)[:8]
            rows = _samples(program, values, part.preparation.pixels(part.take(ids)), ids)
            figure = images.rows_of_images(dict(zip(_ROWS, rows, strict=True)))
            style.save(figure, folder / workdir.SAMPLES)
    except Exception as error:  # The run itself is whole.
        warnings.warn(f"the run's figures could not be drawn: {error}", stacklevel=2)
