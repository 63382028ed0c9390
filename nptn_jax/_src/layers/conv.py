"""The ConvNet baselines' convolution, whose gradient is fast on a CPU."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.linen.dtypes import promote_dtype

from nptn_jax._src.errors import check_choice
from nptn_jax._src.layers import common
from nptn_jax._src.layers.attributes import with_attributes
from nptn_jax._src.layers.initializers import uniform_start
from nptn_jax._src.ops.blocked import patches
from nptn_jax._src.ops.conv import nptn_conv
from nptn_jax._src.ops.geometry import Geometry

_FEW_CHANNELS = 3


def _by_planes(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    """Patches as (C * taps, pixels): with few channels, only rows of pixels fill the vectors."""
    columns = jax.lax.collapse(patches(jnp.moveaxis(x, -1, 0), geometry), 0, 2)
    return jnp.einsum("tp,tn->pn", columns, jax.lax.collapse(jnp.moveaxis(kernel, 2, 0), 0, 3))


def _by_pixels(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    """Patches as (pixels, taps * C), gathered across and then down."""
    for axis in (1, 0):
        stride = geometry.strides[axis]
        span = (geometry.output_shape[axis] - 1) * stride + 1
        taps = range(geometry.window[axis])
        x = jnp.concatenate(
            [jax.lax.slice_in_dim(x, i, i + span, stride, axis + 1) for i in taps], -1
        )
    return jax.lax.collapse(x, 0, 3) @ jax.lax.collapse(kernel, 0, 3)


def convolution(
    x: jax.Array, kernel: jax.Array, strides: Sequence[int], padding: Any, **options: Any
) -> jax.Array:
    """`lax.conv_general_dilated`, as `Conv` calls it.

    On a CPU, a plain 2-D layer runs as a matrix product of patches if it is strided, has few input
    channels, or has fewer output pixels than taps. XLA's gradients are slow there.
    """
    few = x.shape[-1] <= _FEW_CHANNELS

    def stock(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, **options)

    def on_cpu(x: jax.Array, kernel: jax.Array) -> jax.Array:
        pairs = padding
        if isinstance(padding, str):
            pairs = jax.lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
        x = jax.lax.pad(
            x, jnp.zeros((), x.dtype), [(low, high, 0) for low, high in ((0, 0), *pairs, (0, 0))]
        )
        geometry = Geometry(x.shape[1:3], kernel.shape[:2], tuple(strides), (1, 1), ((0, 0),) * 2)
        y = (_by_planes if few else _by_pixels)(x, kernel, geometry)
        return y.reshape(x.shape[0], *geometry.output_shape, kernel.shape[-1])

    dilations = [*(options.get("lhs_dilation") or ()), *(options.get("rhs_dilation") or ())]
    plain = x.ndim == 4 and max([*dilations, options.get("feature_group_count", 1)]) == 1
    pixels = math.prod(jax.eval_shape(stock, x, kernel).shape[1:-1])
    if not plain or not (few or max(strides) > 1 or 0 < pixels < math.prod(kernel.shape[:2])):
        return stock(x, kernel)
    return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=stock)


class FusedConv(nn.Conv):
    """A `Conv`, with its parameters, on the NPTN's CPU kernel with G = 1."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        groups = self.feature_group_count
        shape = common.conv_shape(self.kernel_size, x.shape[-1], self.features, groups)
        kernel = self.param("kernel", self.kernel_init, shape, self.param_dtype)[..., None]
        biases = jnp.zeros(shape[-2:], self.param_dtype)
        if self.use_bias:  # As the first input channel's filter bias, it needs no pass of its own.
            bias = self.param("bias", self.bias_init, (self.features,), self.param_dtype)
            biases = biases.at[0].set(bias)
        arrays = promote_dtype(
            x, common.masked(kernel, self.mask), biases[..., None], dtype=self.dtype
        )
        names = ("strides", "padding", "input_dilation", "kernel_dilation", "feature_group_count")
        geometry = {name: getattr(self, name) for name in names}
        return nptn_conv(*arrays, **geometry, implementation="cpu")


FusedConv.__name__ = "Conv"  # Linen names parameters after it, and a run must open with either.


@with_attributes(label="ConvNet", num_transforms=1, implementations=("cpu",))
def conv(*arguments: Any, implementation: str | None = None, **options: Any) -> nn.Conv:
    """`--layer=conv`."""
    check_choice("a convolution's implementation", implementation, (None, "cpu"))
    options = uniform_start() | options
    if implementation:
        return FusedConv(*arguments, **options)
    options["conv_general_dilated"] = convolution
    return nn.Conv(*arguments, **options)


def apply_conv(
    layer: Any, x: jax.Array, geometry: dict[str, Any], params: dict[str, jax.Array]
) -> jax.Array:
    """The baselines' Conv, with the options of `layer` and the given kernel and any bias."""
    plain = conv(
        params["kernel"].shape[-1],
        params["kernel"].shape[:-2],
        **geometry | {"padding": common.hashable(geometry["padding"])},
        feature_group_count=layer.feature_group_count,
        use_bias="bias" in params,
        dtype=layer.dtype,
        precision=layer.precision,
        parent=None,
        implementation=layer.implementation,
    )
    return plain.apply({"params": params}, x)  # type: ignore[return-value]
