"""Finds a transformation: built in, or a user's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nptn_jax._src import references
from nptn_jax._src.errors import InputError, check_choice
from nptn_jax._src.names import TRANSFORMATIONS
from nptn_jax._src.transformations import geometric, photometric
from nptn_jax._src.transformations.base import Transformation
from nptn_jax._src.transformations.resampling import FILLS

_AMOUNTS: dict[str, Any] = {
    "flip": (0, 1),
    "turns": (0, 1, 2, 3),
    "half_turns": (0, 1),
    "shear": range(-40, 41, 10),
    "scale": range(-40, 41, 10),
    "rotation": range(-90, 91, 15),
    "shift": range(-4, 5),  # this and the next two for 14 pixels of width
    "elastic": np.arange(5) / 2,
    "blur": np.arange(5) / 4,
    "brightness": range(-60, 61, 20),
    "contrast": range(-60, 61, 20),
    "saturation": range(-100, 101, 25),
    "hue": range(-180, 181, 45),
    "noise": range(0, 31, 5),
}
_POSITION_UNITS = {"flip": "1 is mirrored", "turns": "quarter turns", "half_turns": "half turns"}


def builtin(
    name: str, amounts: Sequence[float] | None = None, *, fill: str = "black", width: int = 28
) -> Transformation:
    """A built-in transformation, such as "rotation".

    Args:
        name: One of the manual's table.
        amounts: In place of the usual ones.
        fill: Of what a geometric one uncovers: "black", "reflect" or "edge".
        width: Of the images, to which the usual amounts in pixels are fitted.

    Example:
        >>> image = np.arange(4.0).reshape(1, 2, 2, 1)
        >>> builtin("rotation")(image, 90).ravel().tolist()
        [1.0, 3.0, 0.0, 2.0]
    """
    check_choice("a built-in transformation", name, TRANSFORMATIONS)
    check_choice("fill", fill, FILLS)
    unit = TRANSFORMATIONS[name][0] or _POSITION_UNITS[name]
    if amounts is None:
        amounts = np.multiply(_AMOUNTS[name], max(1, width // 14) if unit == "pixels" else 1)
    if name in geometric.MATRICES:
        return geometric.Geometric(geometric.Move(name, fill), amounts, name=name, unit=unit)
    return photometric.Photometric(photometric.FUNCTIONS[name], amounts, name=name, unit=unit)


def misfit(name: str, image_shape: Sequence[int]) -> str | None:
    """What a built-in transformation needs, if images (H, W, C) lack it."""
    if name in photometric.NEED_COLOUR and image_shape[2] != 3:
        return "colour images of 3 channels"
    return "square images" if name == "turns" and image_shape[0] != image_shape[1] else None


def find(given: Any, image_shape: Sequence[int], fill: str = "black") -> Transformation:
    """From a built-in's name, `module:name` or a Transformation, for images (H, W, C)."""
    found = given
    if isinstance(given, str) and given in TRANSFORMATIONS:
        found = builtin(given, fill=fill, width=image_shape[1])
    elif isinstance(given, str):
        references.check_reference("a transformation", given, TRANSFORMATIONS)
        found = references.find("the transformation", given, {})
    if not isinstance(found, Transformation):
        raise InputError(
            f"a transformation must be one of {', '.join(TRANSFORMATIONS)}, or a "
            f"Transformation(function, amounts); got {found!r}"
        )
    if found._is_built_in and (needed := misfit(found.name, image_shape)):
        raise InputError(f"{found.name} needs {needed}, and these are {tuple(image_shape)}")
    return found
