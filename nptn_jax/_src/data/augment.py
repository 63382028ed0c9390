"""Random transformations on the device, as pure functions of a key and the examples' numbers.

An image's fate depends on neither its batch nor its device.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from nptn_jax._src.warp import shift, warp

# Every run, whatever its seed, is tested on the same transformed images.
_TEST_SEED = 2019


def _transform(
    key: jax.Array, images: jax.Array, ids: jax.Array, rotation: float, limit: int, flip: bool
) -> jax.Array:
    def one(image: jax.Array, number: jax.Array) -> jax.Array:
        draws = jax.random.uniform(jax.random.fold_in(key, number), (4,), jnp.float32)
        if rotation:
            image = warp(image, (2 * draws[0] - 1) * rotation)
        if limit:
            image = shift(image, (draws[1:3] * (2 * limit + 1)).astype(int) - limit, limit)
            # Fused with what follows, the shift takes ten times as long on a CPU.
            image = jax.lax.optimization_barrier(image)
        return jnp.where(draws[3] < 0.5, image[:, ::-1], image) if flip else image

    return jax.vmap(one)(images.astype(jnp.float32), ids)


def for_training(config: Any, key: jax.Array, images: jax.Array, ids: jax.Array) -> jax.Array:
    """uint8 (B, H, W, C) to float32 on the same scale. The two shifts' ranges add."""
    limit = config.translation + config.train_shift
    return _transform(key, images, ids, config.rotation, limit, config.flip)


def for_testing(config: Any, images: jax.Array, ids: jax.Array) -> jax.Array:
    key = jax.random.key(_TEST_SEED)
    return _transform(key, images, ids, config.rotation, config.translation, False)


def normalize(images: jax.Array, mean: Sequence[float], deviation: Sequence[float]) -> jax.Array:
    centre, scale = (jnp.array(v, jnp.float32).reshape(1, 1, 1, -1) for v in (mean, deviation))
    return (images.astype(jnp.float32) - centre) / scale
