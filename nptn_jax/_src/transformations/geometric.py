"""The transformations that move pixels.

Each is a matrix (3, 3) of its amount, which takes a position (row, column, 1) of the result, from
the centre, to where its pixel comes from. So several make one product, and one resampling.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from nptn_jax._src.transformations.base import Transformation
from nptn_jax._src.transformations.resampling import sample

POSITIONS = {"flip": 2, "turns": 4, "half_turns": 2}  # of the finite ones
EXACT = (*POSITIONS, "shift")  # As they are drawn, they move whole pixels.
_ELASTIC_POINTS = 4  # a side, between which the displacement is smooth


def _affine(a: Any = 1, b: Any = 0, c: Any = 0, d: Any = 1, down: Any = 0, right: Any = 0) -> Any:
    return jnp.array([[a, b, -down], [c, d, -right], [0, 0, 1]], jnp.float32)


def _rotation(degrees: jax.Array) -> jax.Array:
    """Anticlockwise. Quarter turns are exact."""
    angle = jnp.deg2rad(degrees)
    cos, sin = (
        value + jax.lax.stop_gradient(jnp.where(degrees % 90 == 0, jnp.round(value) - value, 0))
        for value in (jnp.cos(angle), jnp.sin(angle))
    )
    return _affine(cos, sin, -sin, cos)


def _shift(pixels: jax.Array) -> jax.Array:
    """To the right; or by a pair, down and to the right."""
    return _affine(down=pixels[0], right=pixels[1]) if pixels.ndim else _affine(right=pixels)


MATRICES = {
    "flip": lambda mirrored: _affine(d=jnp.where(mirrored != 0, -1.0, 1.0)),
    "turns": lambda count: _rotation(90 * jnp.round(count)),
    "half_turns": lambda count: _rotation(180 * jnp.round(count)),
    "shear": lambda percent: _affine(c=percent / 100),
    "scale": lambda percent: _affine(a=1 / (1 + percent / 100), d=1 / (1 + percent / 100)),
    "rotation": _rotation,
    "shift": _shift,
    "elastic": lambda _: _affine(),
}


def _displacement(shape: Sequence[int], pixels: jax.Array, key: jax.Array) -> jax.Array:
    """(2, H, W): smooth, and up to `pixels` at each of a few points."""
    points = jax.random.uniform(key, (2, _ELASTIC_POINTS, _ELASTIC_POINTS), jnp.float32, -1, 1)
    return jax.image.resize(pixels * points, (2, *shape), "cubic")


def move(
    images: jax.Array, amounts: dict[str, jax.Array], keys: Any, fill: str, exact: bool = False
) -> jax.Array:
    """Applies these transformations in turn, by each image's amounts (B,), in one resampling."""
    matrices = [jax.vmap(MATRICES[name])(amount) for name, amount in amounts.items()]
    product = functools.reduce(functools.partial(jnp.matmul, precision="highest"), matrices)
    displacements = None
    if "elastic" in amounts:
        field = functools.partial(_displacement, images.shape[1:3])
        displacements = jax.vmap(field)(amounts["elastic"], keys)
    return sample(images, product, fill, displacements, exact)


@dataclasses.dataclass(frozen=True)
class Move:
    """The `apply` of one. A dataclass, so that equal ones share compilations."""

    name: str
    fill: str

    def __call__(self, images: jax.Array, amount: Any, key: Any = None) -> jax.Array:
        count = images.shape[0]
        keys = jax.random.split(jax.random.key(0) if key is None else key, count)
        amounts = {self.name: jnp.full(count, amount, jnp.float32)}
        return move(images, amounts, keys, self.fill, self.name in POSITIONS)


@dataclasses.dataclass(frozen=True)
class Geometric(Transformation):
    _is_built_in = True

    @property
    def _differentiable(self) -> bool:  # type: ignore[override]
        return self.name not in (*POSITIONS, "elastic")

    def _amount(self, draws: jax.Array, limit: jax.Array) -> jax.Array:
        if self.name in POSITIONS:
            return jnp.where(draws[:, 1] < limit, jnp.floor(POSITIONS[self.name] * draws[:, 0]), 0)
        if self.name == "shift":
            return jnp.floor(draws * (2 * jnp.floor(limit) + 1)) - jnp.floor(limit)
        return super()._amount(draws, limit)

    def _matrix(self, amount: Any, stride: int, undo: bool = False) -> jax.Array:
        """For maps whose positions are `stride` pixels apart."""
        matrix = MATRICES[self.name](jnp.asarray(amount, jnp.float32))
        matrix = matrix.at[:2, 2].divide(stride)
        if not undo:
            return matrix
        (a, b, down), (c, d, right), _ = matrix
        inverse = jnp.array([[d, -b, b * right - d * down], [-c, a, c * down - a * right]])
        return inverse / (a * d - b * c)

    def _move(self, maps: jax.Array, amount: Any, stride: int, undo: bool = False) -> jax.Array:
        """What should become of feature maps (B, h, w, C) as their images are transformed."""
        matrix = self._matrix(amount, stride, undo)
        return sample(maps, jnp.broadcast_to(matrix, (len(maps), *matrix.shape)), "black")

    def _derivative(self, maps: jax.Array, stride: int = 1) -> jax.Array:
        """Of `_move` at zero, from central differences: bilinear sampling has a kink there."""
        rates = jax.jacfwd(lambda amount: self._matrix(amount, stride))(0.0)
        rows, columns = (
            (index - (size - 1) / 2)[None, :, :, None]
            for index, size in zip(
                jnp.indices(maps.shape[1:3], jnp.float32), maps.shape[1:3], strict=True
            )
        )
        slopes = jnp.gradient(maps, axis=(1, 2))
        down, right = (rate[0] * rows + rate[1] * columns + rate[2] for rate in rates[:2])
        return slopes[0] * down + slopes[1] * right
