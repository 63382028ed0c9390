"""Applies several transformations at once, to each image by its own given or drawn amounts.

What is drawn for an image depends on the key and the image's number. It does not depend on the
batch, the device or the other transformations.
"""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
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
_TEST_SEED = 2019


def in_order(transformations: Sequence[Transformation]) -> list[Transformation]:
    """Sorts transformations as they are applied: the built-in ones, and then a user's by name."""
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
    """Applies transformations in the order given, each image by its own amounts and key.

    If the amounts were `drawn` at random, shifts are by whole pixels and the result is clipped.
    """
    ordered = list(amounts)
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
    return transform_each(images, {each: found[each] for each in in_order(list(found))}, keys, fill)


def _usual_amounts(each: Transformation, limit: jax.Array, keys: jax.Array) -> jax.Array:
    """Draws as `augment` does, which leaves a share of the images unblurred."""
    amounts = each._amount(_uniform(_named(keys, each.name), 2), limit)
    if not isinstance(each, geometric.Geometric) or each.name in geometric.EXACT:
        return amounts
    stays_sharp = _uniform(_named(keys, "sharp"), 1)[:, 0] < UNBLURRED_SHARE
    return jnp.where(stays_sharp, _nearest_exact(each.name, amounts), amounts)


def _papers_amounts(each: Transformation, limit: jax.Array, keys: jax.Array) -> jax.Array:
    """Draws as the paper does, evenly for every image.

    The test images of all records are defined by these very numbers, so their use must not change.
    """
    angle, down, right, side = _uniform(keys, 4).T
    pairs = {"rotation": (angle, angle), "shift": (down, right), "flip": (1 - side, side)}
    return each._amount(jnp.stack(pairs[each.name], axis=1), limit)


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["ranges"],
    meta_fields=["transformations", "fill", "draw", "code"],
)
@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Applies random transformations, of which the geometric ones make a single resampling.

    It can be an argument of a compiled function. Changing its `ranges` needs no new compilation,
    but changing any other field does.

    Attributes:
        ranges: (transformations,), the limit of each one's amounts.
        transformations: In the order in which they are applied.
        fill: What takes the place of pixels from outside the image.
        draw: Returns each image's amount of a transformation, from its limit and the images' keys.
        code: The checksum of a user's transformations, which tells edited ones apart.
    """

    ranges: np.ndarray
    transformations: tuple[Transformation, ...]
    fill: str
    draw: Callable[[Transformation, jax.Array, jax.Array], jax.Array] = _usual_amounts
    code: str | None = None

    def with_ranges(self, ranges: np.ndarray) -> "Augmentation":
        return dataclasses.replace(self, ranges=np.array(ranges, np.float32))

    def __call__(self, pixels: jax.Array, keys: jax.Array) -> jax.Array:
        """Transforms pixels (B, H, W, C), each image by amounts drawn from its own key."""
        limits = zip(self.transformations, self.ranges, strict=True)
        amounts = {each: self.draw(each, limit, keys) for each, limit in limits}
        return transform_each(pixels, amounts, keys, self.fill, drawn=True)


def apply(augmentations: Sequence[Augmentation], pixels: jax.Array, keys: jax.Array) -> jax.Array:
    for each in (each for each in augmentations if each.transformations):
        # Fused with what follows, a resampling would be repeated for every use of a pixel.
        pixels = jax.lax.optimization_barrier(each(pixels, keys))
    return pixels


def for_testing(
    augmentations: Sequence[Augmentation], pixels: jax.Array, ids: jax.Array
) -> jax.Array:
    """Transforms the test images numbered `ids` (B,), in the same way for every run and seed."""
    return apply(augmentations, pixels, keys_of(jax.random.key(_TEST_SEED), ids))


def of_the_paper(ranges: Mapping[str, float], also: Collection[str] = ()) -> list[Augmentation]:
    """Returns the paper's rotation, and then its crop and flip, all on a black background.

    A transformation whose range is 0 is left out, unless it is named in `also`. It then changes
    nothing, and lets the run share a compiled program with runs that use it.
    """
    augmentations = []
    for stage in (["rotation"], ["shift", "flip"]):
        if names := [name for name in stage if ranges.get(name) or name in also]:
            limits = np.array([ranges.get(name, 0) for name in names], np.float32)
            moves = tuple(map(catalog.builtin, names))
            augmentations.append(Augmentation(limits, moves, "black", _papers_amounts))
    return augmentations


class UserTransformationName(str):
    """Names a user's transformation as a run stores it, and carries the transformation itself."""

    transformation: Transformation


def as_dict(ranges: Any) -> dict[Any, Any]:
    """Checks any form of `augment`. The key "auto" stands for all transformations that fit."""
    return {AUTO: AUTO} if ranges == AUTO else checked_ranges(ranges or {})


def by_name(ranges: Any, image_shape: Sequence[int]) -> dict[str, Any]:
    """Checks a user's `augment`, and returns its ranges by name, in the order of application."""
    ranges = as_dict(ranges)
    if ranges.pop(AUTO, None):
        # Half turns are searched for only by name, since the quarter turns hold them.
        usual = (name for name in TRANSFORMATIONS if name != "half_turns")
        ranges = {name: AUTO for name in usual if not catalog.misfit(name, image_shape)} | ranges
    limits: dict[Transformation, Any] = {}
    for given, limit in ranges.items():
        each = catalog.find(getattr(given, "transformation", given), image_shape)
        taken = [other.name for other in limits]
        if not each._is_built_in:
            taken += list(TRANSFORMATIONS)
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
    ranges: Mapping[str, float], image_shape: Sequence[int], fill: str, code: str | None = None
) -> Augmentation:
    """Builds the augmentation of what `by_name` returned. A range that is "auto" starts at 0."""
    given = [getattr(name, "transformation", name) for name in ranges]
    if lost := [name for name in given if isinstance(name, str) and name not in TRANSFORMATIONS]:
        raise InputError(f"opening a run never imports code; pass {lost[0]} again in augment")
    found = [catalog.find(each, image_shape, fill) for each in given]
    limit_of = dict(zip(found, ranges.values(), strict=True))
    ordered = tuple(in_order(found))
    limits = np.array([0 if limit_of[t] == AUTO else limit_of[t] for t in ordered], np.float32)
    # Without transformations the fill has no effect, and must not tell programs apart.
    return Augmentation(limits, ordered, fill if ordered else "black", code=code)


def describe(ranges: Mapping[str, float]) -> str:
    """Puts ranges into words, such as "rotation up to 30°, flip"."""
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
    """Returns the nearest amounts towards zero that need no interpolation."""
    return 90 * jnp.trunc(amounts / 90) if name == "rotation" else jnp.zeros_like(amounts)
