"""The layer's definition and its derivatives in NumPy, to check a device's values against."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def derivatives(layer: Callable[..., jax.Array], arrays: Any, dy: Any) -> tuple[jax.Array, ...]:
    """The output of `layer(x, kernel, bias)`, a forward derivative, and the three gradients."""
    y, tangent = jax.jvp(layer, arrays, tuple(map(jnp.flip, arrays)))
    return y, tangent, *jax.vjp(layer, *arrays)[1](dy)


def expected(arrays: Sequence[Any], dy: Any, stride: int, margin: int) -> tuple[np.ndarray, ...]:
    """What `derivatives` should give for square images and windows, computed in float64."""
    x, kernel, bias, dy = (np.asarray(array, np.float64) for array in (*arrays, dy))
    margins, taps = [(0, 0), *[(margin, margin)] * 2, (0, 0)], len(kernel) ** 2
    inputs, _, transforms = bias.shape

    def responses(x: np.ndarray, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(B, h, w, M, N, G), and the windows (B, h, w, M, k, k)."""
        windows = sliding_window_view(np.pad(x, margins), kernel.shape[:2], (1, 2))
        windows = windows[:, ::stride, ::stride]
        flat = windows.reshape(-1, inputs, taps).swapaxes(0, 1)
        found = flat @ kernel.reshape(taps, inputs, -1).swapaxes(0, 1)
        return found.swapaxes(0, 1).reshape(*windows.shape[:4], *bias.shape[1:]), windows

    found, windows = responses(x, kernel)
    found += bias
    won = found.argmax(axis=-1)[..., None] == np.arange(transforms)
    change = responses(np.flip(x), kernel)[0] + responses(x, np.flip(kernel))[0] + np.flip(bias)
    gradient, dx = won * dy[..., None, :, None], np.pad(np.zeros_like(x), margins)
    spread = np.einsum("byxmng,ijmng->ijbyxm", gradient, kernel, optimize=True)
    for i, j in np.ndindex(kernel.shape[:2]):
        dx[:, i::stride, j::stride][:, : dy.shape[1], : dy.shape[2]] += spread[i, j]
    inside = slice(margin, margin + x.shape[1])
    dkernel = np.einsum("byxmng,byxmij->ijmng", gradient, windows, optimize=True)
    y, tangent = ((won * each).sum(axis=(3, 5)) for each in (found, change))
    return y, tangent, dx[:, inside, inside], dkernel, gradient.sum(axis=(0, 1, 2))
