"""Pooling and up-sampling that turn with the image, for plain maps and for group maps.

A plain map is (B, H, W, C), and a group map is (B, H, W, |group|, C).
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.errors import InputError, check_choice, check_count
from nptn_jax._src.ops.best import first_max
from nptn_jax._src.transformations.groups import Group


def _check_map(x: jax.Array) -> None:
    if x.ndim not in (4, 5):
        raise InputError(f"a map must be (B, H, W, C) or (B, H, W, |group|, C), got {x.shape}")


def _pooled(x: jax.Array, size: int, reduce: Callable[..., jax.Array]) -> jax.Array:
    """`reduce(array, *axes)` over windows that reach both ends of each side."""
    _check_map(x)
    check_count("the pooling window", size, 1, min(x.shape[1:3]))
    maps = jax.lax.collapse(x, 3)
    for axis in (1, 2):
        if spare := (side := x.shape[axis]) % size:
            ends = range(spare + 1)
            parts = [jax.lax.slice_in_dim(maps, i, side - spare + i, 1, axis) for i in ends]
            maps = reduce(jnp.stack(parts), 0)
    rows, columns = x.shape[1] // size, x.shape[2] // size
    windows = maps.reshape(x.shape[0], rows, size, columns, size, maps.shape[-1])
    return reduce(windows, 2, 4).reshape(x.shape[0], rows, columns, *x.shape[3:])


def max_pool(x: jax.Array, size: int = 2) -> jax.Array:
    """Divides H and W by `size`, rounding down, and keeps each window's maximum.

    Where `size` does not divide a side, the windows grow and overlap, so that no row is dropped.
    Flax's `max_pool` drops the last one, and on a group map it pools W and the group's axis.

    Example:
        >>> max_pool(jnp.ones((2, 7, 6, 8, 3))).shape
        (2, 3, 3, 8, 3)
    """
    return _pooled(x, size, lambda a, *axes: first_max(a, *axes, stored=size == len(axes) == 2))


def avg_pool(x: jax.Array, size: int = 2) -> jax.Array:
    """As `max_pool`, with a mean."""
    return _pooled(x, size, lambda a, *axes: a.mean(axes))


def group_pool(x: jax.Array, reduction: str = "max") -> jax.Array:
    """The "max" or "mean" over the group's axis: (B, H, W, |group|, C) to (B, H, W, C).

    The result turns with the image like any picture. Its mean over H and W is invariant.
    """
    check_choice("reduction", reduction, ("max", "mean"))
    if x.ndim not in (3, 5):
        raise InputError(f"x must be (B, H, W, |group|, C) or (B, |group|, C), got {x.shape}")
    return first_max(x, -2) if reduction == "max" else x.mean(axis=-2)


def upsample(x: jax.Array, size: int | Sequence[int] = 2) -> jax.Array:
    """Enlarges a map bilinearly: by a factor, or to a pair (H, W), as an odd side needs.

    Example:
        >>> upsample(jnp.ones((2, 3, 3, 8, 3)), (7, 6)).shape
        (2, 7, 6, 8, 3)
    """
    _check_map(x)
    sides = np.multiply(size, x.shape[1:3]) if np.ndim(size) == 0 else np.asarray(size)
    if sides.shape != (2,):
        raise InputError(f"size must be a factor or a pair (H, W), got {size!r}")
    height, width = (check_count("size", side) for side in sides.tolist())
    return jax.image.resize(x, (x.shape[0], height, width, *x.shape[3:]), "linear")


def turn(
    x: jax.Array, turns: int = 1, *, flip: bool = False, group: str | None = None
) -> jax.Array:
    """Mirrors left and right if `flip`, and then makes quarter `turns` anticlockwise.

    A group map needs its `group`, since its orientations change places too. For an equivariant
    layer, `layer(turn(x))` is `turn(layer(x))`.
    """
    _check_map(x)
    x = jnp.rot90(x[:, :, ::-1] if flip else x, turns, axes=(1, 2))
    if x.ndim == 4:
        return x
    known, pose = Group.named(group), (flip, 90 * (turns % 4))
    if len(known) != x.shape[3] or pose not in known.poses:
        raise InputError(
            f"the group {known} must have the map's {x.shape[3]} orientations, and among them a "
            f"turn of {pose[1]} degrees{' after a flip' * flip}"
        )
    return x[:, :, :, known.quotients[known.poses.index(pose)]]
