"""Averaging at test time: over a finite group, or over draws of an augmentation."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.setting_rules import AUTO
from nptn_jax._src.transformations import augmentation
from nptn_jax._src.transformations.groups import Group

MAX_DRAWS = 256
_GROUPS = ("c2", "c4", "d1", "d2", "d4", "flip", "p4", "p4m")  # They move whole pixels.


@dataclasses.dataclass(frozen=True)
class Averaging:
    """`over` is a group's name, or a number of draws within `ranges`."""

    over: str | int
    ranges: Mapping[str, float] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.over, str):
            check_count("average", self.over, 1, MAX_DRAWS)
            if not any(self.ranges.values()) or AUTO in self.ranges.values():
                raise InputError("the run has no augmentation to average over; give augment too")
        elif self.over not in _GROUPS:
            groups = ", ".join(_GROUPS)
            raise InputError(f"average must be a number of draws or one of {groups}: {self.over!r}")

    def __str__(self) -> str:
        drawn = f"{self.over} draws of {augmentation.describe(self.ranges)}"
        return f"the group {self.over}" if isinstance(self.over, str) else drawn

    def scores(self, score: Callable[[jax.Array], Any], pixels: jax.Array, fill: str) -> jax.Array:
        """The mean of `score` over copies of the pixels (B, H, W, C). All images get one draw."""
        if isinstance(self.over, str):
            copies = [jax.vmap(element)(pixels) for element in Group.named(self.over).elements]
            if any(copy.shape != pixels.shape for copy in copies):
                raise InputError(f"the group {self.over} needs square images; use c2, d1 or d2")
            # In the order of their sizes, the sum's rounding is invariant too.
            return jnp.sort(jax.lax.map(score, jnp.stack(copies)), axis=0).mean(axis=0)
        drawn = augmentation.of(self.ranges, pixels.shape[1:], fill)

        def one_draw(number: jax.Array) -> jax.Array:
            keys = augmentation.keys_of(jax.random.key(0), jnp.full(pixels.shape[:1], number))
            return score(drawn(pixels, keys))

        return jax.lax.map(one_draw, jnp.arange(self.over)).mean(axis=0)
