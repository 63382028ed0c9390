"""Augerino (Benton et al., 2020), which learns the ranges of affine augmentation by gradient."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from nptn_jax._src.transformations.resampling import resample

# They act on (row, column, 1), from -1 to 1.
_GENERATORS = {
    "shift_down": [[0, 0, 0.1], [0, 0, 0]],
    "shift_right": [[0, 0, 0], [0, 0, 0.1]],
    "rotation": [[0, -1, 0], [1, 0, 0]],
    "scale": [[1, 0, 0], [0, 1, 0]],
    "stretch": [[1, 0, 0], [0, -1, 0]],
    "shear": [[0, 1, 0], [1, 0, 0]],
}


class Augerino(nn.Module):
    """`--method=augerino`. Each image is resampled by

        exp(sum_i u_i w_i G_i),   u_i uniform in +-1/2,   w = softplus(t)

    and the loss gains -penalty * |w|. The widths w are reported; a whole circle is 2 pi. Outside
    training the log-probabilities are averaged over fixed draws. Filling with the edge is our
    choice. See Benton, Finzi, Izmailov and Wilson, "Learning Invariances in Neural Networks", 2020.

    Attributes:
        penalty: The reward for wide ranges, from 0.01 to 0.1 in the source.
        start: The first t, for two shifts, rotation, scale, stretch and shear.
        draws: How many to average. With 0 the network scores the image as it is.
    """

    label: ClassVar[str] = "Augerino"
    network: nn.Module
    penalty: float = 0.05
    start: Sequence[float] = (-5, -5, 1, -5, -5, -5)
    draws: int = 4

    @staticmethod
    def parameter_options(path: tuple[str, ...]) -> dict[str, Any]:
        return {"decay": False} if path == ("widths",) else {}

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        widths = nn.softplus(self.param("widths", lambda _: jnp.array(self.start, jnp.float32)))
        self.sow("losses", "widths", -self.penalty * jnp.linalg.norm(widths))
        for name, width in zip(_GENERATORS, widths, strict=True):
            self.sow("metrics", name, width)
        count = x.shape[0]
        if train:
            draws = jax.random.uniform(
                self.make_rng("augerino"), (count, 6), jnp.float32, -0.5, 0.5
            )
            return self.network(
                resample(x, _matrices(draws * widths[None], x.shape), fill="edge"), True
            )
        if not self.draws:
            return self.network(x, False)
        fixed = np.random.RandomState(0).uniform(-0.5, 0.5, (self.draws, 6)).astype(np.float32)
        matrices = jnp.tile(_matrices(fixed * widths[None], x.shape), (count, 1, 1))
        scores = self.network(resample(x.repeat(self.draws, 0), matrices, fill="edge"), False)
        return nn.log_softmax(scores).reshape(count, self.draws, -1).mean(axis=1)


def _matrices(amounts: Any, shape: Sequence[int]) -> jax.Array:
    """From the generators' amounts (B, 6) to affine maps (B, 2, 3) in pixels."""
    generators = np.pad(np.array(list(_GENERATORS.values()), np.float32), [(0, 0), (0, 1), (0, 0)])
    small = jnp.einsum("bg,gij->bij", amounts, generators, precision="highest") / 2**8
    # A short series, squared eight times. `expm` calls LAPACK, which an export cannot hold.
    with jax.default_matmul_precision("highest"):
        exponential = jnp.eye(3, dtype=jnp.float32)[None] + small + small @ small / 2
        exponential = jnp.linalg.matrix_power(exponential, 2**8)
    halves = np.array([(shape[1] - 1) / 2, (shape[2] - 1) / 2, 1], np.float32)
    return (exponential * (halves[:, None] / halves[None])[None])[:, :2]
