"""Draws a node's G filters with an ordinary convolution's initialiser."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax.typing import Initializer

from nptn_jax._src.errors import InputError
from nptn_jax._src.layers.sharding import unboxed

# The mean of a layer's initial output, in deviations of that output.
_OUTPUT_MEAN = 0.2


def default_spread(inputs: int, transforms: int) -> float:
    """The spread of filters that keeps the output's mean small at any width.

    With independent filters, a sum of M maxima has a mean of sqrt(M) * E[max of G normals]
    deviations. Only the filters' differences add to it, so they shrink by that factor.
    """
    expected_max = statistics.NormalDist().inv_cdf((transforms - 0.375) / (transforms + 0.25))
    return _OUTPUT_MEAN / (expected_max * math.sqrt(inputs))


def filter_sets(kernel_init: Initializer, spread: float | None) -> Initializer:
    """An initialiser of (*window, M, N, G) that calls `kernel_init` on (*window, M, N).

    Filter g is `(1 - spread) * shared + spread * own[g]`, of independent draws.
    """
    if spread is not None and not 0 <= spread <= 1:
        raise InputError(f"filter_spread must be None or from 0 to 1, got {spread!r}")

    def init(key: jax.Array, shape: Sequence[int], dtype: Any = jnp.float32) -> jax.Array:
        *conv_shape, transforms = shape
        first, box = unboxed(kernel_init(key, tuple(conv_shape), dtype))
        shared = first[..., None]
        if transforms == 1:
            return box(shared)
        keys = jax.random.split(jax.random.fold_in(key, 1), transforms)
        own = jax.vmap(lambda k: unboxed(kernel_init(k, tuple(conv_shape), dtype))[0], 0, -1)(keys)
        weight = default_spread(shape[-3], transforms) if spread is None else spread
        return box((1 - weight) * shared + weight * own)

    return init


def uniform(bound: float) -> Initializer:
    def init(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return init


def uniform_start(reduction: str = "sum") -> dict[str, Any]:
    """The experiments' `kernel_init` and `bias_init` for one layer: uniform in +-1 / sqrt(fan-in).

    A bias's shape does not tell the fan-in, so it takes that of the kernel, which is drawn first.
    """
    fan_in = 1

    def bias_init(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        return uniform(1 / math.sqrt(fan_in))(key, shape, dtype)

    def kernel_init(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        nonlocal fan_in
        fan_in = math.prod(shape[:-1] if reduction == "sum" else shape[:-2])
        return bias_init(key, shape, dtype)

    return {"kernel_init": kernel_init, "bias_init": bias_init}
