"""Max pooling, alone and after BatchNorm and PReLU, arranged to pass over the full map seldom."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.ops.best import first_max


def _windows(x: jax.Array, size: int) -> jax.Array:
    """(B, H, W, C) to (B, rows, size, columns, size, C), dropping the incomplete windows."""
    batch, height, width, channels = x.shape
    rows, columns = height // size, width // size
    return x[:, : rows * size, : columns * size].reshape(batch, rows, size, columns, size, channels)


def max_pool(
    x: jax.Array, size: int, key: Callable[[jax.Array], jax.Array] = lambda x: x
) -> jax.Array:
    """In each size x size window of x (B, H, W, C), the first value with the largest key."""
    return first_max(_windows(x, size), 2, 4, key=key, stored=True)


class NormPReLUPool(nn.Module):
    """BatchNorm with momentum 0.9, PReLU with one slope from 0.25, and max pooling.

    It finds each window's winner first, so that only winners are normalised and differentiated.
    """

    is_batch_norm: ClassVar[bool] = True
    size: int
    axis_name: str | None = None

    @property
    def output_name(self) -> str:
        """In the invariance report."""
        return str(self.name).replace("norm", "pool")

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        dtype, x, shape = x.dtype, x.astype(jnp.float32), x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        slope = self.param("slope", nn.initializers.constant(0.25), (), jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        mean, var = running_mean.value, running_var.value
        if train:
            moments = _moments(x)
            mean, square = jax.lax.pmean(moments, self.axis_name) if self.axis_name else moments
            var = jnp.maximum(square - mean**2, 0)
            if not self.is_initializing():
                running_mean.value = 0.9 * running_mean.value + 0.1 * mean
                running_var.value = 0.9 * running_var.value + 0.1 * var
        gain = scale * jax.lax.rsqrt(var + 1e-5)

        def activate(x: jax.Array) -> jax.Array:
            y = (x - mean[None, None, None]) * gain[None, None, None] + bias[None, None, None]
            return jnp.where(y >= 0, y, slope * y)

        return activate(max_pool(x, self.size, activate)).astype(dtype)


def _moments(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each channel's mean and mean square, of maps (B, H, W, C)."""

    def plain(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return x.mean(axis=(0, 1, 2)), (x * x).mean(axis=(0, 1, 2))

    def by_rows(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Whole rows fill a CPU's vectors. On a GPU they cut across the kernel's layout."""
        rows = x.reshape(-1, x.shape[2] * x.shape[3])
        mean, square = (m.mean(0).reshape(x.shape[2:]).mean(0) for m in (rows, rows * rows))
        return mean, square

    return jax.lax.platform_dependent(x, cpu=by_rows, default=plain)
