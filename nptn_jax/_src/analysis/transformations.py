"""The three families of transformation that invariance is measured against."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from nptn_jax._src.errors import check_choice
from nptn_jax._src.warp import warp

# What the amount of each kind is counted in. Zero is the identity.
UNITS = {"rotation": "degrees", "shift": "pixels", "scale": "percent"}


@dataclasses.dataclass(frozen=True)
class Motion:
    """Turns anticlockwise, moves right or enlarges images of `width` pixels, and their maps."""

    kind: str
    width: int

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, UNITS)

    def usual_amounts(self) -> Sequence[float]:
        if self.kind == "shift":
            step = max(1, self.width // 14)
            return range(-4 * step, 4 * step + 1, step)
        return range(-90, 91, 15) if self.kind == "rotation" else range(-40, 41, 10)

    def _stride(self, maps: jax.Array) -> int:
        """Image pixels from one position of a map to the next, judged by the two widths."""
        return max(1, (self.width + 1) // maps.shape[2])

    def apply(self, maps: jax.Array, amount: ArrayLike, undo: bool = False) -> jax.Array:
        """Transforms images or feature maps (B, H, W, C), filling with zeros."""
        amount, sign = jnp.asarray(amount, jnp.float32), -1 if undo else 1
        setting = {
            "rotation": {"degrees": sign * amount},
            "shift": {"right": sign * amount / self._stride(maps)},
            "scale": {"scale": (1 + amount / 100) ** sign},
        }[self.kind]
        return jax.vmap(lambda one: warp(one, **setting))(maps)

    def derivative(self, maps: jax.Array) -> jax.Array:
        """Of `apply` by the amount at zero, from central differences."""
        down, right = jnp.gradient(maps, axis=(1, 2))
        rows, columns = (
            (index - (size - 1) / 2)[None, :, :, None]
            for index, size in zip(
                jnp.indices(maps.shape[1:3], jnp.float32), maps.shape[1:3], strict=True
            )
        )
        if self.kind == "rotation":
            return (columns * down - rows * right) * (jnp.pi / 180)
        if self.kind == "shift":
            return -right / self._stride(maps)
        return -(rows * down + columns * right) / 100
