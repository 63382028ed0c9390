"""Shows what turning dropout off does to trained seven-layer networks, on training images.

    python -m scripts.measure_dropout_shift DATA_DIR RUN...

Runs with the same variant are averaged. Fresh statistics are each batch's own, in place of those
that BatchNorm stored during training.
"""

import collections
import sys

import jax
import jax.numpy as jnp
import numpy as np

import nptn_jax
from nptn_jax._src.runs.examples import own_data
from nptn_jax._src.text import markdown_table

_BATCHES, _BATCH_SIZE = 16, 128
_MEASURES = ("With dropout", "Without", "Without, and fresh statistics")


def training_errors(run: nptn_jax.Run, data_dir: str) -> np.ndarray:
    """The three measures, in percent."""

    @jax.jit
    def classes(images: jax.Array, key: jax.Array) -> list[jax.Array]:
        x = run.normalize(images)
        noisy, fresh = (
            model.apply(run.variables, x, True, rngs={"dropout": key}, mutable="batch_stats")[0]
            for model in (run.model, run.model.clone(dropout=0.0))
        )
        return [jnp.argmax(s, axis=1) for s in (noisy, run(images), fresh)]

    train = own_data(run, None, data_dir).train
    batches = np.arange(_BATCHES * _BATCH_SIZE).reshape(_BATCHES, -1)
    wrong = [
        np.array(classes(train.images[ids], jax.random.key(i))) != train.labels[ids]
        for i, ids in enumerate(batches)
    ]
    return 100 * np.mean(wrong, axis=(0, 2))


def main() -> None:
    found = collections.defaultdict(list)
    for folder in sys.argv[2:]:
        run = nptn_jax.load_run(folder)
        if run.config.model != "seven_layer" or run.result is None or "study" not in run.result:
            sys.exit(f"{folder} is not a study's finished run of the seven-layer network")
        found[run.result["study"]["variant"]].append(training_errors(run, sys.argv[1]))
    rows = [
        [variant, len(seeds), *(f"{error:.1f}%" for error in np.mean(seeds, axis=0))]
        for variant, seeds in found.items()
    ]
    print(markdown_table(["Variant", "Seeds", *_MEASURES], rows))


if __name__ == "__main__":
    main()
