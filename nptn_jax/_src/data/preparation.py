"""How an image becomes a network's input. Training, scoring and predicting all go through here."""

import dataclasses
from typing import Any

import numpy as np
from PIL import Image

from nptn_jax._src.data.picture import PILLOW, TRUE_AXES, Picture, opacity, white_of
from nptn_jax._src.errors import InputError

WHITES = (1, 255, 65535)  # the usual scales of pictures
OVERSHOOT = 0.01  # beyond black and white, as resizing leaves it
_DARKEST_WHITE = 8192  # A 16-bit image that stays below this likely holds 8 to 12 bits.
_REACH = 3  # Values may lie this many ranges beyond the training images' before they count as far.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
FILTERS = {method.name.lower(): method for method in Image.Resampling}

Range = tuple[tuple[float, float], ...]


@dataclasses.dataclass(frozen=True)
class Preparation:
    """A run stores this, and applies it to every image that it meets.

    Attributes:
        shape: (H, W, C). Images of another size are resized to it.
        background: The grey, from 0 to 255, that shows through transparent pixels.
        value_range: None for 8-bit images. For deeper ones, each channel's lowest and highest
            value, which become 0 and 255. It is empty until the training images are known.
        reading: How files are decoded; see picture.py.
        filter: Pillow's, for resizing.
        crop: None to stretch the whole image. Else the centre is cut out, in the proportions of
            `shape`, and this is its size as a share of the largest that would fit.
        compression: For deep images with outliers, each channel's centre, width and reach. A value
            is first clipped to centre ± reach, and becomes asinh((value - centre) / width).
        faintest: For deep images, the largest magnitude in the faintest training image.
    """

    shape: tuple[int, ...]
    background: int = 255
    value_range: Range | None = None
    reading: str = TRUE_AXES
    filter: str = "lanczos"
    crop: float | None = None
    compression: tuple[tuple[float, float, float], ...] | None = None
    faintest: float | None = None

    @property
    def is_deep(self) -> bool:
        return self.value_range is not None

    @property
    def dtype(self) -> np.dtype:
        """Of prepared images. Deep ones keep their own units."""
        return np.dtype(np.float32 if self.is_deep else np.uint8)

    @property
    def white(self) -> int | None:
        """The value of white, if the images are on a usual scale of pictures."""
        if not self.is_deep:
            return 255
        if self.compression:
            return None
        return next((w for w in WHITES if set(self.value_range or ()) == {(0, w)}), None)

    def pixels(self, images: Any) -> Any:
        """Prepared images (B, H, W, C), NumPy's or JAX's, as float32 from 0 to 255."""
        values = images.astype(np.float32)
        if not self.value_range or (images.dtype == np.uint8 and self.white):
            return values
        low, high = np.array(self.value_range, np.float32).T.reshape(2, 1, 1, 1, -1)
        if self.compression:
            values, low, high = map(self._compressed, (values, low, high))
        return ((values - low) * (255 / (high - low))).clip(0, 255)

    def _compressed(self, values: Any) -> Any:
        centre, width, reach = np.array(self.compression, np.float32).T.reshape(3, 1, 1, 1, -1)
        near = values.clip(centre - reach, centre + reach)
        return near.__array_namespace__().asinh((near - centre) / width)

    def without_scale(self) -> "Preparation":
        """As it was before the training images were measured. It prepares the same images."""
        value_range = () if self.is_deep else None
        return dataclasses.replace(self, value_range=value_range, compression=None, faintest=None)

    def packed(self, images: np.ndarray) -> np.ndarray:
        """Prepared images as a device keeps them: uint8, or the range in 16 bits."""
        return np.rint(257 * self.pixels(images)).astype(np.uint16) if self.is_deep else images

    def check_scale(self, images: np.ndarray) -> None:
        """Refuses images (..., C) on another scale than the training images, and never those."""
        if self.value_range == () or not images.size or (images.dtype == np.uint8 and self.white):
            return
        least, most = float(images.min()), float(images.max())
        if not np.isfinite([least, most]).all():
            raise InputError(f"images must hold finite numbers, and these have {least} to {most}")
        low, high = np.array(self.value_range or [(0, 255)], float).T
        values = images.reshape(-1, images.shape[-1])[:: max(1, images.size // 2**20)]
        if values.shape[-1] != len(low):
            low, high = low.min(keepdims=True), high.max(keepdims=True)
        beyond = (values < low - _REACH * (high - low)) | (values > high + _REACH * (high - low))
        # The extremes may mark no data.
        is_far = beyond.all() or np.mean(beyond & (values != least) & (values != most)) > 0.05
        # Where no training image was faint, small fractions were divided by 255, or standardised.
        none_faint = not self.is_deep or (self.faintest or 0) > 16
        is_shrunk = none_faint and high.max() > 64 and max(most, -least) < 4 and (values % 1).any()
        none_in_8_bits = self.faintest is None or self.faintest > 255
        is_cut = none_in_8_bits and high.max() > 1024 and images.dtype == np.uint8
        if is_far or is_shrunk or is_cut:
            raise InputError(
                f"the run takes values from {low.min():g} to {high.max():g}, and these images "
                f"are on another scale: {images.dtype} from {least:g} to {most:g}"
            )

    def prepare(self, picture: Picture) -> np.ndarray:
        """The image in this shape and type."""
        pixels, (*size, channels) = picture.pixels, self.shape
        if pixels.dtype == np.uint8 and pixels.shape == self.shape and not self.is_deep:
            return pixels
        if not self.is_deep and pixels.dtype != np.uint8:
            pixels = self.as_8_bits(pixels, 1 if pixels.dtype.kind == "f" else 65535)
        if not np.isfinite(pixels).all():
            raise InputError("its values must be finite")
        if pixels.shape[-1] != channels and picture.has_alpha:
            pixels = _over(pixels, self.background) if channels in (1, 3) else pixels
        if pixels.shape[-1] != channels and not {pixels.shape[-1], channels} <= {1, 3}:
            raise InputError(f"it has {picture.pixels.shape[-1]} channels, and the run {channels}")
        if self.is_deep:
            scale = self.white / 255 if self.white and pixels.dtype == np.uint8 else 1
            pixels = pixels.astype(np.float32) * np.float32(scale)
        return _recoloured(self._resized(pixels, size), channels)

    def steps(self) -> list[str]:
        """What `prepare` does, in words."""
        height, width, channels = self.shape
        centre = f"{self.crop} of the largest central box of those proportions (Pillow's box)"
        units = "Keep the values, as float32" if self.is_deep else "Scale deeper values to uint8"
        deep = ", each channel apart, and clip to that channel's range" * self.is_deep
        gaps = "In a TIFF, give NaNs and pixels tagged as no data the median of their channel."
        colours = {1: "Make colours grey: 0.299 R + 0.587 G + 0.114 B.", 3: "Repeat grey as RGB."}
        return [
            "Turn the image upright, by its EXIF orientation.",
            f"{units}.",
            *([gaps] if self.is_deep and self.reading == TRUE_AXES else []),
            *[f"Lay transparent pixels over the grey {self.background}."] * (channels in (1, 3)),
            f"Unless it is {width} wide and {height} high, resize "
            f"{centre if self.crop else 'all of it'} to that, "
            f"by Pillow's {self.filter} filter{deep}.",
            *([colours[channels]] if channels in colours else []),
            f"Stack the images as {self.dtype.name} (B, {height}, {width}, {channels}).",
        ]

    def kept_size(self, height: Any, width: Any) -> tuple[Any, Any]:
        """Of the part of an image that is resized. It takes numbers or arrays of them."""
        if not self.crop:
            return height, width
        scale = self.crop * np.minimum(height / self.shape[0], width / self.shape[1])
        return np.minimum(height, scale * self.shape[0]), np.minimum(width, scale * self.shape[1])

    def _resized(self, pixels: np.ndarray, size: list[int]) -> np.ndarray:
        (height, width), box = pixels.shape[:2], None
        if [height, width] == size:
            return pixels
        if self.crop:
            rows, columns = self.kept_size(height, width)
            left, top = (width - columns) / 2, (height - rows) / 2
            box = left, top, left + columns, top + rows
        whole, method = pixels.dtype == np.uint8 and pixels.shape[-1] == 3, FILTERS[self.filter]
        planes = [
            np.asarray(Image.fromarray(plane).resize((size[1], size[0]), method, box))
            for plane in ([pixels] if whole else np.moveaxis(pixels, -1, 0))
        ]
        if pixels.dtype == np.uint8:
            return np.dstack(planes)
        return np.dstack(planes).clip(pixels.min(axis=(0, 1)), pixels.max(axis=(0, 1)))

    def as_8_bits(self, pixels: np.ndarray, white: int) -> np.ndarray:
        low, high = float(pixels.min()), float(pixels.max())
        dark = white == 65535 and 0 < high < _DARKEST_WHITE and self.reading != PILLOW
        if dark or not -OVERSHOOT * white <= low <= high <= (1 + OVERSHOOT) * white:
            raise InputError(
                f"its {pixels.dtype} values run from {low:g} to {high:g}, which does not match "
                "8-bit images. Store all images alike"
            )
        return np.rint(pixels * np.float32(255 / white)).clip(0, 255).astype(np.uint8)


def _over(pixels: np.ndarray, background: int) -> np.ndarray:
    if pixels.dtype != np.uint8:
        grey, share = background / 255 * white_of(pixels.dtype), opacity(pixels)
        return pixels[..., :-1] * share + grey * (1 - share)
    image = Image.fromarray(pixels).convert("RGBA")
    merged = Image.alpha_composite(Image.new("RGBA", image.size, (background,) * 3), image)
    return np.asarray(merged)[..., : pixels.shape[-1] - 1]


def _recoloured(pixels: np.ndarray, channels: int) -> np.ndarray:
    if pixels.shape[-1] == channels:
        return pixels
    if channels == 3:
        return pixels.repeat(3, axis=-1)
    if pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return (pixels @ _LUMA)[..., None]
