"""Chooses the preparation that loses nothing of a set of images."""

from collections.abc import Callable

import numpy as np

from nptn_jax._src.data.picture import Picture, hides_content, is_outline, opacity, white_of
from nptn_jax._src.data.preparation import Preparation
from nptn_jax._src.errors import InputError

DEFAULT_MAX_SIDE = 64
_BACKGROUNDS = np.array([255, 0, 128])  # in order of preference
_LEAST_CONTRAST, _MOST_HIDDEN = 32, 0.1

# What is noted of one image. `channels` leaves alpha out. `see_through` says that it is not opaque
# everywhere, and `fourth_band` that its alpha looks like a measurement. `hidden` is the share of
# its visible pixels that each background hides.
NOTE = np.dtype(
    [
        ("size", "i4", 2),
        ("channels", "i1"),
        ("deep", "?"),
        ("has_alpha", "?"),
        ("see_through", "?"),
        ("fourth_band", "?"),
        ("hidden", "f4", 3),
    ]
)


def note_of_shape(shape: tuple[int, ...]) -> np.ndarray:
    """Of an opaque 8-bit image."""
    return np.array((shape[:2], shape[2], False, False, False, False, 0), NOTE)


def note_of(picture: Picture) -> np.ndarray:
    pixels = picture.pixels
    note = note_of_shape((*pixels.shape[:2], pixels.shape[2] - picture.has_alpha))
    note["deep"] = pixels.dtype != np.uint8
    if picture.has_alpha:
        step = max(1, max(pixels.shape) // 256)
        pixels = pixels[::step, ::step]
        visible, colours = opacity(pixels), pixels[..., :-1] * (255 / white_of(pixels.dtype))
        note["has_alpha"], note["see_through"] = True, visible.min() < 1
        is_dense = np.mean((visible != 0) & (visible != 1)) > 0.5
        is_sparse = hides_content(pixels) and not is_outline(pixels)
        note["fourth_band"] = is_dense or is_sparse or not visible.any()
        if visible.min() < 1 and visible.any():
            near = abs(colours[..., None] - _BACKGROUNDS).max(axis=2) < _LEAST_CONTRAST
            note["hidden"] = (near * visible).sum(axis=(0, 1)) / visible.sum()
    return note


def _channels(notes: np.ndarray, name_of: Callable[[int], object]) -> int:
    """Alpha counts as a channel if it is a band in other files, or looks like one in most."""
    counts, with_alpha = notes["channels"], notes["channels"] + notes["has_alpha"]
    if not np.ptp(with_alpha) and not notes["has_alpha"].all():
        return int(with_alpha[0])
    if np.ptp(counts) and not np.isin(counts, (1, 3)).all():
        few, many = counts.argmin(), counts.argmax()
        raise InputError(
            f"{name_of(int(many))} has {counts[many]} bands, and {name_of(int(few))} has "
            f"{counts[few]}. Store all images alike"
        )
    bands = notes["fourth_band"].sum()
    return int(counts.max()) + bool(bands > max(notes["see_through"].sum() / 2, len(notes) / 10))


def usual_preparation(
    notes: np.ndarray, image_size: int | None, name_of: Callable[[int], object]
) -> Preparation:
    """The median size, shrunk to at most 64 a side. Grey, or deep, only if all images are."""
    median = np.median(notes["size"], axis=0)
    size = np.maximum(1, np.rint(median * min(1, DEFAULT_MAX_SIDE / median.max())))
    height, width = (image_size, image_size) if image_size else map(int, size)
    channels = _channels(notes, name_of)
    hidden = np.mean(notes["hidden"] > _MOST_HIDDEN, axis=0)
    background = int(_BACKGROUNDS[hidden.argmin()])
    return Preparation((height, width, channels), background, () if notes["deep"].all() else None)
