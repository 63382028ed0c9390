"""A small network of many angles, after Weiler and Cesa's (2019) for rotated MNIST."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
from flax import linen as nn

from nptn_jax._src.errors import InputError
from nptn_jax._src.layers import group_maps
from nptn_jax._src.layers.conv import IMPLEMENTATIONS
from nptn_jax._src.layers.group import GroupConv
from nptn_jax._src.models.base import check_size


class SteerableNet(nn.Module):
    """Five group convolutions with two poolings, a maximum over the group, and two dense layers.

    The sizes are ours, for images of 28 pixels. Larger ones are averaged over space at the end.
    """

    label: ClassVar[str] = "Steerable CNN"
    implementations: ClassVar[tuple[str, ...]] = IMPLEMENTATIONS
    num_classes: int
    group: str = "c8"
    widths: Sequence[int] = (8, 12, 16, 20, 48)
    implementation: str | None = None

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        recipe: dict[str, Any] = {"optimizer": "adamw", "schedule": "cosine", "batch_size": 64}
        return recipe | ({} if settings.get("optimizer") == "sgd" else {"learning_rate": 0.01})

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        check_size(x, 28, "steerable_cnn")
        if len(self.widths) != 5:
            raise InputError(f"steerable_cnn needs five widths, got {self.widths}")
        windows, paddings = (7, 5, 5, 5, 5), (1, 2, 1, 2, 0)  # sides: 24, 12, 10, 5, 1
        options: dict[str, Any] = {"group": self.group, "implementation": self.implementation}
        for i, (width, window, padding) in enumerate(
            zip(self.widths, windows, paddings, strict=True), 1
        ):
            x = GroupConv(
                width,
                (window, window),
                padding=padding,
                use_bias=False,
                **options,
                name=f"layer{i}",
            )(x)
            x = group_maps.max_pool(x) if i in (1, 3) else x
            x = nn.relu(nn.BatchNorm(not train, momentum=0.9, name=f"norm{i}")(x))
        x = nn.Dense(96, use_bias=False, name="dense")(group_maps.group_pool(x).mean(axis=(1, 2)))
        x = nn.relu(nn.BatchNorm(not train, momentum=0.9, name="norm")(x))
        return nn.Dense(self.num_classes, name="head")(x)
