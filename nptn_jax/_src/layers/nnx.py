"""The NPTN, Maxout, TN and group layers for `flax.nnx`."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype, Initializer

from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.layers import centering, common
from nptn_jax._src.layers import group as group_layer
from nptn_jax._src.layers.initializers import filter_sets
from nptn_jax._src.layers.maxout import maximum_of_convolutions
from nptn_jax._src.layers.orbit import chosen_elements, orbit
from nptn_jax._src.layers.sharding import extended_metadata
from nptn_jax._src.ops.geometry import Padding, PerAxis
from nptn_jax._src.transformations.base import Transformation
from nptn_jax._src.transformations.groups import Element, are_turns

_LECUN_NORMAL = nnx.initializers.lecun_normal()


def _param(
    used: bool, init: Initializer, shape: Any, dtype: Any, rngs: nnx.Rngs, metadata: Any = None
) -> Any:
    if not used:
        return nnx.data(None)
    return nnx.Param(init(rngs.params(), shape, dtype), **(metadata or {}))


class _ConvLike(nnx.Module):
    """What the layers share: Conv's options, and the way from filters to the output."""

    bias: Any
    dtype: Any
    mask: Any
    preferred_element_type: Any
    _is_centered = False

    def _keep(self, **options: Any) -> None:
        for name, value in options.items():
            setattr(self, name, common.hashable(value))

    def _convolve(
        self, inputs: jax.Array, kernel: jax.Array, filter_bias: Any, out_sharding: Any
    ) -> jax.Array:
        bias = None if self.bias is None else self.bias[...]
        x, geometry = inputs, centering.geometry_of(self)
        if self._is_centered:
            x, geometry = centering.centered(x, kernel.shape[:2], geometry)
        y = common.convolve(
            self, x, kernel, filter_bias, bias, geometry, self.preferred_element_type
        )
        return y if out_sharding is None else jax.sharding.reshard(y, out_sharding)


class NPTN(_ConvLike):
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
        preferred_element_type: Dtype | None = None,
        kernel_metadata: Mapping[str, Any] | None = None,
        bias_metadata: Mapping[str, Any] | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        conv_shape = common.conv_shape(kernel_size, in_features, out_features, feature_group_count)
        shape = (*conv_shape, check_count("num_transforms", num_transforms))
        init = filter_sets(kernel_init, filter_spread)
        metadata = extended_metadata(kernel_metadata or {}, len(conv_shape))
        self.kernel = _param(True, init, shape, param_dtype, rngs, metadata)
        self.bias = _param(use_bias, bias_init, (out_features,), param_dtype, rngs, bias_metadata)
        self.filter_bias = _param(use_filter_bias, filter_bias_init, shape[-3:], param_dtype, rngs)
        self._keep(in_features=in_features, out_features=out_features, kernel_size=shape[:-3])
        self._keep(strides=strides, padding=padding, feature_group_count=feature_group_count)
        self._keep(input_dilation=input_dilation, kernel_dilation=kernel_dilation, mask=mask)
        self._keep(dtype=dtype, param_dtype=param_dtype, precision=precision, use_bias=use_bias)
        self._keep(preferred_element_type=preferred_element_type, num_transforms=num_transforms)
        self._keep(reduction=reduction, implementation=implementation)

    def __call__(self, inputs: jax.Array, out_sharding: Any = None) -> jax.Array:
        filter_bias = None if self.filter_bias is None else self.filter_bias[...]
        kernel = common.masked(self.kernel[...], self.mask)
        return self._convolve(inputs, kernel, filter_bias, out_sharding)


class Maxout(_ConvLike):
    """The maximum of G convolutions, for `flax.nnx`.

    It takes Conv's arguments; `nptn_jax.Maxout` describes the others.

    Example:
        >>> layer = Maxout(5, 8, (3, 3), num_transforms=4, rngs=nnx.Rngs(0))
        >>> layer(jnp.ones((2, 6, 6, 5))).shape, layer.bias.shape
        ((2, 6, 6, 8), (8, 4))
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
        implementation: str | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        conv_shape = common.conv_shape(kernel_size, in_features, out_features, feature_group_count)
        shape = (*conv_shape, check_count("num_transforms", num_transforms))
        self.kernel = _param(True, filter_sets(kernel_init, 1.0), shape, param_dtype, rngs)
        self.bias = _param(use_bias, bias_init, shape[-2:], param_dtype, rngs)
        self._keep(in_features=in_features, out_features=out_features, kernel_size=shape[:-3])
        self._keep(strides=strides, padding=padding, feature_group_count=feature_group_count)
        self._keep(input_dilation=input_dilation, kernel_dilation=kernel_dilation, mask=mask)
        self._keep(dtype=dtype, param_dtype=param_dtype, precision=precision, use_bias=use_bias)
        self._keep(num_transforms=num_transforms, implementation=implementation)

    def __call__(self, inputs: jax.Array) -> jax.Array:
        bias = None if self.bias is None else self.bias[...]
        geometry = centering.geometry_of(self)
        return maximum_of_convolutions(self, inputs, geometry, self.kernel[...], bias)


class TN(_ConvLike):
    """A layer whose G filters are given transformations of one `template`, for `flax.nnx`.

    It takes Conv's arguments; `nptn_jax.TN` describes the others.

    Example:
        >>> layer = TN(5, 8, (3, 3), rngs=nnx.Rngs(0))
        >>> layer(jnp.ones((2, 6, 6, 5))).shape, layer.template.shape
        ((2, 6, 6, 8), (3, 3, 5, 8))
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
        group: str | None = None,
        transformations: Sequence[Element] | Transformation | None = None,
        centered: bool = True,
        reduction: str = "sum",
        implementation: str | None = None,
        preferred_element_type: Dtype | None = None,
        kernel_metadata: Mapping[str, Any] | None = None,
        bias_metadata: Mapping[str, Any] | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        shape = common.conv_shape(kernel_size, in_features, out_features, feature_group_count)
        self.template = _param(True, kernel_init, shape, param_dtype, rngs, kernel_metadata)
        self.bias = _param(use_bias, bias_init, (out_features,), param_dtype, rngs, bias_metadata)
        self._keep(in_features=in_features, out_features=out_features, kernel_size=shape[:-2])
        self._keep(strides=strides, padding=padding, feature_group_count=feature_group_count)
        self._keep(input_dilation=input_dilation, kernel_dilation=kernel_dilation, mask=mask)
        self._keep(dtype=dtype, param_dtype=param_dtype, precision=precision, use_bias=use_bias)
        self._keep(preferred_element_type=preferred_element_type)
        self._keep(reduction=reduction, implementation=implementation)
        self.transformations = chosen_elements(transformations, group)
        self._is_centered = centered and len(shape) == 4 and are_turns(self.transformations)

    def __call__(self, inputs: jax.Array, out_sharding: Any = None) -> jax.Array:
        template = common.masked(self.template[...][..., None], self.mask)[..., 0]
        return self._convolve(inputs, orbit(template, self.transformations), None, out_sharding)


class GroupConv(_ConvLike):
    """A convolution that is equivariant to a group of turns and flips, for `flax.nnx`.

    It takes Conv's arguments; `nptn_jax.GroupConv` describes the others. With `lift` it takes
    images (B, H, W, in_features), and without it group maps (B, H, W, |group|, in_features).

    Example:
        >>> first = GroupConv(3, 4, (5, 5), group="d8", rngs=nnx.Rngs(0))
        >>> second = GroupConv(4, 6, (5, 5), group="d8", lift=False, rngs=nnx.Rngs(1))
        >>> second(first(jnp.ones((2, 6, 6, 3)))).shape
        (2, 6, 6, 16, 6)
    """

    lift: bool
    mask = None
    feature_group_count = 1

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: Sequence[int],
        strides: PerAxis = 1,
        *,
        padding: Padding = "SAME",
        input_dilation: PerAxis = 1,
        kernel_dilation: PerAxis = 1,
        use_bias: bool = True,
        dtype: Dtype | None = None,
        param_dtype: Dtype = jnp.float32,
        precision: jax.lax.PrecisionLike = None,
        kernel_init: Initializer = _LECUN_NORMAL,
        bias_init: Initializer = nnx.initializers.zeros,
        group: str = "p4",
        lift: bool = True,
        pool: bool = False,
        centered: bool = True,
        implementation: str | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        self._keep(group=group, lift=lift, pool=pool, implementation=implementation)
        conv_shape = common.conv_shape(kernel_size, in_features, out_features, 1)
        shape = group_layer.kernel_shape(self, conv_shape, lift)
        init = group_layer.as_for_a_conv(kernel_init, group)
        self.kernel = _param(True, init, shape, param_dtype, rngs)
        self.bias = _param(use_bias, bias_init, (out_features,), param_dtype, rngs)
        self._keep(in_features=in_features, out_features=out_features, kernel_size=shape[:2])
        self._keep(strides=strides, padding=padding, use_bias=use_bias, _is_centered=centered)
        self._keep(input_dilation=input_dilation, kernel_dilation=kernel_dilation)
        self._keep(dtype=dtype, param_dtype=param_dtype, precision=precision)

    def __call__(self, inputs: jax.Array) -> jax.Array:
        *_, channels, _ = self.kernel.shape
        if inputs.ndim != 5 - self.lift or inputs.shape[-1] != channels:
            raise InputError(
                f"this GroupConv has lift={self.lift} and in_features={channels}, and got "
                f"{inputs.shape}. Images (B, H, W, M) need lift=True, and the group maps that "
                "another GroupConv gives need lift=False"
            )
        bias = None if self.bias is None else self.bias[...]
        return group_layer.group_convolution(
            self, inputs, self.kernel[...], bias, self._is_centered
        )
