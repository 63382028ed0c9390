"""Maxout, which takes the maximum after the sum over input channels."""

import dataclasses
from typing import Any

import jax
from flax import linen as nn
from flax.linen.dtypes import promote_dtype

from nptn_jax._src.errors import check_count
from nptn_jax._src.layers import common
from nptn_jax._src.layers.attributes import with_attributes
from nptn_jax._src.layers.conv import IMPLEMENTATIONS, apply_conv
from nptn_jax._src.layers.initializers import filter_sets, uniform_start
from nptn_jax._src.layers.linen import ConvLike
from nptn_jax._src.ops.best import first_max
from nptn_jax._src.ops.conv import nptn_conv

_MOST_UNROLLED_PIECES = 16


def _as_nptn(
    layer: Any, x: jax.Array, geometry: dict[str, Any], params: dict[str, jax.Array]
) -> jax.Array:
    """With one input channel, Maxout is an NPTN, whose kernels never store the losing pieces."""
    bias = params["bias"][None] if "bias" in params else None
    return nptn_conv(
        *promote_dtype(x, params["kernel"], bias, dtype=layer.dtype),
        **geometry,
        feature_group_count=layer.feature_group_count,
        precision=layer.precision,
        implementation=layer.implementation,
    )


def maximum_of_convolutions(
    layer: Any, x: jax.Array, geometry: dict[str, Any], kernel: jax.Array, bias: jax.Array | None
) -> jax.Array:
    """Computes a linen or NNX `Maxout`, from its `kernel` (*window, M, N, G) and `bias` (N, G)."""
    *_, channels, features, pieces = kernel.shape
    groups = layer.feature_group_count
    params = {"kernel": common.masked(kernel, layer.mask)}
    if bias is not None:
        params["bias"] = bias
    if channels == 1 and layer.implementation != "reference":
        return _as_nptn(layer, x, geometry, params)

    def piece_by_piece(array: jax.Array) -> jax.Array:
        """(..., N, G) to (..., N * G). XLA's CPU code is slow where pieces are interleaved."""
        nodes = array.reshape(*array.shape[:-2], groups, features // groups, pieces)
        return jax.lax.collapse(nodes.swapaxes(-1, -2), -3)

    y = apply_conv(layer, x, geometry, jax.tree.map(piece_by_piece, params))
    y, axis = y.reshape(*y.shape[:-1], groups, pieces, features // groups), y.ndim
    best = first_max(y, axis, stored=pieces <= _MOST_UNROLLED_PIECES)
    return jax.lax.collapse(best, -2)


class Maxout(ConvLike):
    """The maximum of G convolutions (Goodfellow et al., 2013).

        y[p, n] = max_g (bias[n, g] + sum_m <patch(x_m, p), kernel[:, m, n, g]>)

    One g serves all input channels, where an NPTN chooses for each. It takes Conv's arguments.
    The parameters are `kernel` (*window, M, N, G) and `bias` (N, G).

    Attributes:
        num_transforms: G.
        implementation: "reference" for XLA's convolution, or "cpu" for the NPTN's CPU kernel. None
            takes the faster for the shape and the platform.

    Example:
        >>> import jax.numpy as jnp
        >>> x, signs = jnp.array([[1.0, -1.0]]), jnp.array([[1.0, -1.0]] * 2).reshape(1, 2, 1, 2)
        >>> layer = Maxout(1, 1, num_transforms=2, use_bias=False)
        >>> layer.apply({"params": {"kernel": signs}}, x).item()  # |1 - 1|, not |1| + |-1|
        0.0
    """

    num_transforms: int = dataclasses.field(default=3, kw_only=True)
    implementation: str | None = dataclasses.field(default=None, kw_only=True)

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        pieces = check_count("num_transforms", self.num_transforms)
        shape = (*self._conv_shape(inputs), pieces)
        kernel = self.param("kernel", filter_sets(self.kernel_init, 1.0), shape, self.param_dtype)
        return maximum_of_convolutions(self, *self._placed(inputs), kernel, self._bias(pieces))


@with_attributes(label="Maxout", implementations=IMPLEMENTATIONS)
def maxout(
    *arguments: Any, num_transforms: int = 3, implementation: str | None = None, **options: Any
) -> Maxout:
    """`--layer=maxout`."""
    options |= {"num_transforms": num_transforms, "implementation": implementation}
    return Maxout(*arguments, **uniform_start() | options)
