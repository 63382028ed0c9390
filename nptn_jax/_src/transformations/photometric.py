"""The transformations that change pixels (B, H, W, C) where they lie. None of them clips."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from nptn_jax._src.transformations.base import Transformation

NEED_COLOUR = ("saturation", "hue")


def blur(images: jax.Array, pixels: jax.Array) -> jax.Array:
    """By a Gaussian of that deviation. As a matrix, it can have any width at run time."""
    for size, product in zip(images.shape[1:3], ("ij,bjwc->biwc", "ij,bhjc->bhic"), strict=True):
        places = jnp.arange(size, dtype=jnp.float32)
        distances = (places[:, None] - places[None]) / jnp.maximum(jnp.abs(pixels), 1e-3)
        weights = jnp.where(abs(distances) < 6, jnp.exp(-(distances**2) / 2), 0)
        weights /= weights.sum(axis=1, keepdims=True)
        images = jnp.einsum(product, weights, images, precision="highest")
    return images


def brightness(images: jax.Array, percent: jax.Array) -> jax.Array:
    return images * (1 + percent / 100)


def contrast(images: jax.Array, percent: jax.Array) -> jax.Array:
    return images + percent / 100 * (images - images.mean(axis=(1, 2), keepdims=True))


def saturation(images: jax.Array, percent: jax.Array) -> jax.Array:
    luma = 0.299 * images[..., :1] + 0.587 * images[..., 1:2] + 0.114 * images[..., 2:]
    return images + percent / 100 * (images - luma)


def hue(images: jax.Array, degrees: jax.Array) -> jax.Array:
    """Turns colours about the grey axis, from red towards green."""
    angle, colour = jnp.deg2rad(degrees), images - images.mean(axis=-1, keepdims=True)
    across = (jnp.roll(images, 1, -1) - jnp.roll(images, -1, -1)) / math.sqrt(3)
    return images + (jnp.cos(angle) - 1) * colour + jnp.sin(angle) * across


def noise(images: jax.Array, percent: jax.Array, key: jax.Array | None = None) -> jax.Array:
    """Adds uniform noise, whose deviation is that share of white."""
    key = jax.random.key(0) if key is None else key
    draws = jax.random.uniform(key, images.shape, jnp.float32, -math.sqrt(3), math.sqrt(3))
    return images + 2.55 * percent * draws


FUNCTIONS = {f.__name__: f for f in (blur, brightness, contrast, saturation, hue, noise)}


@dataclasses.dataclass(frozen=True)
class Photometric(Transformation):
    _is_built_in = True

    @property
    def _differentiable(self) -> bool:  # type: ignore[override]
        return self.name != "blur"  # Its derivative at zero is zero.
