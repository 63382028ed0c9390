"""`nptn_responses`: the layer before its maximum."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from nptn_jax._src.ops.blocked import patches
from nptn_jax._src.ops.conv import checked_arrays
from nptn_jax._src.ops.geometry import Geometry, Padding, PerAxis, resolve


def nptn_responses(
    x: ArrayLike,
    kernel: ArrayLike,
    filter_bias: ArrayLike | None = None,
    *,
    strides: PerAxis = 1,
    padding: Padding = "SAME",
    kernel_dilation: PerAxis = 1,
    input_dilation: PerAxis = 1,
    precision: jax.lax.PrecisionLike = None,
) -> jax.Array:
    """Each filter's response to its own input channel, for layers that pool them in another way.

        r[p, m, n, g] = <patch(x_m, p), kernel[:, m, n, g]> + filter_bias[m, n, g]

    The arguments are those of `nptn_conv`, which is the maximum of this over g, summed over m. The
    result is M * G times as large as that layer's output.

    Returns:
        (*batch, *output, M, N, G), in the arguments' common floating-point type.

    Example:
        >>> x = jnp.array([[-2.0], [3.0]])
        >>> nptn_responses(x, jnp.array([1.0, -1.0]).reshape(1, 1, 1, 2)).squeeze().tolist()
        [[-2.0, 2.0], [3.0, -3.0]]
    """
    x, kernel, bias = checked_arrays(x, kernel, filter_bias, 1)
    batch_shape = x.shape[: -kernel.ndim + 2]
    x, geometry = resolve(
        x.reshape(math.prod(batch_shape), *x.shape[len(batch_shape) :]),
        kernel.shape[:-3],
        strides=strides,
        padding=padding,
        input_dilation=input_dilation,
        kernel_dilation=kernel_dilation,
    )
    shape = (*batch_shape, *geometry.output_shape, *bias.shape)
    if 0 in shape:
        return jnp.zeros(shape, x.dtype)
    return _node_responses(x, kernel, bias, geometry, precision).reshape(shape)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _node_responses(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    geometry: Geometry,
    precision: jax.lax.PrecisionLike,
) -> jax.Array:
    """By a product of patches: the gradient of a grouped convolution is very slow on a CPU."""
    columns = patches(jnp.moveaxis(x, -1, 0), geometry)
    filters = kernel.reshape(geometry.taps, *bias.shape)
    return jnp.einsum("mtp,tmng->pmng", columns, filters, precision=precision) + bias[None]


CALL_NAME = "_node_responses"  # in a jaxpr
