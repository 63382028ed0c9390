"""The NPTN layer for `flax.nnx`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype, Initializer

from nptn_jax._src.errors import check_count
from nptn_jax._src.layers import common
from nptn_jax._src.layers.initializers import filter_sets
from nptn_jax._src.ops.geometry import Padding, PerAxis

_LECUN_NORMAL = nnx.initializers.lecun_normal()


class NPTN(nnx.Module):
    """A non-parametric transformation layer, to use in place of `flax.nnx.Conv`.

        y[p, n] = bias[n] + sum_m max_g (<patch(x_m, p), kernel[:, m, n, g]> + filter_bias[m, n, g])

    It takes Conv's arguments; `nptn_jax.NPTN` describes the others. Input is
    (*batch, *spatial, in_features) and output (*batch, *output, out_features).

    Example:
        >>> layer = NPTN(5, 8, (3, 3), num_transforms=4, rngs=nnx.Rngs(0))
        >>> layer(jnp.ones((2, 6, 6, 5))).shape, layer.kernel.shape
        ((2, 6, 6, 8), (3, 3, 5, 8, 4))
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: int | Sequence[int],
        strides: PerAxis = 1,
        *,
        padding: Padding = "SAME",
        input_dilation: PerAxis = 1,
        kernel_dilation: PerAxis = 1,
        feature_group_count: int = 1,
        use_bias: bool = True,
        mask: Any = None,
        dtype: Dtype | None = None,
        param_dtype: Dtype = jnp.float32,
        precision: jax.lax.PrecisionLike = None,
        kernel_init: Initializer = _LECUN_NORMAL,
        bias_init: Initializer = nnx.initializers.zeros,
        num_transforms: int = 3,
        reduction: str = "sum",
        use_filter_bias: bool = False,
        filter_bias_init: Initializer = nnx.initializers.zeros,
        filter_spread: float | None = None,
        implementation: str | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        conv_shape = common.conv_shape(kernel_size, in_features, out_features, feature_group_count)
        shape = (*conv_shape, check_count("num_transforms", num_transforms))

        def param(used: bool, init: Initializer, shape: tuple[int, ...]) -> Any:
            return nnx.Param(init(rngs.params(), shape, param_dtype)) if used else nnx.data(None)

        self.kernel = param(True, filter_sets(kernel_init, filter_spread), shape)
        self.bias = param(use_bias, bias_init, (out_features,))
        self.filter_bias = param(use_filter_bias, filter_bias_init, shape[-3:])
        self.in_features, self.out_features = in_features, out_features
        self.kernel_size, self.num_transforms = shape[:-3], num_transforms
        self.strides, self.padding = common.hashable(strides), common.hashable(padding)
        self.input_dilation = common.hashable(input_dilation)
        self.kernel_dilation = common.hashable(kernel_dilation)
        self.feature_group_count, self.mask = feature_group_count, mask
        self.dtype, self.param_dtype, self.precision = dtype, param_dtype, precision
        self.reduction, self.implementation = reduction, implementation

    def __call__(self, inputs: jax.Array) -> jax.Array:
        filter_bias, bias = (None if p is None else p[...] for p in (self.filter_bias, self.bias))
        kernel = common.masked(self.kernel[...], self.mask)
        return common.convolve(self, inputs, kernel, filter_bias, bias)
