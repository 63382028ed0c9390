"""The NPTN layer for `flax.linen`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.typing import Dtype, Initializer, PrecisionLike

from nptn_jax._src.errors import check_count
from nptn_jax._src.layers import common
from nptn_jax._src.layers.attributes import with_attributes
from nptn_jax._src.layers.centering import centered, geometry_of
from nptn_jax._src.layers.initializers import filter_sets, uniform_start
from nptn_jax._src.ops.geometry import Padding, PerAxis


class ConvLike(nn.Module):
    """The arguments of `flax.linen.Conv`, in its order."""

    features: int
    kernel_size: int | Sequence[int]
    strides: PerAxis = 1
    padding: Padding = "SAME"
    input_dilation: PerAxis = 1
    kernel_dilation: PerAxis = 1
    feature_group_count: int = 1
    use_bias: bool = True
    mask: Any = None
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32
    precision: PrecisionLike = None
    kernel_init: Initializer = nn.initializers.lecun_normal()
    bias_init: Initializer = nn.initializers.zeros_init()

    @nn.nowrap
    def _conv_shape(self, x: jax.Array) -> tuple[int, ...]:
        return common.conv_shape(
            self.kernel_size, x.shape[-1], self.features, self.feature_group_count
        )

    def _is_centered(self) -> bool:
        return False

    @nn.nowrap
    def _placed(self, x: jax.Array) -> tuple[jax.Array, dict[str, Any]]:
        """The input that the windows slide over, and their geometry."""
        if self._is_centered():
            return centered(x, self._conv_shape(x)[:-2], geometry_of(self))
        return x, geometry_of(self)

    @nn.nowrap
    def _bias(self, *shape: int) -> jax.Array | None:
        if not self.use_bias:
            return None
        return self.param("bias", self.bias_init, (self.features, *shape), self.param_dtype)


class NPTN(ConvLike):
    """A non-parametric transformation layer, to use in place of `flax.linen.Conv`.

        y[p, n] = bias[n] + sum_m max_g (<patch(x_m, p), kernel[:, m, n, g]> + filter_bias[m, n, g])

    It takes Conv's arguments, but for the hooks `conv_general_dilated` and `promote_dtype`, and
    complex dtypes. With `num_transforms=1` it is a Conv, down to the initial weights.
    Input is (*batch, *spatial, M) and output (*batch, *output, N). The parameters are `kernel`
    (*window, M, N, G), `bias` (N,) and, if asked for, `filter_bias` (M, N, G).

    Noise raises the mean of a maximum, so after training with dropout before the layer, call
    `estimate_batch_stats` for the BatchNorm that follows.

    Attributes:
        kernel_init: Called with a Conv's shape (*window, M, N), so that its fan-in is right. A
            partitioned one takes a Conv's axis names, and the G axis stays unsharded.
        mask: Of a Conv's shape, for all G filters, or of the kernel's.
        num_transforms: G, the filters of each pair of an input and an output channel.
        reduction: "sum" or "mean", over input channels.
        use_filter_bias: Whether each filter has a bias, added before the maximum.
        filter_bias_init: Its initialiser.
        filter_spread: How far apart a node's filters start, from 0 (equal) to 1 (independent).
            None picks the spread that keeps the output's mean near zero.
        implementation: As in `nptn_conv`.

    Example:
        >>> layer = NPTN(8, (3, 3), num_transforms=4)
        >>> y, variables = layer.init_with_output(jax.random.key(0), jnp.ones((2, 6, 6, 5)))
        >>> y.shape, variables["params"]["kernel"].shape
        ((2, 6, 6, 8), (3, 3, 5, 8, 4))
    """

    num_transforms: int = dataclasses.field(default=3, kw_only=True)
    reduction: str = dataclasses.field(default="sum", kw_only=True)
    use_filter_bias: bool = dataclasses.field(default=False, kw_only=True)
    filter_bias_init: Initializer = dataclasses.field(default=nn.initializers.zeros, kw_only=True)
    filter_spread: float | None = dataclasses.field(default=None, kw_only=True)
    implementation: str | None = dataclasses.field(default=None, kw_only=True)

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        shape = (*self._conv_shape(inputs), check_count("num_transforms", self.num_transforms))
        init = filter_sets(self.kernel_init, self.filter_spread)
        kernel = common.masked(self.param("kernel", init, shape, self.param_dtype), self.mask)
        bias, filter_bias = self._bias(), None
        if self.use_filter_bias:
            filter_bias = self.param(
                "filter_bias", self.filter_bias_init, shape[-3:], self.param_dtype
            )
        return common.convolve(self, inputs, kernel, filter_bias, bias, geometry_of(self))

    @nn.nowrap
    def _filter_sets(self) -> tuple[jax.Array, jax.Array | None]:
        """The kernel (*window, M, N, G) and any filter bias, once the layer has been called."""
        params = nn.meta.unbox(self.variables["params"])
        return common.masked(params["kernel"], self.mask), params.get("filter_bias")


@with_attributes(label="NPTN")
def nptn(
    *arguments: Any,
    num_transforms: int = 3,
    reduction: str = "sum",
    implementation: str | None = None,
    use_bias: bool = True,
    **options: Any,
) -> NPTN:
    """`--layer=nptn`: independent filters, each with a bias of its own in place of the output's."""
    usual = uniform_start(reduction)
    usual |= {"filter_bias_init": usual["bias_init"], "filter_spread": 1.0}
    usual |= {"use_filter_bias": use_bias, "use_bias": False}
    usual |= {"reduction": reduction, "implementation": implementation}
    usual["num_transforms"] = num_transforms
    return NPTN(*arguments, **usual | options)
