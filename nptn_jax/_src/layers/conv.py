"""The ConvNet baselines' convolution, whose gradient is fast on a CPU."""

import functools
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
from nptn_jax._src.layers.centering import geometry_of
from nptn_jax._src.layers.initializers import uniform_start
from nptn_jax._src.ops import dispatch
from nptn_jax._src.ops.blocked import patches
from nptn_jax._src.ops.conv import nptn_conv
from nptn_jax._src.ops.cuda.calls import CudaCalls
from nptn_jax._src.ops.geometry import Geometry

IMPLEMENTATIONS = ("reference", "cpu")
_FEW_CHANNELS, _MOST_NARROW_CHANNELS = 3, 128
_MOST_CHANNELS_ON_A_GPU = 64  # The widest that were timed, in a cohort on an H100.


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
    channels, one tap, or fewer output pixels than taps. XLA's gradients are slow there.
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
    taps = math.prod(kernel.shape[:2])
    if not plain or not (few or max(strides) > 1 or 0 < pixels < taps or (taps == 1 and pixels)):
        return stock(x, kernel)
    return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=stock)


def _kernel_pays(shape: Sequence[int]) -> bool:
    """For a kernel (*window, M, N). XLA's convolution keeps up on wide layers of few taps."""
    taps = math.prod(shape[:-2])
    return taps > 9 or (taps > 1 and max(shape[-2:]) <= _MOST_NARROW_CHANNELS)


def _is_narrow_for_a_gpu(shape: Sequence[int]) -> bool:
    """Says whether the CUDA kernel should take a mapped convolution of a kernel (*window, M, N)."""
    window, channels = shape[:-2], shape[-2:]
    return len(window) == 2 and math.prod(window) > 1 and max(channels) <= _MOST_CHANNELS_ON_A_GPU


class Conv(nn.Conv):
    """Flax's Conv, which runs on the NPTN's kernels with G = 1 where that is faster.

    That is on a CPU for most layers, and on a GPU for narrow layers in a cohort of runs.
    `implementation` may insist on "cpu", or on "reference", which is XLA's convolution.
    """

    implementation: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        check_choice(
            "a convolution's implementation", self.implementation, (None, *IMPLEMENTATIONS)
        )
        groups = self.feature_group_count
        shape = common.conv_shape(self.kernel_size, x.shape[-1], self.features, groups)
        params = {"kernel": self.param("kernel", self.kernel_init, shape, self.param_dtype)}
        if self.use_bias:
            params["bias"] = self.param("bias", self.bias_init, (self.features,), self.param_dtype)
        if self.implementation == "cpu":
            return self._fused("cpu", x, params)
        if self.implementation == "reference" or groups > 1:
            return self._stock(x, params)
        kernels = {}
        if _kernel_pays(shape) and dispatch.cpu_kernel_serves(x, *params.values()):
            kernels["cpu"] = functools.partial(self._fused, "cpu")
        if _is_narrow_for_a_gpu(shape) and dispatch.cuda_kernel_serves(x, *params.values()):
            kernels[CudaCalls.platform] = functools.partial(self._fused, "cuda")
        if not kernels:
            return self._stock(x, params)
        return jax.lax.platform_dependent(x, params, **kernels, default=self._stock)

    @nn.nowrap
    def _stock(self, x: jax.Array, params: dict[str, jax.Array]) -> Any:
        names = (
            "features",
            "kernel_size",
            "feature_group_count",
            "use_bias",
            "mask",
            "dtype",
            "precision",
        )
        options = {name: getattr(self, name) for name in names} | geometry_of(self)
        stock = nn.Conv(**options, conv_general_dilated=convolution, parent=None)
        return stock.apply({"params": params}, x)

    @nn.nowrap
    def _fused(self, implementation: str, x: jax.Array, params: dict[str, jax.Array]) -> jax.Array:
        kernel, biases = params["kernel"][..., None], None
        if self.use_bias:  # As the first input channel's filter bias, it needs no pass of its own.
            biases = jnp.pad(
                params["bias"][None, :, None], [(0, kernel.shape[-3] - 1), (0, 0), (0, 0)]
            )
        arrays = promote_dtype(x, common.masked(kernel, self.mask), biases, dtype=self.dtype)
        groups = self.feature_group_count
        return nptn_conv(
            *arrays,
            **geometry_of(self),
            feature_group_count=groups,
            precision=self.precision,
            implementation=implementation,
        )


@with_attributes(label="ConvNet", num_transforms=1, implementations=IMPLEMENTATIONS)
def conv(*arguments: Any, implementation: str | None = None, **options: Any) -> nn.Conv:
    """`--layer=conv`."""
    options["implementation"] = implementation
    return Conv(*arguments, **uniform_start() | options)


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
