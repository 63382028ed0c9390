"""How the orientations of a group map change places when its image is moved."""

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.transformations.groups import Group


def reordered(maps: jax.Array, group: Group, matrix: jax.Array) -> jax.Array:
    """Maps (B, h, w, |group| * C) as they become when their image is resampled by `matrix`.

    Between the group's angles they are interpolated by their Fourier series. A group without flips
    has no order for a mirrored image, and keeps its own.
    """
    (a, b), (c, d) = matrix[:2, :2]
    mirrored = a * d - b * c < 0
    sign = jnp.where(mirrored, -1.0, 1.0)
    turn = jnp.arctan2(b - sign * c, a + sign * d)  # The image is mirrored first, and then turned.
    flipped, degrees = np.array(group.poses, np.float32).T
    angles = np.deg2rad(degrees)
    gaps = (sign * (angles - turn))[:, None] - angles[None]
    orders = np.fft.fftfreq(group.angles, 1 / group.angles).astype(np.float32)[None, None]
    weights = jnp.cos(gaps[..., None] * orders).mean(axis=-1)
    weights = jnp.where((flipped[:, None] != flipped[None]) == mirrored, weights, 0)
    if not group.flips:
        weights = jnp.where(mirrored, jnp.eye(len(group)), weights)
    parts = maps.reshape(*maps.shape[:3], len(group), -1)
    return jnp.einsum("gh,byxhc->byxgc", weights, parts, precision="highest").reshape(maps.shape)
