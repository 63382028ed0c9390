"""The fused CUDA implementation."""

import math

import jax
import jax.numpy as jnp

from nptn_jax._src.ops.cuda import build
from nptn_jax._src.ops.cuda.calls import GROUP, MAX_TRANSFORMS, CudaCalls
from nptn_jax._src.ops.fused import partitioning, primitives
from nptn_jax._src.ops.geometry import Geometry

_MOST_INDICES = 2**30  # Indices within a channel or a node have 32 bits.


def why_unsupported(batch: int, nodes: tuple[int, ...], geometry: Geometry) -> str | None:
    """Why the kernel cannot serve a layer with `nodes` = (M, N, G)."""
    if len(geometry.window) > 2:
        return f"it takes 1-D and 2-D windows, got {geometry.window}"
    if nodes[-1] > MAX_TRANSFORMS:
        return f"it takes G up to {MAX_TRANSFORMS}, got {nodes[-1]}"
    axes = zip(geometry.input_shape, geometry.padding, strict=True)
    values = batch * math.prod(size + abs(low) + abs(high) for size, (low, high) in axes)
    if (size := max(values, geometry.taps * nodes[-1], *geometry.strides)) > _MOST_INDICES:
        return f"it takes {_MOST_INDICES:,} values in one channel of a batch, got {size:,}"
    return None


def why_unavailable() -> str | None:
    return build.load()


def pack_weights(kernel: jax.Array, bias: jax.Array) -> jax.Array:
    """To (M, groups, taps + 1, G, 4), with the bias as the last tap. Spare channels are zero."""
    inputs, outputs, transforms = bias.shape
    rows = jnp.concatenate([kernel.reshape(-1, *bias.shape), bias[None]])
    rows = jnp.pad(rows, [(0, 0), (0, 0), (0, -outputs % GROUP), (0, 0)])
    return rows.reshape(len(rows), inputs, -1, GROUP, transforms).transpose(1, 2, 0, 4, 3)


def convolve(
    x: jax.Array, kernel: jax.Array, bias: jax.Array, geometry: Geometry, biased: bool
) -> jax.Array:
    """x (B, *spatial, M), kernel (*window, M, N, G) and bias (M, N, G) to (B, *output, N).

    XLA rearranges and widens the arrays, so that it can fuse that with the neighbouring layers.
    The packed weights have a bias row, whether or not the layer is `biased`.
    """
    inputs, outputs, transforms = bias.shape
    partitionable = partitioning.outside_shard_map()
    calls = CudaCalls(geometry, len(x), inputs, outputs, transforms, partitionable)
    weights = pack_weights(kernel, bias).astype(jnp.float32)
    y = primitives.convolve(x.swapaxes(0, -1).astype(jnp.float32), weights, calls)
    return y.swapaxes(0, -1)
