"""A classifier on scattering features, after DeepScat (Oyallon and Mallat, 2015)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.layers.scattering import Scattering


class ScatteringNet(nn.Module):
    """Scattering across orientations, logarithms, BatchNorm and a linear classifier.

    The published ETH-80 set-up is unknown, so the scales and the classifier are our choice.
    """

    label: ClassVar[str] = "Scattering"
    num_classes: int
    scales: int = 3
    orientations: int = 8

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = Scattering(self.scales, self.orientations, True, name="scattering")(x)
        x = jnp.arcsinh(100 * x)  # a logarithm that also takes the signed averages
        x = nn.BatchNorm(not train, momentum=0.9, name="norm")(x)
        head = nn.Dense(self.num_classes, kernel_init=nn.initializers.normal(1e-3), name="head")
        return head(jax.lax.collapse(x, 1))
