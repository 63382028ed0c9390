"""`Transformation`: the one type for training, scoring, probing and a TN's filters."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.errors import InputError, check_number


@dataclasses.dataclass(frozen=True)
class Transformation:
    """A family of changes to an image, such as blurs of any strength.

    Attributes:
        apply: A JAX function `apply(images, amount)` of float32 pixels (B, H, W, C) from 0 to 255,
            and a scalar. The amount 0 must leave the images as they are. If it has an argument
            `key`, it gets a random key.
        amounts: The amounts to measure at. Training draws amounts of the signs that these have.
        name: In reports. The default is the function's.
        unit: What an amount is counted in.

    Example:
        >>> def fade(images, amount):
        ...     return images + amount * (images.mean() - images)
        >>> Transformation(fade, [0, 0.5, 0.9]).name
        'fade'
    """

    apply: Callable[..., jax.Array]
    amounts: Sequence[float]
    name: str = dataclasses.field(default="", kw_only=True)
    unit: str = dataclasses.field(default="", kw_only=True)

    _is_built_in = False
    _differentiable = True

    def __post_init__(self) -> None:
        if not callable(self.apply) or np.ndim(self.amounts) != 1:
            raise InputError(
                f"a Transformation takes a function and a list of amounts, got {self.apply!r} "
                f"and {self.amounts!r}"
            )
        amounts = tuple(check_number("an amount", float(amount)) for amount in self.amounts)
        name = self.name or getattr(self.apply, "__name__", "own").strip("<>")
        vars(self).update(amounts=amounts, name=name)

    def __call__(self, images: jax.Array, amount: Any, key: jax.Array | None = None) -> jax.Array:
        """`apply`. Without a `key`, a random transformation is the same every time."""
        if "key" not in inspect.signature(self.apply).parameters:
            return self.apply(images, amount)
        return self.apply(images, amount, key=jax.random.key(0) if key is None else key)

    def _amount(self, draws: jax.Array, limit: jax.Array) -> jax.Array:
        """From two uniform `draws` (B, 2) to the amounts (B,) or (B, 2), evenly up to `limit`."""
        low = -1 if min(self.amounts, default=0) < 0 else 0
        high = 1 if max(self.amounts, default=0) > 0 or not low else 0
        return limit * (low + (high - low) * draws[:, 0])

    def _check_shape(self, images: Any) -> None:
        try:
            changed = jax.eval_shape(self, images, np.float32(0))
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"the transformation {self.name} must be a JAX function, which uses no Python "
                f"`if` or NumPy on its arguments: {str(error).splitlines()[0]}"
            ) from error
        if getattr(changed, "shape", None) != images.shape:
            raise InputError(
                f"{self.name} must keep the images' shape {images.shape}, and gives {changed}"
            )

    def _check(self, pixels: np.ndarray, limit: float) -> None:
        """Refuses a function that cannot be trained with, on some pixels (B, H, W, C)."""
        self._check_shape(pixels[:1])
        ends = self._amount(jnp.array([[0.0, 0.0], [1.0, 1.0]]), jnp.float32(limit))
        same, *changed = (np.asarray(self(jnp.asarray(pixels), a)) for a in (0 * ends[0], *ends))
        if not np.allclose(same, pixels, atol=0.5):
            raise InputError(
                f"at the amount 0, {self.name} must leave the images as they are, and it changes "
                f"pixels by up to {abs(same - pixels).max():.3g}"
            )
        if not np.isfinite(changed).all():
            raise InputError(
                f"{self.name} gives values that are not finite at the amount {limit:g}"
            )
