"""Shows why TIGraNet underfits ETH-80, without using the test images.

    python -m scripts.probe_tigranet DATA_DIR

The spectral filters stay as they start, so each image's 480 statistics are computed once. Only the
dense layers train, for as many steps as in the study. A tenth of the training images validates.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

import nptn_jax
from nptn_jax._src.models.tigranet import TIGraNet
from nptn_jax._src.text import markdown_table
from nptn_jax._src.training.optimizers import SCHEDULES

STEPS, BATCH, SEEDS = 2300, 100, 3
# The rate, its schedule, and whether each statistic is standardised.
RECIPES = {
    "The study's": (1e-4, "step", False),
    "A constant rate": (1e-4, "constant", False),
    "Ten times the rate": (1e-3, "step", False),
    "Standardised statistics": (1e-4, "step", True),
}
NETWORK = TIGraNet(num_classes=8)


def scores_and_statistics(
    variables: Any, images: jax.Array, statistics: jax.Array | None = None
) -> tuple[Any, jax.Array]:
    """The scores (B, 8), and the dense layers' input (B, 480), which `statistics` replaces."""
    seen = []

    def intercept(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        if context.module.name != "dense1":
            return call(*args, **kwargs)
        seen.append(args[0] if statistics is None else statistics)
        return call(seen[0])

    with nn.intercept_methods(intercept):
        return NETWORK.apply(variables, images), seen[0]


def dense_scores(variables: Any, statistics: jax.Array) -> jax.Array:
    """Under `jit`, the work on the unused image is dropped."""
    return scores_and_statistics(variables, jnp.zeros((1, 50, 50, 1)), statistics)[0]


def fit(variables: Any, x: jax.Array, labels: np.ndarray, rate: optax.Schedule, seed: int) -> Any:
    optimizer = optax.adam(rate)

    def loss(variables: Any, rows: jax.Array) -> jax.Array:
        scores, wanted = dense_scores(variables, x[rows]), jnp.asarray(labels)[rows]
        return optax.softmax_cross_entropy_with_integer_labels(scores, wanted).mean()

    @jax.jit
    def step(variables: Any, state: Any, rows: jax.Array) -> tuple[Any, Any]:
        updates, state = optimizer.update(jax.grad(loss)(variables, rows), state)
        return optax.apply_updates(variables, updates), state

    state = optimizer.init(variables)
    for rows in np.random.default_rng(seed).integers(len(x), size=(STEPS, BATCH)):
        variables, state = step(variables, state, rows)
    return variables


def main() -> None:
    data = nptn_jax.load_dataset("eth80", data_dir=sys.argv[1], validation_fraction=0.1)
    assert data.validation is not None
    images = np.concatenate([data.train.images, data.validation.images]).astype(np.float32)
    labels = np.concatenate([data.train.labels, data.validation.labels])
    train, validation = slice(len(data.train.labels)), slice(len(data.train.labels), None)
    images = (images - images[train].mean()) / images[train].std()
    measure = jax.jit(scores_and_statistics)
    accuracies: dict[str, list[list[float]]] = {name: [] for name in RECIPES}
    for seed in range(SEEDS):
        start = jax.jit(NETWORK.init)(jax.random.key(seed), images[:1])
        raw = jnp.concatenate(
            [measure(start, part)[1] for part in images.reshape(-1, BATCH, 50, 50, 1)]
        )
        for name, (rate, schedule, standardise) in RECIPES.items():
            x = (raw - raw[train].mean(0)) / raw[train].std(0) if standardise else raw
            fitted = fit(start, x[train], labels[train], SCHEDULES[schedule](rate, STEPS, 0), seed)
            right = jax.jit(dense_scores)(fitted, x).argmax(1) == labels
            accuracies[name].append([100 * float(right[p].mean()) for p in (train, validation)])
    rows = [
        [name, *(f"{part.mean():.1f} ± {part.std(ddof=1):.1f}" for part in np.transpose(by_seed))]
        for name, by_seed in accuracies.items()
    ]
    print(markdown_table(["Recipe", "Training accuracy", "Validation accuracy"], rows))


if __name__ == "__main__":
    main()
