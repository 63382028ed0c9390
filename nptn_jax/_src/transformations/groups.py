"""Finite sets of transformations: a TN's filters, and the groups that a run is averaged over.

An element maps an array (height, width, ...) to another, such as a template to a filter.
"""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.transformations import steering
from nptn_jax._src.transformations.base import Transformation
from nptn_jax._src.transformations.geometric import POSITIONS
from nptn_jax._src.transformations.photometric import Photometric

Element = Callable[[jax.Array], jax.Array]
MAX_ANGLES = 1024  # as many as a node may have filters
_ALIASES = {"p4": "c4", "p4m": "d4", "flip": "d1"}


# Dataclasses rather than closures, so that equal layers compare equal and share compilations.
@dataclasses.dataclass(frozen=True)
class _Turn:
    turns: int
    flip: bool = False

    def __call__(self, template: jax.Array) -> jax.Array:
        return jnp.rot90(template[:, ::-1] if self.flip else template, self.turns)


@dataclasses.dataclass(frozen=True)
class _Shift:
    offset: tuple[int, ...]
    size: int

    def __call__(self, template: jax.Array) -> jax.Array:
        return jnp.pad(template, [*((i, self.size - 1 - i) for i in self.offset), (0, 0), (0, 0)])


@dataclasses.dataclass(frozen=True)
class Rotation:
    """Of a template's steerable part."""

    degrees: float

    def __call__(self, template: jax.Array) -> jax.Array:
        template = jnp.asarray(template, jnp.result_type(template, float))
        matrix = jnp.asarray(steering.turning_matrix(len(template), self.degrees), template.dtype)
        pixels = jax.lax.collapse(template, 0, 2)
        return jnp.tensordot(matrix, pixels, 1, precision="highest").reshape(template.shape)


class _FlipAndRotation(Rotation):
    def __call__(self, template: jax.Array) -> jax.Array:
        return super().__call__(template[:, ::-1])


@dataclasses.dataclass(frozen=True)
class _At:
    transformation: Transformation
    amount: float

    def __call__(self, template: jax.Array) -> jax.Array:
        if template.ndim != 4:
            raise InputError(f"{self.transformation.name} needs a 2-D window")
        image = jax.lax.collapse(template, 2)[None]
        return self.transformation(image, jnp.float32(self.amount)).reshape(template.shape)


@dataclasses.dataclass(frozen=True)
class Group:
    """cN, with N equally spaced turns, or dN, which has those with and without a flip.

    Element number `flipped * N + k` mirrors left and right if flipped, and then turns by k steps
    anticlockwise.
    """

    angles: int
    flips: bool = False

    @classmethod
    def named(cls, name: object) -> "Group":
        text = str(name).lower()
        match = re.fullmatch(r"([cd])([1-9][0-9]{0,3})", _ALIASES.get(text, text))
        if not match or int(match[2]) > MAX_ANGLES:
            raise InputError(
                f"group must be p4, p4m, cN for N angles, or dN for those with flips, with N up to "
                f"{MAX_ANGLES:,}, such as c8; got {name!r}"
            )
        return cls(int(match[2]), match[1] == "d")

    def __str__(self) -> str:
        return f"{'cd'[self.flips]}{self.angles}"

    @property
    def in_words(self) -> str:
        """Such as "quarter turns and flips"."""
        turns = {2: "half turns", 4: "quarter turns"}.get(self.angles, f"{self.angles} angles")
        return " and ".join([turns] * (self.angles > 1) + ["flips"] * self.flips) or "no turns"

    def __len__(self) -> int:
        return self.angles * (1 + self.flips)

    def contains(self, other: "Group") -> bool:
        return self.angles % other.angles == 0 and self.flips >= other.flips

    @property
    def moves_whole_pixels(self) -> bool:
        return 4 % self.angles == 0

    @property
    def poses(self) -> list[tuple[bool, float]]:
        """For each element: whether it flips, and its degrees."""
        steps = itertools.product((False, True)[: 1 + self.flips], range(self.angles))
        return [(flip, 360 * step / self.angles) for flip, step in steps]

    @property
    def elements(self) -> tuple[Element, ...]:
        if self.moves_whole_pixels:
            return tuple(_Turn(int(degrees) // 90, flip) for flip, degrees in self.poses)
        return tuple((_FlipAndRotation if flip else Rotation)(d) for flip, d in self.poses)

    @property
    def quotients(self) -> np.ndarray:
        """(g, h): the number of the element k for which g k = h."""
        flipped, step = np.divmod(np.arange(len(self)), self.angles)
        steps = (step - step[:, None]) * (1 - 2 * flipped[:, None]) % self.angles
        return (flipped ^ flipped[:, None]) * self.angles + steps

    @property
    def least_window(self) -> int:
        """For steering: its border has a pixel for each angle."""
        return max(3, 1 + math.ceil(self.angles / 4))

    def check_window(self, window: Sequence[int]) -> None:
        if len(window) != 2 or (window[0] != window[1] and self.angles > 2):
            raise InputError(f"the group {self} needs a square 2-D window, got {tuple(window)}")
        if self.moves_whole_pixels:
            return
        if not (least := self.least_window) <= window[0] <= steering.MAX_WINDOW:
            raise InputError(
                f"to tell {self.angles} angles apart, a window must have from {least} to "
                f"{steering.MAX_WINDOW} pixels a side, got {window[0]}"
            )

    def matrices(self, window: Sequence[int]) -> np.ndarray:
        """(elements, taps, taps): what each element does to the pixels of a filter."""
        taps = math.prod(window)
        pixels, found = np.eye(taps).reshape(*window, taps), []
        for flip, degrees in self.poses:
            mirrored = pixels[:, ::-1] if flip else pixels
            if self.moves_whole_pixels or taps == 1:
                found.append(np.rot90(mirrored, int(degrees) // 90).reshape(taps, taps))
            else:
                turn = steering.turning_matrix(window[0], degrees)
                found.append(turn @ mirrored.reshape(taps, taps))
        return np.stack(found)


def elements_of(given: Transformation | Sequence[Element]) -> tuple[Element, ...]:
    """A Transformation has one for each of its amounts."""
    if isinstance(given, Photometric):
        raise InputError(f"a TN needs a geometric transformation, and {given.name} is not one")
    if isinstance(given, Transformation):
        return tuple(_At(given, amount) for amount in given.amounts)
    return tuple(given)


def group_of(elements: Sequence[Element]) -> Group | None:
    """The group whose elements these are, if it is one of ours."""
    candidates = Group(len(elements) or 1), Group(len(elements) // 2 or 1, flips=True)
    return next((group for group in candidates if group.elements == tuple(elements)), None)


def are_turns(elements: Sequence[Element]) -> bool:
    """Whether they are our turns and flips, with which a layer's maps follow its image."""
    return all(
        isinstance(each, _Turn | Rotation)
        or (isinstance(each, _At) and each.transformation.name in ("rotation", *POSITIONS))
        for each in elements
    )


def quarter_turns() -> tuple[Element, ...]:
    """The four turns of a square window: an exact group."""
    return Group(4).elements


def flips_and_turns() -> tuple[Element, ...]:
    """The eight symmetries of a square window: an exact group."""
    return Group(4, flips=True).elements


def shifts(size: int = 2) -> tuple[Element, ...]:
    """The size * size placements of the template in a window larger by size - 1.

    For one input channel this is a convolution followed by max pooling.
    """
    offsets = itertools.product(range(check_count("size", size)), repeat=2)
    return tuple(_Shift(offset, size) for offset in offsets)


def rotations(count: int = 8) -> tuple[Element, ...]:
    """The group of `count` equally spaced turns, which steer a template's harmonics."""
    return Group(check_count("count", count, 1, MAX_ANGLES)).elements
