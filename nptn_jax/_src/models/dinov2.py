"""DINOv2 (Oquab et al., 2023): a vision transformer, laid out so that its weights load."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.typing import Dtype

from nptn_jax._src.errors import InputError

_CUBIC_SLOPE = -0.75  # PyTorch's choice for bicubic resizing; JAX and Pillow have -0.5


def _bicubic_weights(old: int, new: int) -> np.ndarray:
    """Returns the matrix (new, old) that resizes one axis as PyTorch does, without smoothing."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    distance, a = abs(taps - centres[:, None]), _CUBIC_SLOPE
    near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    far = a * (distance**3 - 5 * distance**2 + 8 * distance - 4)
    weights = np.zeros((new, old), np.float32)
    places = np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)
    np.add.at(weights, places, np.where(distance <= 1, near, far))
    return weights


class _Block(nn.Module):
    """Attention and then a two-layer network, each on a residual branch with a learned scale."""

    heads: int
    mlp_ratio: float
    swiglu: bool
    epsilon: float
    dtype: Dtype | None

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        batch, count, width = tokens.shape

        def dense(x: jax.Array, features: int, name: str) -> jax.Array:
            return nn.Dense(features, dtype=self.dtype, name=name)(x)

        def norm(x: jax.Array, name: str) -> jax.Array:
            return nn.LayerNorm(self.epsilon, self.dtype, use_fast_variance=False, name=name)(x)

        def scaled(branch: jax.Array, name: str) -> jax.Array:
            return branch * self.param(name, nn.initializers.ones, (width,)).astype(x.dtype)[None]

        x = tokens.reshape(batch * count, width)
        normed = norm(x, "norm1")
        query, key, value = (
            dense(normed, width, name).reshape(batch, count, self.heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        logits = (query * (width // self.heads) ** -0.5) @ key.swapaxes(2, 3)
        # The softmax is divided out after the product, where there are fewer values to divide.
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
        mixed = (weights @ value) / weights.sum(axis=-1, keepdims=True)
        mixed = mixed.swapaxes(1, 2).reshape(x.shape)
        x += scaled(dense(mixed, width, "dense"), "layer_scale1")

        normed, hidden = norm(x, "norm2"), int(width * self.mlp_ratio)
        if self.swiglu:
            hidden = (hidden * 2 // 3 + 7) // 8 * 8
            gate, values = jnp.split(dense(normed, 2 * hidden, "weights_in"), 2, axis=-1)
            branch = dense(nn.silu(gate) * values, width, "weights_out")
        else:
            inner = dense(normed, hidden, "fc1")
            branch = dense(inner * (1 + jax.lax.erf(inner * 0.5**0.5)) / 2, width, "fc2")  # GELU
        return (x + scaled(branch, "layer_scale2")).reshape(tokens.shape)


class Dinov2(nn.Module):
    """Classifies images whose sides are multiples of `patch`. The defaults are the small model's.

    Its head gets the class token and the mean of the patches' tokens: first after the last block,
    and then after two thirds and one third of the blocks. Earlier blocks keep more of the texture.

    Attributes:
        width, blocks, heads: Its sizes.
        patch: The side of the square of pixels that makes one token.
        grid: The side, in patches, for which the position embeddings are stored.
        mlp_ratio, swiglu: The hidden width of each block's network, and whether that is gated.
        epsilon: Of its LayerNorms.
    """

    label: ClassVar[str] = "DINOv2"
    leading_share: ClassVar[float] = 1 / 3  # of the features, to which a fitted head may keep
    num_classes: int
    width: int = 384
    blocks: int = 12
    heads: int = 6
    patch: int = 14
    grid: int = 37
    mlp_ratio: float = 4
    swiglu: bool = False
    epsilon: float = 1e-6
    dtype: Dtype | None = None

    @staticmethod
    def defaults(settings: Mapping[str, Any], image_shape: Sequence[int]) -> dict[str, Any]:
        recipe = {"optimizer": "adamw", "schedule": "cosine", "batch_size": 32, "epochs": 10}
        is_fine_tuned = settings.get("pretrained") or settings.get("init_from")
        return recipe | {"learning_rate": 1e-5} if is_fine_tuned else recipe

    @nn.nowrap
    def _embedded(self, images: jax.Array) -> jax.Array:
        """Turns images (B, H, W, C) into tokens (B, 1 + patches, width), the class token first."""
        batch, height, side, channels = images.shape
        if height % self.patch or side % self.patch:
            raise InputError(
                f"dinov2 needs images whose sides are multiples of {self.patch}, and these are "
                f"{height}x{side}; set image_size, as to {8 * self.patch}"
            )
        rows, columns = height // self.patch, side // self.patch
        patches = images.reshape(batch, rows, self.patch, columns, self.patch * channels)
        patches = patches.swapaxes(2, 3).reshape(batch, rows * columns, self.patch**2 * channels)
        tokens = nn.Dense(self.width, dtype=self.dtype, name="projection")(patches)

        stored = _Table(1 + self.grid**2, self.width, name="position_embeddings")()
        positions = jnp.einsum(
            "ia,jb,abc->ijc",
            _bicubic_weights(self.grid, rows),
            _bicubic_weights(self.grid, columns),
            stored[1:].reshape(self.grid, self.grid, self.width),
            precision="highest",
        )
        tokens += positions.reshape(1, rows * columns, self.width).astype(tokens.dtype)
        first = (_Table(1, self.width, name="cls_token")() + stored[:1]).astype(tokens.dtype)
        return jnp.concatenate([jnp.broadcast_to(first, (batch, 1, self.width)), tokens], axis=1)

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        tokens, summaries = self._embedded(images), {}
        summarized = [math.ceil(self.blocks * thirds / 3) for thirds in (3, 2, 1)]
        norm = nn.LayerNorm(self.epsilon, self.dtype, use_fast_variance=False, name="layernorm")
        for number in range(self.blocks):
            options = self.heads, self.mlp_ratio, self.swiglu, self.epsilon, self.dtype
            tokens = _Block(*options, name=f"layer_{number}")(tokens)
            if number + 1 in summarized:
                normed = norm(tokens)
                summaries[number + 1] = [normed[:, 0], normed[:, 1:].mean(axis=1)]
        head = nn.Dense(self.num_classes, dtype=self.dtype, name="head")
        features = jnp.concatenate([half for n in summarized for half in summaries[n]], axis=-1)
        return head(features).astype(jnp.float32)


class _Table(nn.Module):
    """Holds learned vectors (rows, width), apart from the model's own parameters."""

    rows: int
    width: int

    @nn.compact
    def __call__(self) -> jax.Array:
        return self.param("embedding", nn.initializers.normal(0.02), (self.rows, self.width))
