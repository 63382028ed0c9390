"""A linear function with a transpose of our choice, for where the derived one is slow."""

from collections.abc import Callable

import jax

Map = Callable[[jax.Array], jax.Array]


def apply_linear(function: Map, transpose: Map, x: jax.Array) -> jax.Array:
    """`function(x)`, which has the shape of x. Neither map may hold values to differentiate.

    `linear_call` has no rule for vmap, and `custom_vjp` none for jvp. A linear solve has both, and
    never evaluates the matrix that it claims to invert.
    """
    return jax.lax.custom_linear_solve(
        lambda x: x, x, lambda _, x: function(x), lambda _, x: transpose(x)
    )
