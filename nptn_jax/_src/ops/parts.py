"""Work that moves many values for each multiply-add is fastest on a CPU a few images at a time."""

from collections.abc import Callable
from typing import Any

import jax

_CACHED_VALUES = 2**20


def in_cache_sized_parts(
    function: Callable[[Any], jax.Array], batch: Any, values: int
) -> jax.Array:
    """`function(batch)`, where it treats each image by itself and holds `values` numbers for each.

    On a CPU it takes the batch in parts that fit a cache, and the gradient computes each again.
    """
    count = jax.tree.leaves(batch)[0].shape[0]
    if not isinstance(count, int) or not isinstance(values, int):  # The size is symbolic.
        return function(batch)
    most = max(1, _CACHED_VALUES // max(values, 1))
    if count <= most:
        return function(batch)
    size = max(n for n in range(1, most + 1) if count % n == 0)

    def by_parts(batch: Any) -> jax.Array:
        parts = jax.tree.map(lambda a: a.reshape(count // size, size, *a.shape[1:]), batch)
        return jax.lax.collapse(
            jax.lax.map(jax.checkpoint(function, prevent_cse=False), parts), 0, 2
        )

    return jax.lax.platform_dependent(batch, cpu=by_parts, default=function)
