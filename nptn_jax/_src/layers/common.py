"""What the linen and NNX layers share: shapes, and the way from parameters to `nptn_conv`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.linen.dtypes import promote_dtype

from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.ops.conv import nptn_conv
from nptn_jax._src.ops.geometry import per_axis


def hashable(value: Any) -> Any:
    """Nested lists, as JSON gives them, to the tuples that Flax needs."""
    return tuple(map(hashable, value)) if isinstance(value, list | tuple) else value


def conv_shape(
    kernel_size: int | Sequence[int], inputs: int, outputs: int, groups: int
) -> tuple[int, ...]:
    """(*window, M, N), where M counts the input channels of one group."""
    window = per_axis("kernel_size", kernel_size, np.size(kernel_size))
    if inputs % check_count("feature_group_count", groups):
        raise InputError(f"feature_group_count={groups} must divide the {inputs} input channels")
    return (*window, inputs // groups, check_count("features", outputs))


def masked(kernel: jax.Array, mask: Any) -> jax.Array:
    """Applies a mask of the kernel's shape, or one of a Conv's shape to all G filters."""
    if mask is None:
        return kernel
    if mask.shape not in (kernel.shape, kernel.shape[:-1]):
        raise InputError(
            f"mask must have shape {kernel.shape[:-1]} or {kernel.shape}, got {mask.shape}"
        )
    return kernel * jnp.asarray(mask, kernel.dtype).reshape(*kernel.shape[:-1], -1)


def convolve(
    layer: Any,
    x: jax.Array,
    kernel: jax.Array,
    filter_bias: jax.Array | None,
    bias: jax.Array | None,
    geometry: dict[str, Any],
    output_type: Any = None,
) -> jax.Array:
    """`nptn_conv` with the other options of `layer`, then the output bias."""
    # A cast to the layer's dtype would hide complex numbers from nptn_conv's own check.
    if jnp.iscomplexobj(x) or jnp.iscomplexobj(kernel):
        raise InputError("complex inputs and parameters are not supported: they have no maximum")
    x, kernel, filter_bias, bias = promote_dtype(x, kernel, filter_bias, bias, dtype=layer.dtype)
    if output_type is not None:  # The rounding to the layer's dtype stays; that of the sum goes.
        wide = jnp.promote_types(x.dtype, output_type)
        x, kernel, filter_bias, bias = promote_dtype(x, kernel, filter_bias, bias, dtype=wide)
    y = nptn_conv(
        x,
        kernel,
        filter_bias,
        **geometry,
        feature_group_count=layer.feature_group_count,
        reduction=layer.reduction,
        precision=layer.precision,
        implementation=layer.implementation,
    )
    y = y if bias is None else y + jnp.broadcast_to(bias, y.shape)
    return y if output_type is None else y.astype(output_type)
