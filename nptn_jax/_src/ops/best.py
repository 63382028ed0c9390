"""The best of a few candidates, arranged so that XLA searches for it once in a training step."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _picked(axes: tuple[int, ...], x: jax.Array, place: jax.Array, value: jax.Array) -> jax.Array:
    """`value`, which is x at `place` along `axes`, with the derivative of that choice."""
    return value


@_picked.defjvp
def _picked_jvp(axes: tuple[int, ...], primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    x, place, _ = primals
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    places = jnp.arange(math.prod(shape), dtype=place.dtype).reshape(shape)
    chosen = jnp.expand_dims(place, axes) == places
    return _picked(axes, *primals), jnp.where(chosen, tangents[0], 0).sum(axis=axes)


def _computed_once(x: jax.Array, place: jax.Array) -> jax.Array:
    """x, which XLA would else compute again in every fusion that uses it or its gradient.

    The CPU compiler of jax 0.10 drops barriers, but repeats no division. So this also divides by
    a 1 that it cannot foresee.
    """
    return jax.lax.optimization_barrier(x / jnp.minimum(place + 1, 1).astype(x.dtype))


def best_along(
    x: jax.Array, axes: tuple[int, ...], key: Callable[[jax.Array], jax.Array] = lambda x: x
) -> jax.Array:
    """The value with the largest key along `axes`, which are counted from 0 and in order.

    The first of equals takes the whole gradient, and NaNs win.
    """
    fixed = jax.lax.stop_gradient(x)
    value, *others = (
        fixed[
            tuple(at[axes.index(axis)] if axis in axes else slice(None) for axis in range(x.ndim))
        ]
        for at in np.ndindex(*(x.shape[axis] for axis in axes))
    )
    best, place = key(value), jnp.zeros_like(value, jnp.float32)
    for i, candidate in enumerate(others, 1):
        score = key(candidate)
        better = (score > best) | jnp.isnan(score)
        value, best = jnp.where(better, candidate, value), jnp.where(better, score, best)
        place = jnp.where(better, i, place)
    place = _computed_once(place, place)
    return _computed_once(_picked(axes, x, place, jax.lax.optimization_barrier(value)), place)
