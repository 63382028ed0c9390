"""How far converted filters separate in training, and whether a spread at the start helps.

    python -m scripts.measure_separation

A small ConvNet is trained on 5,000 digits of the MNIST sample, converted with G = 3, and trained as
long again. The other 1,000 training digits are the validation data.
"""

from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

import nptn_jax
from nptn_jax._src.text import markdown_table

SEEDS, STEPS, BATCH, SPREADS = 5, 400, 64, (0.0, 0.01, 0.1)


class Net(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first = nnx.Conv(1, 8, (5, 5), 2, rngs=rngs)
        self.second = nnx.Conv(8, 16, (5, 5), 2, rngs=rngs)
        self.head = nnx.Linear(7 * 7 * 16, 10, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.head(nnx.relu(self.second(nnx.relu(self.first(x)))).reshape(len(x), -1))


@nnx.jit
def loss(model: Any, x: Any, labels: Any) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(model(x), labels).mean()


@nnx.jit
def step(model: Any, optimizer: Any, x: Any, labels: Any) -> None:
    optimizer.update(model, nnx.grad(loss)(model, x, labels))


def main() -> None:
    part = nptn_jax.load_dataset("mnist_sample").train
    x, labels = part.images / np.float32(255), part.labels
    adam = optax.adam(optax.cosine_decay_schedule(1e-3, STEPS))

    def trained(model: Any, seed: int) -> Any:
        optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)
        for batch in np.random.default_rng(seed).integers(5000, size=(STEPS, BATCH)):
            step(model, optimizer, x[batch], labels[batch])
        return model

    found: dict[float, list[Any]] = {spread: [] for spread in SPREADS}
    for seed in range(SEEDS):
        convnet = trained(Net(nnx.Rngs(seed)), seed)
        for spread in SPREADS:
            model, random = nptn_jax.nnx.convert(convnet), np.random.default_rng(seed)
            for kernel in (model.first.kernel, model.second.kernel):
                noise = random.standard_normal(kernel.shape, np.float32)
                kernel[...] += spread * kernel[...].std() * noise
            trained(model, SEEDS + seed)
            inputs = nnx.relu(model.first(x[5000:5128]))
            shares = nptn_jax.analysis.win_shares(inputs, model.second.kernel[...], strides=2)
            by_rank = np.nanmean(np.sort(shares)[..., ::-1], axis=(0, 1))
            found[spread].append([loss(model, x[5000:], labels[5000:]), *by_rank])
    rows = []
    for spread, values in found.items():
        mean, deviation = np.mean(values, axis=0), np.std(values, axis=0, ddof=1)
        listed = " / ".join(f"{share:.0%}" for share in mean[1:])
        rows.append([spread, f"{mean[0]:.4f} ± {deviation[0]:.4f}", listed])
    print(markdown_table(["Spread", "Validation loss", "Shares of wins, by rank"], rows))


if __name__ == "__main__":
    main()
