"""`nptn_conv`: checks a call and reduces it to the one form that the implementations take."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from nptn_jax._src.errors import InputError, check_choice, check_count
from nptn_jax._src.names import IMPLEMENTATIONS, REDUCTIONS
from nptn_jax._src.ops import dispatch
from nptn_jax._src.ops.geometry import Padding, PerAxis, resolve


def check_shapes(x: jax.Array, kernel: jax.Array, bias: jax.Array, groups: int) -> None:
    if kernel.ndim < 4 or 0 in kernel.shape:
        raise InputError(
            f"kernel must have a non-empty shape (*window, M, N, G), got {kernel.shape}"
        )
    rank, (inputs, outputs, _) = kernel.ndim - 3, kernel.shape[-3:]
    if x.ndim <= rank or x.shape[-1] != inputs * groups:
        raise InputError(
            f"x must have {rank} spatial axes and then {inputs * groups} channels to match the "
            f"kernel (*window, M, N, G) = {kernel.shape}, got x of shape {x.shape}"
        )
    if outputs % groups:
        raise InputError(f"feature_group_count={groups} must divide the {outputs} output channels")
    if bias.shape != kernel.shape[-3:]:
        raise InputError(f"filter_bias must have shape {kernel.shape[-3:]}, got {bias.shape}")


def checked_arrays(
    x: ArrayLike, kernel: ArrayLike, filter_bias: ArrayLike | None, groups: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """In their common floating-point type, with zeros for a missing bias."""
    x, kernel = jnp.asarray(x), jnp.asarray(kernel)
    bias = (
        jnp.zeros(kernel.shape[-3:], kernel.dtype)
        if filter_bias is None
        else jnp.asarray(filter_bias)
    )
    check_shapes(x, kernel, bias, groups)
    dtype = jnp.result_type(x, kernel, bias, float)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        raise InputError(f"complex numbers have no maximum, so {dtype} is not supported")
    return x.astype(dtype), kernel.astype(dtype), bias.astype(dtype)


def nptn_conv(
    x: ArrayLike,
    kernel: ArrayLike,
    filter_bias: ArrayLike | None = None,
    *,
    strides: PerAxis = 1,
    padding: Padding = "SAME",
    kernel_dilation: PerAxis = 1,
    reduction: str = "sum",
    precision: jax.lax.PrecisionLike = None,
    implementation: str | None = None,
    input_dilation: PerAxis = 1,
    feature_group_count: int = 1,
) -> jax.Array:
    """Convolves each input channel with G filters, keeps the maximum, and sums over channels.

        y[p, n] = sum_m max_g (<patch(x_m, p), kernel[:, m, n, g]> + filter_bias[m, n, g])

    With G = 1 this is a convolution. On a tie the lowest g wins and takes the whole gradient.
    See Pal and Savvides, "Non-Parametric Transformation Networks", AAAI 2019.

    A NaN in a patch or a filter reaches the output, and a pixel that no window reads affects
    nothing. Once an output is not finite, the implementations may differ in which gradients are
    NaN: the kernels skip products with a losing filter's zero, and pad with spare windows.

    Args:
        x: (*batch, *spatial, M * feature_group_count), with any number of batch axes.
        kernel: (*window, M, N, G).
        filter_bias: (M, N, G), added before the maximum.
        strides: One step, or one for each spatial axis.
        padding: "SAME", "SAME_LOWER", "VALID", "CIRCULAR", "REFLECT", "CAUSAL" (1-D), an integer,
            or an integer or (low, high) pair for each axis. Negative padding crops.
        kernel_dilation: The spacing of the window's taps.
        reduction: "sum" or "mean", over the M input channels.
        precision: As in `jax.lax.dot`. The CPU kernel computes in full float32. The CUDA kernel
            multiplies in TF32, as Conv does, unless a higher precision is set, here or for all of
            JAX.
        implementation: "reference", "blocked", "cpu" or "cuda". None takes "cpu" on a CPU and
            "cuda" on an NVIDIA GPU, where those can serve the call, and else "blocked".
        input_dilation: The spacing of the input's pixels. It needs explicit padding.
        feature_group_count: Independent groups of input and output channels.

    Returns:
        (*batch, *output, N), in the arguments' common floating-point type.

    Example:
        The filters 1 and -1 give the absolute value, which is invariant to the input's sign.

        >>> x = jnp.array([[-2.0], [3.0]])
        >>> nptn_conv(x, jnp.array([1.0, -1.0]).reshape(1, 1, 1, 2)).tolist()
        [[2.0], [3.0]]
    """
    check_choice("reduction", reduction, REDUCTIONS)
    check_choice("implementation", implementation, (None, *IMPLEMENTATIONS))
    groups = check_count("feature_group_count", feature_group_count)
    x, kernel, bias = checked_arrays(x, kernel, filter_bias, groups)
    dtype, implementation = x.dtype, dispatch.allowed(implementation)

    window, (inputs, outputs, transforms) = kernel.shape[:-3], bias.shape
    batch_shape = x.shape[: -len(window) - 1]
    x, geometry = resolve(
        x.reshape(math.prod(batch_shape), *x.shape[len(batch_shape) :]),
        window,
        strides=strides,
        padding=padding,
        input_dilation=input_dilation,
        kernel_dilation=kernel_dilation,
    )
    shape = (*batch_shape, *geometry.output_shape, outputs)
    if 0 in shape:
        return jnp.zeros(shape, dtype)

    def convolve(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
        return dispatch.convolve_nodes(
            x, kernel, bias, geometry, precision, implementation, filter_bias is not None
        )

    if groups == 1:
        y = convolve(x, kernel, bias)
    else:
        nodes = (inputs, groups, outputs // groups, transforms)
        y = jax.vmap(convolve, in_axes=(-2, -3, -3), out_axes=-2)(
            x.reshape(*x.shape[:-1], groups, inputs),
            kernel.reshape(*window, *nodes),
            bias.reshape(nodes),
        )
    return (y / inputs if reduction == "mean" else y).reshape(shape).astype(dtype)
