"""The transformations that invariance is measured against."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from nptn_jax._src import references
from nptn_jax._src.errors import InputError, check_choice
from nptn_jax._src.warp import FILLS, warp


@dataclasses.dataclass(frozen=True)
class Transformation:
    """A family of changes to an image, such as blurs of any strength.

    Attributes:
        apply: A JAX function `apply(images, amount)` of float32 images (B, H, W, C) and a scalar.
            The amount 0 must leave the images as they are.
        amounts: The amounts to measure at.
        name: In reports. The default is the function's.
        unit: What an amount is counted in.

    Example:
        >>> def fade(images, amount):
        ...     return images + amount * (images.mean() - images)
        >>> Transformation(fade, [0, 0.5, 0.9]).name
        'fade'
    """

    apply: Callable[[jax.Array, jax.Array], jax.Array]
    amounts: Sequence[float]
    name: str = dataclasses.field(default="", kw_only=True)
    unit: str = dataclasses.field(default="", kw_only=True)

    _least = -float("inf")  # Amounts lie above it.
    _differentiable = True
    _is_built_in = False
    _moves_maps = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "amounts", tuple(map(float, self.amounts)))
        object.__setattr__(self, "name", self.name or getattr(self.apply, "__name__", "own"))

    def _move(self, maps: jax.Array, amount: Any, undo: bool = False, stride: int = 1) -> jax.Array:
        """What should become of maps whose positions are `stride` pixels apart."""
        return maps

    def _image_derivative(self, images: jax.Array) -> jax.Array:
        """Of `apply`, by the amount at zero."""
        return jax.jvp(functools.partial(self.apply, images), (0.0,), (1.0,))[1]

    def _map_derivative(self, maps: jax.Array, stride: int = 1) -> jax.Array:
        """Of `_move`."""
        return jnp.zeros_like(maps)


@dataclasses.dataclass(frozen=True)
class _Warp:
    """Turns anticlockwise, moves right or enlarges images, or their maps."""

    kind: str
    fill: str

    def __call__(
        self, maps: jax.Array, amount: Any, undo: bool = False, stride: int = 1
    ) -> jax.Array:
        amount, sign = jnp.asarray(amount, jnp.float32), -1 if undo else 1
        setting = {
            "rotation": {"degrees": sign * amount},
            "shift": {"right": sign * amount / stride},
            "scale": {"scale": (1 + amount / 100) ** sign},
        }[self.kind]
        return jax.vmap(lambda one: warp(one, **setting, fill=self.fill))(maps)


@dataclasses.dataclass(frozen=True)
class _Geometric(Transformation):
    apply: _Warp
    _is_built_in = _moves_maps = True

    @property
    def _least(self) -> float:  # type: ignore[override]
        return -100 if self.name == "scale" else -float("inf")

    def _move(self, maps: jax.Array, amount: Any, undo: bool = False, stride: int = 1) -> jax.Array:
        return dataclasses.replace(self.apply, fill="black")(maps, amount, undo, stride)

    def _image_derivative(self, images: jax.Array) -> jax.Array:
        return self._map_derivative(images)

    def _map_derivative(self, maps: jax.Array, stride: int = 1) -> jax.Array:
        """From central differences: bilinear sampling has a kink at zero."""
        down, right = jnp.gradient(maps, axis=(1, 2))
        rows, columns = (
            (index - (size - 1) / 2)[None, :, :, None]
            for index, size in zip(
                jnp.indices(maps.shape[1:3], jnp.float32), maps.shape[1:3], strict=True
            )
        )
        return {
            "rotation": (columns * down - rows * right) * (jnp.pi / 180),
            "shift": -right / stride,
            "scale": -(rows * down + columns * right) / 100,
        }[self.name]


def _flip(images: jax.Array, amount: jax.Array) -> jax.Array:
    return jnp.where(amount != 0, images[:, :, ::-1], images)


class _Flip(Transformation):
    _differentiable = False
    _is_built_in = _moves_maps = True

    def _move(self, maps: jax.Array, amount: Any, undo: bool = False, stride: int = 1) -> jax.Array:
        return _flip(maps, amount)


class _Photometric(Transformation):
    _is_built_in = True


def _brighten(images: jax.Array, amount: jax.Array) -> jax.Array:
    return images * (1 + amount / 100)


def builtin(width: int, fill: str = "black") -> dict[str, Transformation]:
    """For images of `width` pixels."""
    check_choice("fill", fill, FILLS)
    step = max(1, width // 14)
    geometric = {
        "rotation": (range(-90, 91, 15), "degrees"),
        "shift": (range(-4 * step, 4 * step + 1, step), "pixels"),
        "scale": (range(-40, 41, 10), "percent"),
    }
    found = [
        *(_Geometric(_Warp(k, fill), a, name=k, unit=u) for k, (a, u) in geometric.items()),
        _Flip(_flip, (0, 1), name="flip", unit="1 is mirrored"),
        _Photometric(_brighten, range(-60, 61, 20), name="brightness", unit="percent"),
    ]
    return {transformation.name: transformation for transformation in found}


def find(kind: Any, width: int, fill: str, amounts: Any = None) -> Transformation:
    """From a built-in's name, `module:name`, a Transformation, or a function with `amounts`."""
    ours = builtin(width, fill)
    if isinstance(kind, str):
        references.check_reference("kind", kind, ours)
        kind = ours[kind] if kind in ours else references.find("kind", kind, {})
    if isinstance(kind, Transformation):
        return kind
    if not callable(kind) or amounts is None:
        raise InputError(
            f"kind must be one of {', '.join(ours)}, or an analysis.Transformation(function, "
            f"amounts); got {kind!r}"
        )
    return Transformation(kind, ())
