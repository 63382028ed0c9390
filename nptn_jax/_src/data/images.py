"""Decodes an image file to its own values, at its own size."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from nptn_jax._src.errors import InputError

File = str | Path | IO[bytes]
MAX_BANDS = 16
MAX_PIXELS = 178_956_970  # Pillow's limit

# By EXIF orientation: anticlockwise quarter turns, after a mirroring or not. Pillow's own
# exif_transpose rewrites the EXIF, and fails on any odd field.
_UPRIGHT = {2: (0, True), 3: (2, False), 4: (2, True), 5: (1, True), 6: (3, False)}
_UPRIGHT |= {7: (3, True), 8: (1, False)}
# Colour profiles and editing histories outgrow Pillow's limit of 1 MiB.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 * 2**20)


class Picture(NamedTuple):
    pixels: np.ndarray  # (H, W, C), upright, of any type of number
    has_alpha: bool = False  # The file calls the last channel opacity.
    has_more: bool = False  # It has further frames or pages, which are not read.


@contextlib.contextmanager
def naming(name: object) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The decoders raise many types for damaged files.
        raise InputError(f"{name} is not a readable image: {error}") from error


def _upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    turns, mirrored = _UPRIGHT.get(orientation, (0, False))
    pixels = np.atleast_3d(pixels)
    return np.rot90(pixels[:, ::-1] if mirrored else pixels, turns)


def _is_grey(image: Image.Image) -> bool:
    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def _is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def by_pillow(file: File) -> Picture:
    """It reads only the high bytes of 16-bit colours, and only a TIFF's first page."""
    with Image.open(file) as image:
        more = getattr(image, "is_animated", False) and image.format != "MPO"  # a JPEG's previews
        image.load()  # It turns a TIFF upright, and removes its orientation.
        alpha = image.has_transparency_data and not _is_deep(image)
        mode = ("L" if _is_grey(image) else "RGB") + "A" * alpha
        pixels = np.asarray(image if _is_deep(image) else image.convert(mode))
        return Picture(
            _upright(pixels, image.getexif().get(ExifTags.Base.Orientation)), alpha, more
        )


def _by_tifffile(path: str | Path) -> Picture:
    """Samples, channels and pages of one size all become bands."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        series, kinds = tiff.series[0], tifffile.PHOTOMETRIC
        page: Any = series.keyframe
        plain = page.photometric in (kinds.MINISWHITE, kinds.MINISBLACK, kinds.RGB)
        premultiplied = page.extrasamples == (1,) and page.dtype == np.uint8
        if not plain or premultiplied or page.bitspersample in (1, 2, 4):
            return by_pillow(path)
        plane = page.imagelength, page.imagewidth
        if math.prod(plane) > MAX_PIXELS or series.size > MAX_BANDS * math.prod(plane):
            raise ValueError(
                f"it has shape {series.shape}, and the limits are {MAX_PIXELS:,} pixels and "
                f"{MAX_BANDS} bands"
            )
        axes = [series.axes.index(name) for name in "YX"]
        pixels = np.moveaxis(series.asarray(), axes, (0, 1)).reshape(*plane, -1)
        if page.photometric == kinds.MINISWHITE:
            pixels = (1 if pixels.dtype.kind == "f" else 2**page.bitspersample - 1) - pixels
        alpha = page.extrasamples in ((1,), (2,)) and pixels.shape[-1] in (2, 4)
        orientation = page.tags.valueof("Orientation")
        return Picture(_upright(pixels, orientation), alpha, len(tiff.series) > 1)


def _by_libpng(path: str | Path) -> Picture:
    import imagecodecs

    with Image.open(path) as image:  # It refuses too many pixels.
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    pixels = imagecodecs.png_decode(Path(path).read_bytes())
    return Picture(_upright(pixels, orientation), pixels.shape[-1] in (2, 4))


def _decoder(path: str | Path) -> Any:
    with open(path, "rb") as file:
        header = file.read(26)
    if header[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        return _by_tifffile
    deep_colours = header.startswith(b"\x89PNG") and header[24:] in (
        b"\x10\2",
        b"\x10\4",
        b"\x10\6",
    )
    return _by_libpng if deep_colours else by_pillow


def decode(path: str | Path) -> Picture:
    return _decoder(path)(path)


def plain_shape(path: str | Path) -> tuple[int, int, int] | None:
    """(H, W, 1 or 3) of an opaque 8-bit image, from its header. None for any other image."""
    if _decoder(path) is not by_pillow:
        return None
    with Image.open(path) as image:
        if image.has_transparency_data or _is_deep(image):
            return None
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        height, width = image.size if turned else image.size[::-1]
        return height, width, 1 if _is_grey(image) else 3
