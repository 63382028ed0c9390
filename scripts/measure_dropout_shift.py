"""Shows what turning dropout off does to trained seven-layer networks, and how to undo it.

    python -m scripts.measure_dropout_shift DATA_DIR RUN...

Runs with the same variant are averaged. New statistics come from passing 64 training batches
through the network in training mode, with dropout off. Training errors are of 16 other batches.
"""

import sys
from typing import Any

import jax
import numpy as np

import nptn_jax
from nptn_jax._src.runs.examples import own_data
from nptn_jax._src.text import markdown_table
from scripts.study_runs import by_variant

_SCORED_BATCHES, _ESTIMATING_BATCHES, _BATCH_SIZE = 16, 64, 128
_MEASURES = (
    "Training, dropout on",
    "Training, dropout off",
    "Training, new statistics",
    "Test",
    "Test, new statistics",
)


def with_new_statistics(run: nptn_jax.Run, batches: np.ndarray) -> nptn_jax.Run:
    """A copy of the run, with BatchNorm's statistics from pixels (batches, B, H, W, C)."""
    model = run.model.clone(dropout=0.0)

    @jax.jit
    def updated(variables: dict[str, Any], images: jax.Array) -> dict[str, Any]:
        _, changed = model.apply(variables, run.normalize(images), True, mutable="batch_stats")
        return {**variables, **changed}

    copy = nptn_jax.load_run(run.workdir)
    for images in batches:
        copy.variables = updated(copy.variables, images)
    return copy


def errors(run: nptn_jax.Run, data_dir: str) -> list[float]:
    """The five measures, in percent."""
    if run.config.model != "seven_layer":
        sys.exit(f"{run.workdir} is not a run of the seven-layer network")

    @jax.jit
    def with_dropout(images: jax.Array, key: jax.Array) -> jax.Array:
        x, rngs = run.normalize(images), {"dropout": key}
        return run.model.apply(run.variables, x, True, rngs=rngs, mutable="batch_stats")[0]

    data = own_data(run, None, data_dir)
    train, test = data.train, data.test
    ids = np.arange((_SCORED_BATCHES + _ESTIMATING_BATCHES) * _BATCH_SIZE).reshape(-1, _BATCH_SIZE)
    scored, estimating = np.split(ids, [_SCORED_BATCHES])
    repaired = with_new_statistics(run, train.images[estimating])
    images, labels = train.images[scored.ravel()], train.labels[scored.ravel()]
    noisy = [with_dropout(train.images[ids], jax.random.key(i)) for i, ids in enumerate(scored)]
    cases = [
        (np.concatenate(noisy), labels),
        *((network.predict(images), labels) for network in (run, repaired)),
        *((network.predict(test.images), test.labels) for network in (run, repaired)),
    ]
    return [100 * np.mean(scores.argmax(axis=1) != truth) for scores, truth in cases]


def main() -> None:
    rows = []
    for variant, runs in by_variant(sys.argv[2:]).items():
        means = np.mean([errors(run, sys.argv[1]) for run in runs], axis=0)
        rows.append([variant, len(runs), *(f"{error:.1f}%" for error in means)])
    print(markdown_table(["Variant", "Seeds", *_MEASURES], rows))


if __name__ == "__main__":
    main()
