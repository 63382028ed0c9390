"""Decodes an image file to its own values, at its own size. Every source's files come here."""

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from nptn_jax._src.data import tiffs
from nptn_jax._src.data.picture import PAGES_AS_BANDS, PILLOW, TRUE_AXES, Picture, upright
from nptn_jax._src.errors import InputError

File = str | Path | bytes  # a path, or the file's content
Decoder = Callable[[IO[bytes], str], Picture]

# Colour profiles and editing histories outgrow Pillow's limit of 1 MiB.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 * 2**20)
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_2000 = (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")
_DEEP_PNG_COLOURS = (b"\x10\2", b"\x10\4", b"\x10\6")  # bit depth and colour type
_PPM_HEADER = re.compile(rb"P([36])" + rb"(?:\s|#[^\n]*\n)+(\d+)" * 3 + rb"\s")
_HEADER_BYTES = 4096


@contextlib.contextmanager
def naming(name: object) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except InputError as error:
        raise InputError(f"{name} cannot be used: {error}") from error
    except Exception as error:  # The decoders raise many types for damaged files.
        raise InputError(f"{name} is not a readable image: {error}") from error


def _opened(file: File) -> IO[bytes]:
    """Given a path, Pillow maps an uncompressed TIFF into memory, and then turns it wrongly."""
    return io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb")


def _is_grey(image: Image.Image) -> bool:
    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def _is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _orientation(image: Image.Image) -> Any:
    return image.getexif().get(ExifTags.Base.Orientation)


def _check_one_frame(image: Image.Image, reading: str) -> None:
    # A JPEG's further frames are previews, and a TIFF's pages have been looked at before.
    has_frames = image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False)
    if has_frames and reading == TRUE_AXES:
        raise InputError(
            f"it is an animation of {image.n_frames} frames, and one file must be one image. "  # type: ignore[attr-defined]
            "Save each frame that you want as a file of its own"
        )


def _by_pillow(stream: IO[bytes], reading: str) -> Picture:
    """It reads only the high bytes of 16-bit colours."""
    with Image.open(stream) as image:
        _check_one_frame(image, reading)
        image.load()  # It turns a TIFF upright, and removes its orientation.
        alpha = image.has_transparency_data and not _is_deep(image)
        mode = ("L" if _is_grey(image) else "RGB") + "A" * alpha
        pixels = np.asarray(image if _is_deep(image) else image.convert(mode))
        return Picture(upright(pixels, _orientation(image)), alpha)


def _by_tifffile(stream: IO[bytes], reading: str) -> Picture:
    return tiffs.read(stream, reading) or _by_pillow(stream, reading)


def _by_imagecodecs(stream: IO[bytes], reading: str) -> Picture:
    """For a PNG or JPEG 2000 whose colours may have more than 8 bits."""
    import imagecodecs

    with Image.open(stream) as image:  # It refuses too many pixels.
        _check_one_frame(image, reading)
        orientation, is_png = _orientation(image), image.format == "PNG"
    stream.seek(0)
    pixels = (imagecodecs.png_decode if is_png else imagecodecs.jpeg2k_decode)(stream.read())
    if pixels.dtype == np.uint8:  # Pillow knows the palettes and colour spaces of these.
        return _by_pillow(stream, reading)
    pixels = upright(pixels, orientation)
    return Picture(pixels, pixels.shape[-1] in (2, 4))


def _as_wide_grey(stream: IO[bytes], reading: str) -> Picture:
    """For a deep PPM. Pillow keeps the depth of a grey file, which has the same layout."""
    content = stream.read()
    header = _PPM_HEADER.match(content)
    assert header is not None
    kind, width, height, white = map(int, header.groups())
    grey = b"P%d %d %d %d\n" % (kind - 1, 3 * width, height, white) + content[header.end() :]
    return Picture(_by_pillow(io.BytesIO(grey), reading).pixels.reshape(height, width, 3))


def _decoder(stream: IO[bytes], reading: str) -> Decoder:
    header = stream.read(_HEADER_BYTES)
    stream.seek(0)
    if reading == PILLOW:
        return _by_pillow
    if header.startswith(_TIFF):
        return _by_tifffile
    if header.startswith(b"\x89PNG") and header[24:26] in _DEEP_PNG_COLOURS:
        return _by_imagecodecs
    if reading == PAGES_AS_BANDS:
        return _by_pillow
    if header.startswith(_JPEG_2000):
        return _by_imagecodecs
    ppm = _PPM_HEADER.match(header)
    return _as_wide_grey if ppm and int(ppm[4]) > 255 else _by_pillow


def decode(file: File, reading: str = TRUE_AXES) -> Picture:
    with _opened(file) as stream:
        return _decoder(stream, reading)(stream, reading)


def plain_shape(file: File) -> tuple[int, int, int] | None:
    """(H, W, 1 or 3) of an opaque 8-bit image, from its header. None for any other image."""
    with _opened(file) as stream:
        if _decoder(stream, TRUE_AXES) is not _by_pillow:
            return None
        with Image.open(stream) as image:
            if image.has_transparency_data or _is_deep(image):
                return None
            height, width = image.size if _orientation(image) in (5, 6, 7, 8) else image.size[::-1]
            return height, width, 1 if _is_grey(image) else 3
