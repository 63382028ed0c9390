"""Sets of transformations for the parametric TN layer.

A transformation maps templates (height, width, M, N) to filters (height', width', M, N).
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from nptn_jax._src.errors import check_count
from nptn_jax._src.warp import warp

Transformation = Callable[[jax.Array], jax.Array]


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
        image = template.reshape(*template.shape[:2], math.prod(template.shape[2:]))
        return warp(image, self.degrees).reshape(template.shape)


def are_turns(transformations: Sequence[Transformation]) -> bool:
    """Whether they are our turns and flips, with which a layer's maps follow its image."""
    return all(isinstance(each, _Turn | _Rotation) for each in transformations)


def quarter_turns() -> tuple[Transformation, ...]:
    """The four turns of a square window: an exact group."""
    return tuple(_Turn(turns) for turns in range(4))


def flips_and_turns() -> tuple[Transformation, ...]:
    """The eight symmetries of a square window: an exact group."""
    return tuple(_Turn(turns, flip) for flip in (False, True) for turns in range(4))


def shifts(size: int = 2) -> tuple[Transformation, ...]:
    """The size * size placements of the template in a window larger by size - 1.

    For one input channel this is a convolution followed by max pooling.
    """
    offsets = itertools.product(range(check_count("size", size)), repeat=2)
    return tuple(_Shift(offset, size) for offset in offsets)


def rotations(count: int = 8) -> tuple[Transformation, ...]:
    """`count` equally spaced rotations. Interpolation makes them only nearly a group."""
    return tuple(_Rotation(360 * i / count) for i in range(check_count("count", count)))
