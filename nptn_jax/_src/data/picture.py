"""A decoded image, and what can be told of its last channel."""

from typing import Any, NamedTuple

import numpy as np

MAX_BANDS = 16
MAX_PIXELS = 178_956_970  # Pillow's limit

FLOAT32_MAX = float(np.finfo(np.float32).max)

# How files are decoded. New runs read true axes. A run stores its way and keeps it, so that its
# predictions never change: a stack's pages as bands, or by Pillow alone and cut to 8 bits.
READINGS = TRUE_AXES, PAGES_AS_BANDS, PILLOW = "true_axes", "pages_as_bands", "pillow"

# By EXIF orientation: anticlockwise quarter turns, after a mirroring or not. Pillow's own
# exif_transpose rewrites the EXIF, and fails on any odd field.
_UPRIGHT = {2: (0, True), 3: (2, False), 4: (2, True), 5: (1, True), 6: (3, False)}
_UPRIGHT |= {7: (3, True), 8: (1, False)}


class Picture(NamedTuple):
    pixels: np.ndarray  # (H, W, C), upright, of any type of number
    has_alpha: bool = False  # The last channel is opacity.


def upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    turns, mirrored = _UPRIGHT.get(orientation, (0, False))
    pixels = np.atleast_3d(pixels)
    return np.rot90(pixels[:, ::-1] if mirrored else pixels, turns)


def within_float32(pixels: np.ndarray) -> np.ndarray:
    """A float64's lowest value, which often marks no data, would become infinite."""
    return pixels.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)


def white_of(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def opacity(pixels: np.ndarray) -> np.ndarray:
    """(H, W, 1) from 0 to 1, of an image whose last channel is alpha."""
    return pixels[..., -1:] / np.float32(white_of(pixels.dtype))


def is_outline(pixels: np.ndarray) -> bool:
    """Whether the last channel is like a cut-out's alpha: most of what shows is fully opaque."""
    shown = opacity(pixels)[opacity(pixels) != 0]
    return shown.size > 0 and bool(np.mean(shown == 1) >= 0.5)


def hides_content(pixels: np.ndarray) -> bool:
    """Whether the other channels vary where the last one is zero."""
    hidden = pixels[pixels[..., -1] == 0]
    return bool((hidden != hidden[:1]).any())
