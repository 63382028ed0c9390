"""The maximum whose first winner takes the whole gradient."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

# Candidates that compete in one fused expression. More take turns, so that the program's size and
# memory do not grow with their number.
MOST_AT_ONCE = 8


def chunk_size(count: int) -> int:
    return math.ceil(count / math.ceil(count / MOST_AT_ONCE))


def in_chunks(array: jax.Array, axis: int) -> jax.Array:
    """Splits an axis in two. Copies of the last entry fill the last chunk, and lose every tie."""
    size = chunk_size(array.shape[axis])
    margins = [(0, -n % size if i == axis else 0) for i, n in enumerate(array.shape)]
    array = jnp.pad(array, margins, "edge")
    chunks = array.shape[axis] // size
    return array.reshape(*array.shape[:axis], chunks, size, *array.shape[axis + 1 :])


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


def later_if_larger(early: list[jax.Array], late: list[jax.Array]) -> list[jax.Array]:
    """Each is a key, and what goes with it."""
    better = (late[0] > early[0]) | jnp.isnan(late[0])
    return [jnp.where(better, b, a) for a, b in zip(early, late, strict=True)]


def first_max(
    x: jax.Array,
    *axes: int,
    key: Callable[[jax.Array], jax.Array] = lambda x: x,
    stored: bool = False,
) -> jax.Array:
    """The value with the largest key along `axes`, which are in order. NaNs win.

    The first of equals takes the whole gradient, which follows the comparisons themselves. That of
    `jnp.max` is lost where a recomputed value differs in its last bit.

    With `stored`, the winners are kept and not searched for again in the backward pass. That is
    faster for a layer's whole output, but the program grows with the number of candidates.
    """
    axes = tuple(axis % x.ndim for axis in axes)
    if not stored and x.shape[last := axes[-1]] > MOST_AT_ONCE:
        return first_max(first_max(in_chunks(x, last), last + 1, key=key), *axes, key=key)
    values = [jax.lax.stop_gradient(x) if stored else x]
    for removed, axis in enumerate(axes):
        values = [part for value in values for part in jnp.unstack(value, axis=axis - removed)]
    left = [
        [key(v), v, *[jnp.full(v.shape, i, jnp.float32)] * stored] for i, v in enumerate(values)
    ]
    while len(left) > 1:
        left = [*map(later_if_larger, left[::2], left[1::2]), *left[len(left) // 2 * 2 :]]
    if not stored:
        return left[0][1]
    _, value, place = left[0]
    place = _computed_once(place, place)
    return _computed_once(_picked(axes, x, place, jax.lax.optimization_barrier(value)), place)
