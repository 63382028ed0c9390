"""TIGraNet (Khasanova and Frossard, 2017), which treats an image as a signal on the pixel grid."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from nptn_jax._src.errors import InputError
from nptn_jax._src.layers.initializers import uniform
from nptn_jax._src.ops.linear import apply_linear
from nptn_jax._src.ops.parts import in_cache_sized_parts


def _neighbours(x: Any) -> Any:
    """The sum of each pixel's four, for (..., H, W). Opposite ones pair up, so turns are exact."""
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2)
    return (x[..., :-2, 1:-1] + x[..., 2:, 1:-1]) + (x[..., 1:-1, :-2] + x[..., 1:-1, 2:])


def _adjacency(x: jax.Array) -> jax.Array:
    """D^(-1/2) A D^(-1/2) x for (B, C, H, W), as a stencil. The Laplacian is I less this."""
    rows, columns = (np.convolve(np.ones(n), [1, 0, 1])[1:-1] for n in x.shape[2:])
    scale = (np.add.outer(rows, columns) ** -0.5).astype(np.float32)[None, None]

    def stencil(x: jax.Array) -> jax.Array:
        return scale * _neighbours(scale * x)

    barrier = jax.lax.optimization_barrier  # XLA would else compute each power from the first.
    return barrier(apply_linear(stencil, stencil, barrier(x)))


class _SpectralConv(nn.Module):
    """Of planes (B, C, H, W), which the invariance report cannot align."""

    output_name: ClassVar[None] = None
    features: int
    terms: int = 5

    @nn.compact
    def __call__(self, y: jax.Array, mask: jax.Array) -> jax.Array:
        mix = self.param("mix", nn.initializers.uniform(1), (y.shape[1],))
        polynomials = self.param("polynomials", uniform(1), (self.features, self.terms))
        powers = [(mix[None, :, None, None] * y).sum(axis=1, keepdims=True)]
        for _ in range(self.terms - 1):
            powers.append(powers[-1] - _adjacency(powers[-1]))
        z = jnp.einsum("kp,bphw->bkhw", polynomials, jnp.concatenate(powers, axis=1))
        return jnp.where(mask, z, 0)


def _dynamic_pool(z: jax.Array, mask: jax.Array, count: int) -> jax.Array:
    """The new mask (B, 1, H, W): the union of each map's `count` largest allowed values.

    The threshold is found bit by bit, since a CPU sorts slowly.
    """
    bits = jax.lax.bitcast_convert_type(jnp.where(mask, z, -jnp.inf), jnp.uint32)
    sign = jnp.uint32(2**31)
    keys = jax.lax.collapse(jnp.where(bits >= sign, ~bits, bits | sign), 2)  # in the values' order

    def refine(least: jax.Array, bit: Any) -> tuple[jax.Array, None]:
        enough = (keys >= least | bit).sum(axis=-1, keepdims=True, dtype=jnp.float32) >= count
        return jnp.where(enough, least | bit, least), None

    powers = np.uint32(2) ** np.arange(31, -1, -1, dtype=np.uint32)
    least, _ = jax.lax.scan(refine, jnp.zeros_like(keys[..., :1]), powers)
    return (keys >= least).any(axis=1).reshape(mask.shape) & mask


def _statistics(z: jax.Array, mask: jax.Array, order: int) -> jax.Array:
    """(B, 2 (order + 1) C): the mean and deviation of each Chebyshev term's magnitude."""
    terms = [z, -_adjacency(z)]
    for _ in range(order - 1):
        terms.append(-2 * _adjacency(terms[-1]) - terms[-2])
    moments = []
    for term in terms:
        size = jax.lax.collapse(jnp.where(mask, jnp.abs(term), 0), 2)
        mean, square = size.mean(axis=-1), jnp.square(size).mean(axis=-1)
        moments += [mean, jnp.sqrt(jnp.maximum(square - mean**2, 0) + 1e-12)]
    return jnp.concatenate(moments, axis=1)


def _by_image(function: Callable[..., jax.Array], z: jax.Array, mask: jax.Array) -> jax.Array:
    return in_cache_sized_parts(lambda pair: function(*pair), (z, mask), 4 * math.prod(z.shape[1:]))


class TIGraNet(nn.Module):
    """Spectral convolutions on the pixel graph, dynamic pooling, statistics and dense layers.

        z_k = mask * sum_p polynomials[k, p] L^p (sum_c mix[c] y_c),   L = I - D^(-1/2) A D^(-1/2)

    Its scores for images (B, H, W, C) are invariant to quarter turns and flips. The sizes are those
    published for ETH-80. Four neighbours, trained spectral filters and keeping all of a tie are our
    choices. See Khasanova and Frossard, "Graph-based Isometry Invariant Representation Learning",
    ICML 2017.

    Attributes:
        num_classes: The width of the output.
        maps: Of each spectral convolution.
        kept: The pixels that each map keeps after it.
        order: Of the last Chebyshev term.
        standardize: Whether a BatchNorm without parameters standardises the statistics. The source
            has none, and they are then too small for the dense layers to learn from.

    Example:
        >>> shapes = jax.eval_shape(TIGraNet(8).init, jax.random.key(0), jnp.ones((1, 50, 50, 1)))
        >>> sum(leaf.size for leaf in jax.tree.leaves(shapes["params"]))
        421869
    """

    label: ClassVar[str] = "TIGraNet"
    num_classes: int
    maps: Sequence[int] = (10, 20)
    kept: Sequence[int] = (600, 300)
    order: int = 11
    standardize: bool = True

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        return {"optimizer": "adam", "learning_rate": 1e-3, "batch_size": 100}

    def _standardizes(self) -> bool:
        return self.standardize

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        if len(self.maps) != len(self.kept) or max(self.kept) > x.shape[1] * x.shape[2]:
            raise InputError(
                f"tigranet needs one value of kept={self.kept} for each of maps={self.maps}, none "
                f"above the pixels of an image, {x.shape[1]}x{x.shape[2]}"
            )
        z = jnp.moveaxis(x, -1, 1).astype(jnp.float32)
        z, mask = z - z.mean(axis=(2, 3), keepdims=True), jnp.ones_like(z[:, :1], bool)
        for i, (features, count) in enumerate(zip(self.maps, self.kept, strict=True), 1):
            z = _SpectralConv(features, name=f"spectral{i}")(z, mask)
            mask = _by_image(functools.partial(_dynamic_pool, count=count), z, mask)
        x = _by_image(functools.partial(_statistics, order=self.order), z, mask)
        if self._standardizes():
            x = nn.BatchNorm(
                not train, -1, 0.9, 1e-10, use_bias=False, use_scale=False, name="norm"
            )(x)
        for i, features in enumerate((500, 300, 100), 1):
            x = nn.relu(nn.Dense(features, name=f"dense{i}")(x))
        return nn.Dense(self.num_classes, name="head")(x)
