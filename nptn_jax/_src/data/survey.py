"""Chooses the preparation that loses nothing of a set of images."""

from collections.abc import Callable

import numpy as np

from nptn_jax._src.data.images import Picture
from nptn_jax._src.data.preparation import Preparation, opacity, white_of
from nptn_jax._src.errors import InputError

DEFAULT_MAX_SIDE = 64
_BACKGROUNDS = np.array([255, 0, 128])  # in order of preference
_LEAST_CONTRAST, _MOST_HIDDEN = 32, 0.1

# What is noted of one image. `channels` leaves alpha out. `fourth_band` says that its alpha is
# not like an outline's. `hidden` is the share of its visible pixels that each background hides.
NOTE = np.dtype(
    [
        ("size", "i4", 2),
        ("channels", "i1"),
        ("deep", "?"),
        ("fourth_band", "?"),
        ("hidden", "f4", 3),
    ]
)


def note_of_shape(shape: tuple[int, ...]) -> np.ndarray:
    """Of an opaque 8-bit image."""
    return np.array((shape[:2], shape[2], False, False, 0), NOTE)


def note_of(picture: Picture) -> np.ndarray:
    pixels = picture.pixels
    note = note_of_shape((*pixels.shape[:2], pixels.shape[2] - picture.has_alpha))
    note["deep"] = pixels.dtype != np.uint8
    if picture.has_alpha:
        step = max(1, max(pixels.shape) // 256)
        pixels = pixels[::step, ::step]
        visible, colours = opacity(pixels), pixels[..., :-1] * (255 / white_of(pixels.dtype))
        note["fourth_band"] = not visible.any() or np.mean((visible != 0) & (visible != 1)) > 0.5
        if visible.min() < 1 and visible.any():
            near = abs(colours[..., None] - _BACKGROUNDS).max(axis=2) < _LEAST_CONTRAST
            note["hidden"] = (near * visible).sum(axis=(0, 1)) / visible.sum()
    return note


def usual_preparation(
    notes: np.ndarray, image_size: int | None, name_of: Callable[[int], object], cut: bool
) -> Preparation:
    """The median size, shrunk to at most 64 a side. Grey, or deep, only if all images are."""
    median = np.median(notes["size"], axis=0)
    size = np.maximum(1, np.rint(median * min(1, DEFAULT_MAX_SIDE / median.max())))
    height, width = (image_size, image_size) if image_size else map(int, size)
    counts = notes["channels"]
    if cut:
        return Preparation((height, width, int(counts.max())), cuts_to_8_bits=True)
    if np.ptp(counts) and not np.isin(counts, (1, 3)).all():
        few, many = counts.argmin(), counts.argmax()
        raise InputError(
            f"{name_of(int(many))} has {counts[many]} bands, and {name_of(int(few))} has "
            f"{counts[few]}. Store all images alike"
        )
    channels = int(counts.max()) + bool(notes["fourth_band"].mean() > 0.5)
    hidden = np.mean(notes["hidden"] > _MOST_HIDDEN, axis=0)
    background = int(_BACKGROUNDS[hidden.argmin()])
    return Preparation((height, width, channels), background, () if notes["deep"].all() else None)
