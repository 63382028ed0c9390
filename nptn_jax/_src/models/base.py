"""What the models share: their interface, and the pieces between their layers."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
from flax import linen as nn
from flax.typing import Dtype

from nptn_jax._src.errors import InputError
from nptn_jax._src.layers.initializers import uniform

# Called as Conv is: layer(features, kernel_size, strides=, padding=, use_bias=, dtype=, name=).
Layer = Callable[..., Callable[[jax.Array], jax.Array]]


class Classifier(nn.Module):
    """Maps images (B, H, W, C) to float32 scores (B, num_classes), with the layer it is handed."""

    layer: Layer
    num_classes: int
    dtype: Dtype | None = dataclasses.field(default=None, kw_only=True)
    axis_name: str | None = dataclasses.field(default=None, kw_only=True)

    probabilities: ClassVar[Any] = staticmethod(jax.nn.softmax)

    @nn.nowrap
    def _dense(self, x: jax.Array, features: int, name: str) -> jax.Array:
        x = jax.lax.collapse(x, 1)
        init = uniform(1 / math.sqrt(x.shape[-1]))
        return nn.Dense(features, dtype=self.dtype, kernel_init=init, bias_init=init, name=name)(x)


def matched_channels(conv_channels: int, settings: Mapping[str, Any]) -> int:
    """The width at which layers with G filters a node have about the ConvNet's filter count."""
    return max(1, conv_channels // settings.get("num_transforms", 1))


def check_size(x: jax.Array, least: int, model: str) -> None:
    if min(x.shape[1:3]) < least:
        raise InputError(
            f"model {model} needs images of at least {least} pixels a side, got {x.shape[1:3]}"
        )
