"""Cohen and Welling's (2016) seven-layer networks for rotated MNIST."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.layers import group_maps
from nptn_jax._src.layers.conv import IMPLEMENTATIONS
from nptn_jax._src.layers.group import GroupConv
from nptn_jax._src.layers.initializers import uniform_start
from nptn_jax._src.models.base import Classifier, check_size
from nptn_jax._src.models.pooling import max_pool
from nptn_jax._src.transformations.groups import Group

_RECIPE = {"optimizer": "adam", "batch_size": 128}


def _filters(width: int) -> int:
    """For grey images of ten classes."""
    return width + 5 * width**2 + 10 * width


class SevenLayerNet(Classifier):
    """Z2CNN: six unpadded 3x3 layers with BatchNorm and ReLU, and a 4x4 layer to the scores.

    The second is pooled, and the other five have dropout. On images above 28 pixels the scores are
    averaged over space, which is our choice.
    """

    channels: int = 20
    dropout: float = 0.3

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        """The widest network that has at most the ConvNet's filters."""
        most = _filters(20) / settings.get("num_transforms", 1)
        return _RECIPE | {"channels": max(w for w in range(1, 21) if w == 1 or _filters(w) <= most)}

    @nn.nowrap
    def _dropped(self, x: jax.Array, train: bool) -> jax.Array:
        """Drawn flat: on a CPU, jax 0.12.1 takes minutes to compile a mask of 11 channels."""
        dropout = nn.Dropout(self.dropout, deterministic=not train)
        return dropout(jax.lax.collapse(x, 1)).reshape(x.shape)

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        check_size(x, 28, "seven_layer")
        options = {"padding": "VALID", "dtype": self.dtype}
        for i in range(1, 7):
            x = self.layer(self.channels, (3, 3), **options, name=f"layer{i}")(x)
            x = nn.relu(nn.BatchNorm(not train, momentum=0.9, dtype=self.dtype, name=f"norm{i}")(x))
            x = max_pool(x, 2) if i == 2 else self._dropped(x, train)
        scores = self.layer(self.num_classes, (4, 4), **options, name="head")(x)
        return scores.astype(jnp.float32).mean(axis=(1, 2))


class GroupNet(nn.Module):
    """P4CNN: the same of group convolutions, without dropout, and pooled over the group last."""

    label: ClassVar[str] = "Group CNN"
    implementations: ClassVar[tuple[str, ...]] = IMPLEMENTATIONS
    num_classes: int
    channels: int = 10
    group: str = "p4"
    implementation: str | None = None
    centered: bool = True  # False drops an odd side's last row in pooling, and so the symmetry.

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        """The width keeps about the ConvNet's parameters."""
        size = len(Group.named(settings.get("group", "p4")))
        return _RECIPE | {"channels": round(20 / size**0.5)}

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        check_size(x, 28, "group_cnn")
        options: dict[str, Any] = {"padding": "VALID", "group": self.group}
        options |= uniform_start() | {"implementation": self.implementation}
        for i in range(1, 7):
            x = GroupConv(self.channels, (3, 3), **options, name=f"layer{i}")(x)
            x = nn.relu(nn.BatchNorm(not train, momentum=0.9, name=f"norm{i}")(x))
            if i == 2:
                rows, columns = (side if self.centered else side // 2 * 2 for side in x.shape[1:3])
                x = group_maps.max_pool(x[:, :rows, :columns])
        head = GroupConv(self.num_classes, (4, 4), pool=True, **options, name="head")
        return head(x).mean(axis=(1, 2))
