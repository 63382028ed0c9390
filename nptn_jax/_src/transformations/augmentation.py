"""Several transformations at once, each image by its own amounts, given or drawn.

What is drawn for an image depends on the key and the image's number. It does not depend on the
batch, the device or the other transformations.
"""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.errors import InputError
from nptn_jax._src.names import TRANSFORMATIONS
from nptn_jax._src.setting_rules import AUTO, checked_ranges
from nptn_jax._src.transformations import catalog, geometric
from nptn_jax._src.transformations.base import Transformation

# Interpolation blurs, and test images are sharp. So this share of images gets only exact moves.
UNBLURRED_SHARE = 0.5


def in_order(transformations: Sequence[Transformation]) -> list[Transformation]:
    """The built-in ones as they are listed, and then a user's by name."""
    places = {name: place for place, name in enumerate(TRANSFORMATIONS)}
    return sorted(transformations, key=lambda t: (places.get(t.name, len(places)), t.name))


def _named(keys: jax.Array, name: str) -> jax.Array:
    return jax.vmap(lambda key: jax.random.fold_in(key, zlib.crc32(name.encode()) // 2))(keys)


def _uniform(keys: jax.Array, count: int) -> jax.Array:
    return jax.vmap(lambda key: jax.random.uniform(key, (count,), jnp.float32))(keys)


def keys_of(key: jax.Array, ids: jax.Array) -> jax.Array:
    return jax.vmap(lambda number: jax.random.fold_in(key, number))(ids)


def transform_each(
    images: jax.Array,
    amounts: Mapping[Transformation, jax.Array],
    keys: jax.Array,
    fill: str,
    drawn: bool = False,
) -> jax.Array:
    """As `transform`, with a key for each image. If the amounts are `drawn`, pixels are clipped."""
    ordered = in_order(list(amounts))
    if moves := {t.name: amounts[t] for t in ordered if isinstance(t, geometric.Geometric)}:
        exact = moves.keys() <= set(geometric.EXACT if drawn else geometric.POSITIONS)
        images = geometric.move(images, moves, _named(keys, "points"), fill, exact)
    for each in (t for t in ordered if not isinstance(t, geometric.Geometric)):
        changed = jax.vmap(each)(images[:, None], amounts[each], _named(keys, f"{each.name} key"))
        images = changed[:, 0].astype(jnp.float32)
        images = images.clip(0, 255) if drawn and each._is_built_in else images
    return images


def transform(
    images: jax.Array, amounts: Mapping[Any, Any], *, fill: str = "black", key: Any = None
) -> jax.Array:
    """Transforms images (B, H, W, C). The geometric transformations make a single resampling.

    Args:
        images: Pixels, or for geometric transformations any feature maps.
        amounts: By a built-in's name or a `Transformation`: one amount, or one for each image (B,).
            The result is differentiable in them.
        fill: Of what is uncovered: "black", "reflect" or "edge".
        key: For the random transformations, such as "noise".

    Example:
        >>> image = jnp.arange(4.0).reshape(1, 2, 2, 1)
        >>> transform(image, {"flip": 1, "brightness": 100}).ravel().tolist()
        [2.0, 0.0, 6.0, 4.0]
    """
    images = jnp.asarray(images, jnp.float32)
    if images.ndim != 4:
        raise InputError(f"images must be a batch (B, H, W, C), got {images.shape}")
    count, found = images.shape[0], {}
    for given, amount in amounts.items():
        if jnp.shape(amount) not in ((), (count,)):
            raise InputError(f"{given} needs one amount or {count}, got {jnp.shape(amount)}")
        found[catalog.find(given, images.shape[1:])] = jnp.full(count, amount, jnp.float32)
    keys = keys_of(jax.random.key(0) if key is None else key, jnp.arange(count))
    return transform_each(images, found, keys, fill)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Random transformations. Their ranges are given with each call, so they may change."""

    transformations: tuple[Transformation, ...] = ()
    fill: str = "black"

    def draw(self, keys: jax.Array, ranges: jax.Array) -> dict[Transformation, jax.Array]:
        """Each image's amounts, within the `ranges` (transformations,)."""
        sharp, amounts = _uniform(_named(keys, "sharp"), 1)[:, 0] < UNBLURRED_SHARE, {}
        for each, limit in zip(self.transformations, ranges, strict=True):
            amounts[each] = each._amount(_uniform(_named(keys, each.name), 2), limit)
            if isinstance(each, geometric.Geometric) and each.name not in geometric.EXACT:
                amounts[each] = jnp.where(
                    sharp, _nearest_exact(each.name, amounts[each]), amounts[each]
                )
        return amounts

    def __call__(self, pixels: jax.Array, keys: jax.Array, ranges: jax.Array) -> jax.Array:
        if not self.transformations:
            return pixels
        return transform_each(pixels, self.draw(keys, ranges), keys, self.fill, drawn=True)


class UserTransformationName(str):
    """The name of a user's transformation, as a run stores it, with the transformation at hand."""

    transformation: Transformation


def as_dict(ranges: Any) -> dict[Any, Any]:
    """Any form of `augment`, checked. The key "auto" stands for all transformations that fit."""
    return {AUTO: AUTO} if ranges == AUTO else checked_ranges(ranges or {})


def by_name(ranges: Any, image_shape: Sequence[int]) -> dict[str, Any]:
    """A user's `augment`, checked, with names for keys and in the order of application."""
    ranges = as_dict(ranges)
    if ranges.pop(AUTO, None):
        ranges = {k: AUTO for k in TRANSFORMATIONS if not catalog.misfit(k, image_shape)} | ranges
    limits: dict[Transformation, Any] = {}
    for given, limit in ranges.items():
        each = catalog.find(getattr(given, "transformation", given), image_shape)
        taken = [other.name for other in limits] + list(TRANSFORMATIONS) * (not each._is_built_in)
        if each.name in taken:
            raise InputError(f"the name {each.name!r} is taken; give the Transformation another")
        if (
            each._is_built_in
            and each.unit == "pixels"
            and limit != AUTO
            and limit >= min(image_shape[:2])
        ):
            raise InputError(f"{each.name}={limit:g} is too much for images {tuple(image_shape)}")
        limits[each] = limit
    return {_key(each): limits[each] for each in in_order(list(limits))}


def _key(transformation: Transformation) -> str:
    if transformation._is_built_in:
        return transformation.name
    name = UserTransformationName(transformation.name)
    name.transformation = transformation
    return name


def of(
    ranges: Mapping[str, float], image_shape: Sequence[int], fill: str
) -> tuple[Augmentation, Any]:
    """From what `by_name` returned: the augmentation, and its ranges as an array."""
    given = [getattr(name, "transformation", name) for name in ranges]
    if lost := [name for name in given if isinstance(name, str) and name not in TRANSFORMATIONS]:
        raise InputError(f"opening a run never imports code; pass {lost[0]} again in augment")
    transformations = tuple(catalog.find(each, image_shape, fill) for each in given)
    return Augmentation(transformations, fill), np.array(
        [0 if r == AUTO else r for r in ranges.values()], np.float32
    )


def describe(ranges: Mapping[str, float]) -> str:
    """Such as "rotation up to 30°, flip"."""
    words = []
    for name, limit in ((name, limit) for name, limit in ranges.items() if limit):
        if limit == AUTO:
            words.append(f"{name} to be found")
            continue
        unit = TRANSFORMATIONS.get(name, ("own", 0))[0]
        sign = {"degrees": "°", "percent": "%", "pixels": " px", "own": ""}.get(unit)
        share = "" if limit == 1 else f" of {limit:.0%} of images"
        words.append(f"{name}{share}" if sign is None else f"{name} up to {limit:.3g}{sign}")
    return ", ".join(words)


def _nearest_exact(name: str, amounts: jax.Array) -> jax.Array:
    """The nearest amount towards zero that needs no interpolation."""
    return 90 * jnp.trunc(amounts / 90) if name == "rotation" else jnp.zeros_like(amounts)


def as_in_the_paper(
    pixels: jax.Array, keys: jax.Array, rotation: float, shift: int, flip: bool = False
) -> jax.Array:
    """The settings `rotation`, `translation`, `train_shift` and `flip`: a turn, then a crop."""
    draws = _uniform(keys, 4)
    if rotation:
        pixels = geometric.move(
            pixels, {"rotation": (2 * draws[:, 0] - 1) * rotation}, None, "black"
        )
    if shift:
        padded = jnp.pad(pixels, [(0, 0), (shift, shift), (shift, shift), (0, 0)])
        corners = 2 * shift - (draws[:, 1:3] * (2 * shift + 1)).astype(int)
        pixels = jax.vmap(lambda x, at: jax.lax.dynamic_slice(x, (*at, 0), pixels.shape[1:]))(
            padded, corners
        )
        # Fused with what follows, the crop takes ten times as long on a CPU.
        pixels = jax.lax.optimization_barrier(pixels)
    return (
        jnp.where(draws[:, 3, None, None, None] < 0.5, pixels[:, :, ::-1], pixels)
        if flip
        else pixels
    )
