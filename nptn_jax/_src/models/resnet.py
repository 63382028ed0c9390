"""The CIFAR-style residual network of He et al. (2016)."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.typing import Dtype

from nptn_jax._src.errors import InputError
from nptn_jax._src.layers import centering, group_maps
from nptn_jax._src.layers.conv import IMPLEMENTATIONS
from nptn_jax._src.layers.convert import matched_widths
from nptn_jax._src.layers.group import GroupConv
from nptn_jax._src.layers.initializers import uniform_start
from nptn_jax._src.models.base import Classifier
from nptn_jax._src.transformations.groups import Group

_GROUP_FEATURES = 64
# AdamW's rates, chosen on validation images of three sets (docs/defaults.md).
_USUAL_RATE, _GROUP_RATE = 0.01, 0.001
_RATE_OF_LAYER = {"conv": 0.003, "maxout": 0.003}


class ResNet(Classifier):
    """Stages of two-layer blocks, whose shortcuts subsample and pad with zeros.

    With a layer that turns with its image, such as `TN`, the scores are invariant at every size.

    Attributes:
        layer: `flax.linen.Conv`, or anything called like it.
        num_classes: The width of the output (B, num_classes).
        dtype: Of the computation. Parameters and the output are float32.
        axis_name: The mapped axis over which BatchNorm shares its statistics.
        depth: Layers with weights: 6n + 2 for three stages.
        widths: Channels of each stage, not decreasing.

    Example:
        >>> from nptn_jax import NPTN, matched_widths
        >>> model = ResNet(NPTN, 10, depth=8, widths=matched_widths((16, 32, 64)))
        >>> shapes = jax.eval_shape(model.init, jax.random.key(0), jnp.ones((2, 32, 32, 3)))
        >>> shapes["params"]["stage3_block1_b"]["kernel"].shape
        (3, 3, 37, 37, 3)
    """

    largest_map: ClassVar[float] = math.inf  # Strided layers first bring images down to this side.
    depth: int = dataclasses.field(default=20, kw_only=True)
    widths: Sequence[int] = dataclasses.field(default=(16, 32, 64), kw_only=True)

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        """The widths match the ConvNet's filter count, or double from `channels`."""
        widths = matched_widths((16, 32, 64), num_transforms=settings.get("num_transforms", 1))
        if channels := settings.get("channels"):
            widths = (channels, 2 * channels, 4 * channels)
        widths = settings.get("widths", widths)
        if channels not in (None, widths[0]):
            raise InputError(f"channels={channels} contradicts widths={widths}")
        return {"depth": settings.get("depth", 20), "widths": widths, "channels": widths[0]}

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        if not self.widths or list(self.widths) != sorted(self.widths):
            raise InputError(f"widths must be given and not decrease, got {self.widths}")
        blocks, rest = divmod(self.depth - 2, 2 * len(self.widths))
        if rest or blocks < 1:
            raise InputError(f"depth must be {2 * len(self.widths)}n + 2, got {self.depth}")

        def unit(
            x: jax.Array, features: int, stride: int, name: str, size: int = 3
        ) -> tuple[jax.Array, Any]:
            """A layer's normalised output, and the layer."""
            options: dict[str, Any] = {"strides": stride, "padding": size // 2, "use_bias": False}
            layer = self.layer(features, (size, size), **options, dtype=self.dtype, name=name)
            norm = nn.BatchNorm(
                not train,
                momentum=0.9,
                dtype=self.dtype,
                axis_name=self.axis_name,
                name=f"{name}_norm",
            )
            return norm(layer(x)), layer

        halvings = math.ceil(math.log2(max(1, max(x.shape[1:3]) / self.largest_map)))
        for number, stride in enumerate([2] * halvings or [1]):
            x = nn.relu(unit(x, self.widths[0], stride, f"stem{number or ''}")[0])
        for stage, width in enumerate(self.widths, 1):
            for block in range(1, blocks + 1):
                name, stride = f"stage{stage}_block{block}", 2 if stage > 1 and block == 1 else 1
                y, layer = unit(x, width, stride, f"{name}_a")
                y, _ = unit(nn.relu(y), width, 1, f"{name}_b")
                shortcut = centering.halved(x, like=layer) if stride == 2 else x
                margins = [(0, 0)] * (x.ndim - 1) + [(0, width - x.shape[-1])]
                x = nn.relu(y + jnp.pad(shortcut, margins))
        if x.ndim == 5:  # Group maps have few channels, and too few would be left for the head.
            wide, _ = unit(x, max(_GROUP_FEATURES, self.widths[-1]), 1, "features", size=1)
            x = group_maps.group_pool(nn.relu(wide))
        return self._dense(x.mean(axis=(1, 2)), self.num_classes, "head").astype(jnp.float32)


class SmallResNet(ResNet):
    """The default for a user's own images: eight layers, on maps of at most 32 pixels a side."""

    largest_map = 32

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        recipe: dict[str, Any] = {"optimizer": "adamw", "schedule": "cosine"}
        if settings.get("optimizer") != "sgd":
            recipe["learning_rate"] = _RATE_OF_LAYER.get(settings.get("layer", ""), _USUAL_RATE)
        return ResNet.defaults({"depth": 8, **settings}, image_shape) | recipe


class GroupResNet(nn.Module):
    """`small_resnet` of group convolutions."""

    label: ClassVar[str] = "Group ResNet"
    implementations: ClassVar[tuple[str, ...]] = IMPLEMENTATIONS
    num_classes: int
    group: str = "p4"
    depth: int = 8
    widths: Sequence[int] = (4, 8, 16)
    dtype: Dtype | None = None
    axis_name: str | None = None
    implementation: str | None = None

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        """The ConvNet's multiply-adds up to four orientations. Narrower networks underfit."""
        channels = max(4, 16 // len(Group.named(settings.get("group", "p4"))))
        usual = {} if "widths" in settings else {"channels": channels}
        recipe = SmallResNet.defaults(usual | dict(settings), image_shape)
        return recipe | {"learning_rate": _GROUP_RATE} if "learning_rate" in recipe else recipe

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def layer(features: int, window: Sequence[int], **options: Any) -> GroupConv:
            if (group := Group.named(self.group)).angles > 8 and window == (3, 3):
                window, options["padding"] = (group.least_window // 2 * 2 + 1,) * 2, "SAME"
            options |= {"group": self.group, "implementation": self.implementation}
            return GroupConv(features, window, **uniform_start(), **options)

        sizes: dict[str, Any] = {"depth": self.depth, "widths": self.widths, "dtype": self.dtype}
        network = SmallResNet(layer, self.num_classes, **sizes, axis_name=self.axis_name)
        nn.share_scope(self, network)
        return network(x, train)
