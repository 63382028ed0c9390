"""A learned canonicaliser (Kaba et al., 2023): turn each image upright, and then classify it.

In this folder:
nptn train --workdir=runs/canonical --method=canonicalize:Canonicalize --rotation=180
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax import transformations


class Canonicalize(nn.Module):
    """A method is a module around any `network`, which it calls as `network(images, train)`."""

    network: nn.Module
    angles: int = 8
    balance: float = 0.01  # the weight of a loss against choosing one angle for all images

    @staticmethod
    def parameter_options(path: tuple[str, ...]) -> dict[str, Any]:
        """The upright pose should change more slowly than the network that relies on it."""
        return {} if path[0] == "network" else {"rate": 0.1, "decay": False}

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        degrees = jnp.arange(self.angles) * (360 / self.angles)
        turn = jax.vmap(
            lambda angle: transformations.transform(x, {"rotation": angle}, fill="edge")
        )
        turned = turn(degrees)  # (angles, B, H, W, C)

        # One small network scores every turned copy, which makes it a group convolution.
        hidden = nn.relu(nn.Dense(16)(turned.reshape(*turned.shape[:2], -1)))
        scores = nn.Dense(1)(hidden)[..., 0]
        soft = jax.nn.softmax(scores, axis=0)
        hard = jax.nn.one_hot(scores.argmax(axis=0), self.angles, axis=0)
        choice = hard + soft - jax.lax.stop_gradient(soft)  # a maximum with the softmax's gradient

        shares = soft.mean(axis=1)
        self.sow("losses", "balance", self.balance * (shares * jnp.log(shares + 1e-6)).sum())
        self.sow("metrics", "confidence", soft.max(axis=0))
        return self.network(jnp.einsum("ab,abhwc->bhwc", choice, turned), train)
