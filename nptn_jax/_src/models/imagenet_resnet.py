"""ResNet-18, -34 and -50 (He et al., 2016), laid out as timm's so that its weights load."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.layers.conv import conv
from nptn_jax._src.models.base import Classifier
from nptn_jax._src.ops.best import first_max


def _max_pool(x: jax.Array) -> jax.Array:
    """3x3 with stride 2. Its input is non-negative, so zeros can pad it."""
    for axis in (1, 2):
        size = x.shape[axis]
        x = jnp.pad(x, [(1, 1) if i == axis else (0, 0) for i in range(4)])
        x = first_max(
            jnp.stack([jax.lax.slice_in_dim(x, i, i + size, 2, axis) for i in range(3)]), 0
        )
    return x


class _ImageNetResNet(Classifier):
    """The given layer replaces the 7x7 and 3x3 convolutions, at their widths. 1x1 ones stay."""

    blocks: ClassVar[tuple[int, ...]]
    bottleneck: ClassVar[bool] = False

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        if not settings.get("pretrained"):
            return {}
        recipe = {"optimizer": "adamw", "schedule": "cosine", "batch_size": 32, "epochs": 10}
        rate = {} if settings.get("optimizer") == "sgd" else {"learning_rate": 1e-4}
        return recipe | rate | {"batch_statistics": "frozen"}

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def unit(x: jax.Array, features: int, size: int, stride: int, name: str) -> jax.Array:
            options: dict[str, Any] = {"strides": stride, "padding": size // 2, "use_bias": False}
            layer = self.layer if size > 1 else conv
            x = layer(features, (size, size), **options, dtype=self.dtype, name=name)(x)
            norm = name.replace("conv", "bn").replace("downsample_0", "downsample_1")
            return nn.BatchNorm(not train, momentum=0.9, dtype=self.dtype, name=norm)(x)

        x = _max_pool(nn.relu(unit(x, 64, 7, 2, "conv1")))
        for stage, count in enumerate(self.blocks, 1):
            for block in range(count):
                name, width = f"layer{stage}_{block}", 32 * 2**stage
                stride = 2 if stage > 1 and block == 0 else 1
                units = [(width, 3, stride), (width, 3, 1)]
                if self.bottleneck:
                    units = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                y = unit(x, *units[0], f"{name}_conv1")
                for number, sizes in enumerate(units[1:], 2):
                    y = unit(nn.relu(y), *sizes, f"{name}_conv{number}")
                if stride > 1 or y.shape[-1] != x.shape[-1]:
                    x = unit(x, y.shape[-1], 1, stride, f"{name}_downsample_0")
                x = nn.relu(x + y)
        return self._dense(x.mean(axis=(1, 2)), self.num_classes, "head").astype(jnp.float32)


class ResNet18(_ImageNetResNet):
    blocks = (2, 2, 2, 2)


class ResNet34(_ImageNetResNet):
    blocks = (3, 4, 6, 3)


class ResNet50(_ImageNetResNet):
    blocks, bottleneck = (3, 4, 6, 3), True
