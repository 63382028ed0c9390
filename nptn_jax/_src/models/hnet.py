"""The harmonic network of Worrall et al. (2017), with its widths for rotated MNIST."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.layers.harmonic import HarmonicConv
from nptn_jax._src.models.base import check_size


def _magnitude(z: jax.Array) -> jax.Array:
    """With a finite gradient at zero."""
    return jnp.sqrt(jnp.square(z.real) + jnp.square(z.imag) + 1e-8)


def _average_pool(z: jax.Array) -> jax.Array:
    """Halves each side. An odd side takes windows of 3, so that both ends are treated alike."""
    for axis in (1, 2):
        side = z.shape[axis]
        starts = range(2 + side % 2)
        parts = [jax.lax.slice_in_dim(z, i, i + side // 2 * 2 - 1, 2, axis) for i in starts]
        z = sum(parts[1:], parts[0]) / len(parts)
    return z


class HarmonicNet(nn.Module):
    """Three pairs of harmonic layers with average pooling between, and one that gives the scores.

    The activation is ReLU(BatchNorm(|z|)) z / |z|, and a score is a mean magnitude. The authors'
    code has BatchNorm in every second layer, and scores from both orders. These widths on other
    data are our choice.
    """

    label: ClassVar[str] = "H-Net"
    num_classes: int
    channels: int = 8

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        return {"channels": 8, "optimizer": "adam", "learning_rate": 0.0076, "batch_size": 46}

    @nn.compact
    def __call__(self, z: jax.Array, train: bool = False) -> jax.Array:
        check_size(z, 4, "hnet")
        for i, factor in enumerate((1, 1, 2, 2, 4, 4), 1):
            z = HarmonicConv(factor * self.channels, name=f"layer{i}")(z)
            size = _magnitude(z)
            norm = nn.BatchNorm(not train, momentum=0.9, name=f"norm{i}")
            gain = nn.relu(norm(jax.lax.collapse(size, 3))).reshape(size.shape) / size
            z = jax.lax.complex(z.real * gain, z.imag * gain)
            z = _average_pool(z) if i in (2, 4) else z
        scores = _magnitude(HarmonicConv(self.num_classes, orders=1, name="head")(z))
        bias = self.param("bias", nn.initializers.zeros, (self.num_classes,))
        return scores.mean(axis=(1, 2, 3)) + bias[None]
