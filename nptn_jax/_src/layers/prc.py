"""PRC-NPTN, the follow-up with permanent random connections (Pal, Chawla and Savvides)."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.linen.dtypes import promote_dtype

from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.layers.attributes import with_attributes
from nptn_jax._src.layers.initializers import uniform_start
from nptn_jax._src.layers.linen import ConvLike
from nptn_jax._src.ops.best import first_max
from nptn_jax._src.ops.linear import apply_linear
from nptn_jax._src.ops.parts import in_cache_sized_parts
from nptn_jax._src.ops.responses import nptn_responses


def _permuted(rows: jax.Array, order: jax.Array) -> jax.Array:
    """`rows[order]`, whose gradient is a gather too, and not a scatter."""
    return apply_linear(lambda rows: rows[order], lambda rows: rows[jnp.argsort(order)], rows)


class PRC(ConvLike):
    """Gives each input channel G filters, shuffles the M * G maps in a fixed way, and pools them.

        r = permutation([<patch(x_m, p), kernel[:, m, g]> + bias[m, g] for each m and g])
        y[p, n] = mean over the n-th run of (the maxima over runs of `pool_size` in r)

    Unlike an NPTN's, its maximum mixes input channels. See Pal, Chawla and Savvides, "Learning
    Non-Parametric Invariances from Data with Permanent Random Connectomes", 2020.

    It takes Conv's arguments, without groups or a mask. The parameters are `kernel` (*window, M, G)
    and `bias` (M, G). The `permutation` is in the collection "constants": save it with them.
    After training with dropout before it, call `estimate_batch_stats`, as for an NPTN.

    Attributes:
        filters_per_channel: G. `pool_size * features` must divide M * G. The default is our choice:
            the least such G that gives at least a Conv's M * N filters.
        pool_size: The maps in one maximum, which its authors call CMP.

    Example:
        >>> x = jax.numpy.ones((1, 5, 5, 4))
        >>> y, variables = PRC(3, (3, 3)).init_with_output(jax.random.key(0), x)
        >>> y.shape, variables["constants"]["permutation"].shape
        ((1, 5, 5, 3), (12,))
    """

    filters_per_channel: int | None = dataclasses.field(default=None, kw_only=True)
    pool_size: int = dataclasses.field(default=2, kw_only=True)

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        if self.feature_group_count != 1 or self.mask is not None:
            raise InputError("PRC takes no feature groups or mask")
        *window, channels, features = self._conv_shape(inputs)
        size = check_count("pool_size", self.pool_size)
        count = self.filters_per_channel
        if count is None:
            count = features * size // math.gcd(size, channels)
        if (maps := channels * check_count("filters_per_channel", count)) % (size * features):
            raise InputError(
                f"pool_size={size} times features={features} must divide the {maps} maps of "
                f"{channels} input channels with filters_per_channel={count}"
            )

        def init(key: jax.Array, shape: Any, dtype: Any) -> jax.Array:  # A filter sees one channel.
            return self.kernel_init(key, (*window, 1, maps), dtype).reshape(shape)

        kernel = self.param("kernel", init, (*window, channels, count), self.param_dtype)
        bias = None
        if self.use_bias:
            bias = self.param("bias", self.bias_init, (channels, count), self.param_dtype)
        permutation = self.variable(
            "constants",
            "permutation",
            lambda: jax.random.permutation(self.make_rng("params"), maps),
        ).value
        names = ("strides", "padding", "kernel_dilation", "input_dilation", "precision")
        geometry = {name: getattr(self, name) for name in names}
        inputs, kernel = promote_dtype(inputs, kernel[..., None], dtype=self.dtype)

        def layer(x: jax.Array) -> jax.Array:
            responses = nptn_responses(x, kernel, **geometry)
            outer = responses.shape[:-3]
            # As whole planes, the maps move in blocks.
            planes = _permuted(responses.reshape(math.prod(outer), maps).T, permutation)
            if bias is not None:
                planes += bias.reshape(maps, 1)[permutation].astype(planes.dtype)
            pooled = first_max(planes.reshape(features, maps // features // size, size, -1), 2)
            return pooled.mean(axis=1).T.reshape(*outer, features)

        if inputs.ndim != len(window) + 2:
            return layer(inputs)
        return in_cache_sized_parts(layer, inputs, maps * math.prod(inputs.shape[1:-1]))


@with_attributes(label="PRC-NPTN")
def prc(*arguments: Any, **options: Any) -> PRC:
    """`--layer=prc`."""
    return PRC(*arguments, **uniform_start() | options)
