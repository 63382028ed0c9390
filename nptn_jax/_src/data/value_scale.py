"""Measures the scale of deep images, so that no few pixels can flatten the rest."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from nptn_jax._src.data.preparation import OVERSHOOT, WHITES, Preparation, Range

_SAMPLED_PIXELS = 2**20
_MOST_LINEAR_SPAN = 20  # A channel's whole range may be this many times that of its usual values.
_MOST_REACH = 1000  # in widths of the bulk; further values are clipped
_UNBENT = 100  # With a width of this many whole ranges, the compression is a straight line.


def _compression(sample: np.ndarray, low: float, high: float) -> tuple[float, float, float] | None:
    """A channel's centre, width and reach, if its range is far wider than its bulk.

    The bulk is the middle four fifths of the values. The two extremes do not count, since any
    share of the pixels may be an empty background or a mark for no data.
    """
    inner = sample[~np.isclose(sample, low, 1e-5, 0) & ~np.isclose(sample, high, 1e-5, 0)]
    first, centre, last = np.quantile(inner if inner.size else sample, (0.1, 0.5, 0.9))
    width = last - first
    if not width and (inner != centre).any():  # Sparse marks lie on an even background.
        width = np.quantile(abs(inner - centre)[inner != centre], 0.5)
    elif not width or not inner.size:  # There are at most three levels, as in a mask.
        width = np.diff(np.unique([low, high, *np.unique(sample)])).min()
    if high - low <= _MOST_LINEAR_SPAN * width:
        return None
    furthest = abs(inner - centre).max(initial=width)
    return float(centre), float(width), float(min(2 * furthest, _MOST_REACH * width))


def _linear_range(lows: np.ndarray, highs: np.ndarray) -> Range:
    pairs = zip(lows.tolist(), highs.tolist(), strict=True)
    return tuple((low, high if high > low else low + max(1, abs(low))) for low, high in pairs)


def _picture_range(lows: np.ndarray, highs: np.ndarray) -> Range | None:
    """Values that fill half of a picture's usual scale get that scale."""
    for white in WHITES:
        within = lows.min() >= -OVERSHOOT * white and highs.max() <= (1 + OVERSHOOT) * white
        if within and (highs - lows).min() >= white / 2:
            return ((0.0, float(white)),) * len(lows)
    return None


def measured(preparation: Preparation, chunks: Iterable[np.ndarray], count: int) -> Preparation:
    """With the scale of these `count` training images, which come as batches (B, H, W, C)."""
    random, ends, samples, faintest = np.random.RandomState(0), [], [], np.inf
    for images in chunks:
        pixels = images.reshape(-1, images.shape[-1])
        ends.append((pixels.min(axis=0), pixels.max(axis=0)))
        share = min(len(pixels), 1 + _SAMPLED_PIXELS * len(images) // count)
        samples.append(pixels[random.randint(len(pixels), size=share)])
        faintest = min(faintest, float(abs(images).max(axis=(1, 2, 3)).min()))
    lows, highs = np.array(ends, float)[:, 0].min(axis=0), np.array(ends, float)[:, 1].max(axis=0)
    value_range, sample = _linear_range(lows, highs), np.concatenate(samples, dtype=float)

    found = [_compression(sample[:, i], *limits) for i, limits in enumerate(value_range)]
    if any(found):
        straight = [(low, _UNBENT * (high - low), high - low) for low, high in value_range]
        compression = tuple(one or other for one, other in zip(found, straight, strict=True))
        return dataclasses.replace(
            preparation, value_range=value_range, compression=compression, faintest=faintest
        )
    value_range = _picture_range(lows, highs) or value_range
    return dataclasses.replace(preparation, value_range=value_range, faintest=faintest)
