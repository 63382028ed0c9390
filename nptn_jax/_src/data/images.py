"""Decodes image files to the uint8 arrays that a network is trained on and predicts from."""

import collections
import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from nptn_jax._src.errors import InputError

SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
}
DEFAULT_MAX_SIDE = 64
_CLUTTER = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir")
DARKEST_WHITE = 32  # of 255. Below this, an image is likely 8 to 12 bits stored in 16.

# By EXIF orientation. Pillow's own exif_transpose rewrites the EXIF, and fails on any odd field.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Colour profiles and editing histories outgrow Pillow's limit of 1 MiB.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 * 2**20)


class Doubts(collections.UserDict[str, list[object]]):
    """The files that may not have been read as their owner meant, by the reason."""

    def note(self, reason: str, file: object) -> None:
        self.setdefault(reason, []).append(file)

    def warn(self) -> None:
        for reason, found in self.items():
            others = f" and {len(found) - 1:,} more" * (len(found) > 1)
            warnings.warn(f"{found[0]}{others}: {reason}", stacklevel=3)


def visible_entries(folder: Path) -> list[Path]:
    """A folder's content, sorted, without hidden files and operating systems' clutter."""
    names = sorted(os.listdir(folder))
    return [folder / n for n in names if not n.startswith(".") and n.lower() not in _CLUTTER]


def visible_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """All files below a folder. Links are followed, unless they lead back up."""
    if (real := folder.resolve()) not in above:
        for entry in visible_entries(folder):
            yield from visible_files(entry, (*above, real)) if entry.is_dir() else [entry]


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def warn_of_skipped(paths: Sequence[Path]) -> None:
    if paths:
        message = f"skipped {len(paths)} files of other types or in other places, as {paths[0]}"
        warnings.warn(message, stacklevel=3)


@contextlib.contextmanager
def _opened(file: str | Path | IO[bytes], name: object) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            yield image
    except Exception as error:  # Pillow's decoders raise many types for damaged files.
        raise InputError(f"{name or file} is not a readable image: {error}") from error


def _eight_bit(image: Image.Image) -> Image.Image:
    """To the mode L or RGB, with transparency laid over white."""
    if image.mode == "F" or image.mode.startswith("I"):
        values, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(
                f"its values run from {values.min()} to {values.max()}, not 0 to {white}"
            )
        return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "L" else image.convert("RGB")


def conform(image: Image.Image, shape: Sequence[int]) -> np.ndarray:
    """The whole image, stretched to `shape` = (H, W, 1 or 3)."""
    height, width, channels = shape
    image = _eight_bit(image).resize((width, height), Image.Resampling.LANCZOS)
    return np.asarray(image.convert("L" if channels == 1 else "RGB")).reshape(shape)


def conform_array(pixels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """`conform` for (H, W, C) pixels."""
    if pixels.dtype == np.uint8 and pixels.shape == tuple(shape):
        return pixels
    if pixels.shape[-1] == shape[-1] and shape[-1] not in (1, 3):  # Bands, which are not colours.
        bands = np.moveaxis(pixels, -1, 0)
        return np.concatenate(
            [conform(Image.fromarray(b), (*shape[:2], 1)) for b in bands], axis=-1
        )
    if pixels.shape[-1] not in (1, 3, 4) or shape[-1] not in (1, 3):
        raise InputError(f"cannot convert an image of shape {pixels.shape} to {tuple(shape)}")
    return conform(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels), shape)


def read(
    file: str | Path | IO[bytes],
    shape: Sequence[int],
    name: object = None,
    doubts: Doubts | None = None,
) -> np.ndarray:
    """A file's image, upright and conformed to `shape`."""
    doubts = Doubts() if doubts is None else doubts
    with _opened(file, name) as image:
        if getattr(image, "is_animated", False) and image.format != "MPO":  # a JPEG with previews
            doubts.note("only the first of several pages or frames is read", name or file)
        image.load()  # It turns a TIFF upright, and removes its orientation.
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        if image.mode.startswith("I") and 0 < np.max(np.asarray(image)) < 256 * DARKEST_WHITE:
            reason = "a 16-bit image is nearly black; rescale it if it holds 8 or 12 bits"
            doubts.note(reason, name or file)
        return conform(image if turn is None else image.transpose(turn), shape)


def upright_shape(path: str | Path) -> tuple[int, int, int]:
    """(H, W, 1 or 3) of a file's image."""
    with _opened(path, None) as image:
        width, height = image.size
        # Pillow already reports a TIFF's size as it is when upright.
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        if turned and image.format != "TIFF":
            width, height = height, width
        return height, width, 1 if Image.getmodebase(image.mode) == "L" and image.mode != "P" else 3


def common_shape(shapes: Iterable[Sequence[int]], image_size: int | None) -> tuple[int, int, int]:
    """The median size, shrunk to at most 64 a side; grey only if all images are."""
    table = np.array(list(shapes))
    channels = 1 if table[:, 2].max() == 1 else 3
    if image_size:
        return image_size, image_size, channels
    median = np.median(table[:, :2], axis=0)
    height, width = np.maximum(1, np.rint(median * min(1, DEFAULT_MAX_SIDE / median.max())))
    return int(height), int(width), channels
