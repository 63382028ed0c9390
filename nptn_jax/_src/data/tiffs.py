"""Reads the one image of a TIFF file by its true axes, and refuses a stack."""

import math
from typing import IO, Any

import numpy as np

from nptn_jax._src.data import picture
from nptn_jax._src.data.picture import MAX_BANDS, MAX_PIXELS, TRUE_AXES, Picture
from nptn_jax._src.errors import InputError

_BAND_AXES = "SCE"  # samples, channels and wavelengths, in tifffile's letters
_UNNAMED_AXES = "QI"
_STACKS = {"Z": "depths", "T": "times"}


def _has_bands_last(shape: list[int]) -> bool:
    """Whether an array that was saved with no word on its axes can only be (H, W, bands)."""
    if len(shape) != 3:
        return False
    height, width, bands = shape
    return bands <= MAX_BANDS and (bands < min(height, width) or height == width != bands)


def _axes(series: Any) -> str:
    """A letter for each axis. tifffile takes a plain (H, W, bands) for H planes of W x bands."""
    long = [i for i, size in enumerate(series.shape) if size > 1]
    letters, sizes = [series.axes[i] for i in long], [series.shape[i] for i in long]
    if _has_bands_last(sizes) and letters[0] in f"{_UNNAMED_AXES}C" and letters[1:] == ["Y", "X"]:
        renamed = dict(zip(long, "YXC", strict=True))
        return "".join(renamed.get(i, "Q") for i in range(len(series.shape)))
    return series.axes


def _check_one_image(tiff: Any, axes: str) -> None:
    series = tiff.series[0]
    advice = "One file must be one image: save each that you want as a file of its own"
    for letter, size in zip(axes, series.shape, strict=True):
        if size > 1 and letter not in f"YX{_BAND_AXES}":
            if letter in _UNNAMED_AXES:
                advice += (
                    f". One image may have up to {MAX_BANDS} bands: save those as (height, width, "
                    'bands), or name the axes: tifffile.imwrite(..., metadata={"axes": "CYX"})'
                )
            raise InputError(f"it is a stack of {size} {_STACKS.get(letter, 'pages')}. {advice}")
    whole = [s for s in tiff.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    if len(whole) > 1:
        raise InputError(f"it is a stack of {len(whole)} images. {advice}")
    if tiff.is_ome and (series.kind != "ome" or any(page is None for page in series.pages)):
        raise InputError(
            "its OME description names pages that are not in this file. Save each image whole, "
            "as one file"
        )


def _without_gaps(pixels: np.ndarray, tagged: Any) -> np.ndarray:
    """Pixels of no data, by GDAL's tag or as NaN, get the median of their band.

    In whole numbers without a sign, a tagged 0 is black, and so is left. So are 8-bit images.
    """
    missing = ~np.isfinite(pixels)
    is_black = pixels.dtype.kind == "u" and tagged == 0
    if tagged is not None and pixels.dtype.itemsize > 1 and not is_black:
        missing |= np.isclose(pixels, tagged, rtol=1e-6, atol=0)
    if not missing.any():
        return pixels
    medians = np.ma.median(np.ma.array(pixels, mask=missing), axis=(0, 1))
    return np.where(missing, np.ma.filled(medians, 0).astype(pixels.dtype), pixels)


def read(stream: IO[bytes], reading: str) -> Picture | None:
    """None for palettes, print colours and packed bits, which Pillow converts."""
    import tifffile

    # An OME-TIFF may name other files, and only this one is to be opened.
    with tifffile.TiffFile(stream, _multifile=False) as tiff:
        series, kinds = tiff.series[0], tifffile.PHOTOMETRIC
        page: Any = series.keyframe
        axes = series.axes
        if reading == TRUE_AXES:
            _check_one_image(tiff, axes := _axes(series))
        plain = page.photometric in (kinds.MINISWHITE, kinds.MINISBLACK, kinds.RGB)
        premultiplied = page.extrasamples == (1,) and page.dtype == np.uint8
        if not plain or premultiplied or page.bitspersample in (1, 2, 4):
            if len(series.pages) > 1 and reading == TRUE_AXES:
                raise InputError("its bands have palettes or single bits. Save them as grey values")
            return None
        places = [axes.index(letter) for letter in "YX"]
        plane = [series.shape[place] for place in places]
        if math.prod(plane) > MAX_PIXELS or series.size > MAX_BANDS * math.prod(plane):
            raise InputError(
                f"it has shape {series.shape}, and the limits are {MAX_PIXELS:,} pixels and "
                f"{MAX_BANDS} bands"
            )
        pixels = np.moveaxis(series.asarray(), places, (0, 1)).reshape(*plane, -1)
        if page.photometric == kinds.MINISWHITE:
            pixels = (1 if pixels.dtype.kind == "f" else 2**page.bitspersample - 1) - pixels
        alpha = page.extrasamples in ((1,), (2,)) and pixels.shape[-1] in (2, 4)
        if reading == TRUE_AXES:
            if pixels.dtype.kind == "c":
                raise InputError("it holds complex numbers. Save their magnitudes, or two bands")
            tagged = page.tags.valueof("GDAL_NODATA")
            pixels = _without_gaps(pixels, float(tagged.replace(",", ".")) if tagged else None)
            pixels = picture.within_float32(pixels) if pixels.dtype == np.float64 else pixels
            # Writers tag any fourth band as alpha, so it is believed only if nothing is lost.
            alpha = alpha and picture.is_outline(pixels) and not picture.hides_content(pixels)
        else:
            alpha = alpha or pixels.shape[-1] == 4
        return Picture(picture.upright(pixels, page.tags.valueof("Orientation")), alpha)
