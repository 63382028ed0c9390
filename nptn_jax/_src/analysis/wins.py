"""Which of a node's G filters wins where, and how often."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.errors import InputError
from nptn_jax._src.ops import reference
from nptn_jax._src.ops.conv import check_shapes
from nptn_jax._src.ops.geometry import Geometry, Padding, PerAxis, resolve

_RESPONSES_AT_ONCE = 2**24


def _is_flat(x: jax.Array, geometry: Geometry) -> jax.Array:
    """(B, *output, M): whether a patch's values, apart from padding, are all equal."""

    def largest(values: jax.Array) -> jax.Array:
        return jax.lax.reduce_window(
            values,
            -jnp.inf,
            jax.lax.max,
            (1, *geometry.window, 1),
            (1, *geometry.strides, 1),
            ((0, 0), *geometry.padding, (0, 0)),
            window_dilation=(1, *geometry.dilation, 1),
        )

    return largest(x) <= -largest(-x)


def winner_map(
    x: Any,
    kernel: Any,
    filter_bias: Any = None,
    *,
    strides: PerAxis = 1,
    padding: Padding = "SAME",
    kernel_dilation: PerAxis = 1,
) -> jax.Array:
    """The winning g of each node at each position, for the arguments of `nptn_conv`.

    A flat patch, such as blank background, has no pose to be invariant to, and gets -1.

    Args:
        x: (B, *spatial, M).
        kernel: (*window, M, N, G).
        filter_bias: (M, N, G).

    Returns:
        Integers (B, *output, M, N).

    Example:
        >>> x = jnp.array([0.0, 1.0, 0.0, 0.0]).reshape(1, 4, 1)
        >>> rise_or_fall = jnp.array([[-1.0, 1.0], [1.0, -1.0]]).reshape(2, 1, 1, 2)
        >>> winner_map(x, rise_or_fall, padding="VALID").ravel().tolist()
        [0, 1, -1]
    """
    x, kernel = jnp.asarray(x, jnp.float32), jnp.asarray(kernel, jnp.float32)
    bias = jnp.zeros(kernel.shape[-3:]) if filter_bias is None else jnp.asarray(filter_bias)
    check_shapes(x, kernel, bias, 1)
    if x.ndim != kernel.ndim - 1:
        raise InputError(f"x must have one batch axis, got shape {x.shape}")
    x, geometry = resolve(
        x,
        kernel.shape[:-3],
        strides=strides,
        padding=padding,
        input_dilation=1,
        kernel_dilation=kernel_dilation,
    )
    winners = reference.responses(x, kernel, bias, geometry).argmax(axis=-1)
    return (
        jnp.where(_is_flat(x, geometry)[..., None], -1, winners) if geometry.taps > 1 else winners
    )


def win_shares(x: Any, kernel: Any, filter_bias: Any = None, **geometry: Any) -> np.ndarray:
    """Each filter's share (M, N, G) of its node's wins in `winner_map`, which takes the arguments.

    A node with a share near 1 has collapsed to G = 1. One that sees only flat patches is NaN.

    Example:
        >>> x = jnp.array([0.0, 1.0, 2.0, 3.0, 0.0]).reshape(1, 5, 1)
        >>> rise_or_fall = jnp.array([[-1.0, 1.0], [1.0, -1.0]]).reshape(2, 1, 1, 2)
        >>> win_shares(x, rise_or_fall, padding="VALID").tolist()
        [[[0.75, 0.25]]]
    """

    @jax.jit
    def count(batch: jax.Array) -> jax.Array:
        winners = winner_map(batch, kernel, filter_bias, **geometry)
        flat = winners.reshape(-1, *winners.shape[-2:])
        return jnp.stack([(flat == g).sum(axis=0) for g in range(np.shape(kernel)[-1])], axis=-1)

    x = np.asarray(x)
    size = max(1, _RESPONSES_AT_ONCE // max(1, x[:1].size * int(np.prod(np.shape(kernel)[-2:]))))
    wins: Any = sum(np.asarray(count(b), np.int64) for b in np.split(x, range(size, len(x), size)))
    totals = wins.sum(axis=-1, keepdims=True)
    return np.divide(wins, totals, out=np.full(wins.shape, np.nan), where=totals > 0)


def _moved(filters: np.ndarray, down: int, right: int) -> np.ndarray:
    padded = np.pad(filters, [(1, 1), (1, 1), (0, 0), (0, 0), (0, 0)])
    return np.roll(padded, (down, right), (0, 1))[1:-1, 1:-1]


def orbit_scores(kernel: Any) -> dict[str, float]:
    """How well a turn, a flip or a shift maps a node's filters (h, w, M, N, G) onto each other.

    Each is the mean over filters of the cosine between the transformed filter and the best other
    one of its node. The best direction counts. A set that was made so has 1.

    Example:
        >>> turns = np.stack([np.rot90([[1.0, 2], [4, 3]], k) for k in range(4)], axis=-1)
        >>> round(orbit_scores(turns[:, :, None, None])["turn"], 6)
        1.0
    """
    filters = np.asarray(kernel, np.float64)
    filters = filters / np.maximum(np.sqrt(np.square(filters).sum(axis=(0, 1))), 1e-30)
    changes = {
        "turn": [np.rot90(filters, k) for k in (1, 3) if filters.shape[0] == filters.shape[1]],
        "flip": [filters[::-1], filters[:, ::-1]],
        "shift": [_moved(filters, *step) for step in ((0, 1), (0, -1), (1, 0), (-1, 0))],
    }
    others = ~np.eye(filters.shape[-1], dtype=bool)
    return {
        name: float(
            np.einsum("dijmng,ijmnh->dmngh", moved, filters)
            .max((0, -1), where=others, initial=-1)
            .mean()
        )
        for name, moved in changes.items()
        if moved and others.any()
    }
