"""Finite sets of transformations: a TN's filters, and the groups that a run is averaged over.

An element maps an array (height, width, ...) to another, such as a template to a filter.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.transformations import catalog
from nptn_jax._src.transformations.base import Transformation
from nptn_jax._src.transformations.photometric import Photometric

Element = Callable[[jax.Array], jax.Array]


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
class _Rotation:
    degrees: float

    def __call__(self, template: jax.Array) -> jax.Array:
        return _At(catalog.builtin("rotation"), self.degrees)(template)


@dataclasses.dataclass(frozen=True)
class _At:
    transformation: Transformation
    amount: float

    def __call__(self, template: jax.Array) -> jax.Array:
        if template.ndim != 4:
            raise InputError(f"{self.transformation.name} needs a 2-D window")
        image = jax.lax.collapse(template, 2)[None]
        return self.transformation(image, jnp.float32(self.amount)).reshape(template.shape)


def elements_of(given: Transformation | Sequence[Element]) -> tuple[Element, ...]:
    """A Transformation has one for each of its amounts."""
    if isinstance(given, Photometric):
        raise InputError(f"a TN needs a geometric transformation, and {given.name} is not one")
    if isinstance(given, Transformation):
        return tuple(_At(given, amount) for amount in given.amounts)
    return tuple(given)


def are_turns(elements: Sequence[Element]) -> bool:
    """Whether they are our turns and flips, with which a layer's maps follow its image."""
    return all(
        isinstance(each, _Turn | _Rotation)
        or (isinstance(each, _At) and each.transformation.name in ("rotation", "turns", "flip"))
        for each in elements
    )


def quarter_turns() -> tuple[Element, ...]:
    """The four turns of a square window: an exact group."""
    return tuple(_Turn(turns) for turns in range(4))


def flips_and_turns() -> tuple[Element, ...]:
    """The eight symmetries of a square window: an exact group."""
    return tuple(_Turn(turns, flip) for flip in (False, True) for turns in range(4))


def shifts(size: int = 2) -> tuple[Element, ...]:
    """The size * size placements of the template in a window larger by size - 1.

    For one input channel this is a convolution followed by max pooling.
    """
    offsets = itertools.product(range(check_count("size", size)), repeat=2)
    return tuple(_Shift(offset, size) for offset in offsets)


def rotations(count: int = 8) -> tuple[Element, ...]:
    """`count` equally spaced rotations. Interpolation makes them only nearly a group."""
    return tuple(_Rotation(360 * i / count) for i in range(check_count("count", count)))


# The groups that move whole pixels. cN has N turns, and dN has those with and without a flip.
EXACT_GROUPS = {
    **{f"c{count}": quarter_turns()[:: 4 // count] for count in (2, 4)},
    **{f"d{count}": flips_and_turns()[:: 4 // count] for count in (1, 2, 4)},
}
EXACT_GROUPS |= {"flip": EXACT_GROUPS["d1"], "p4": quarter_turns(), "p4m": flips_and_turns()}
