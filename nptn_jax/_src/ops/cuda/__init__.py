"""The fused CUDA implementation."""

import functools
import math

import jax
import jax.numpy as jnp

from nptn_jax._src.ops.cuda import build, first_use
from nptn_jax._src.ops.cuda.calls import MAX_TRANSFORMS, CudaCalls
from nptn_jax._src.ops.fused import cache, partitioning, primitives
from nptn_jax._src.ops.geometry import Geometry

_MOST_INDICES = 2**30  # Indices within a channel or a node have 32 bits.
_given_up: str | None = None  # why this process uses no kernel, though it may have one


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


@functools.cache
def _why_unusable() -> str | None:
    try:
        library = build.load()
    except cache.BuildError as error:
        return str(error)
    return first_use.why_untrusted(library, build.gpus(), convolve)


def why_unavailable() -> str | None:
    """Why this machine has no kernel. The first call builds and checks it."""
    return _given_up or _why_unusable()


def give_up(reason: str) -> None:
    """From now on, this process does without the kernel."""
    global _given_up
    _given_up = reason
    jax.clear_caches()


def allows_tf32(precision: jax.lax.PrecisionLike) -> bool:
    """Whether XLA multiplies in TF32 at the precision that is set. Algorithms get float32."""
    if precision is None:
        precision = jax.config.jax_default_matmul_precision or "default"  # type: ignore[attr-defined]
    return all(
        one in ("default", "fastest", "bfloat16", "high", "bfloat16_3x", "tensorfloat32")
        or one in (jax.lax.Precision.DEFAULT, jax.lax.Precision.HIGH)
        for one in (precision if isinstance(precision, tuple | list) else [precision])
    )


def weight_rows(kernel: jax.Array, bias: jax.Array) -> jax.Array:
    """(taps + 1, M, N, G), with the bias as the last tap."""
    return jnp.concatenate([kernel.reshape(-1, *bias.shape), bias[None]])


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    geometry: Geometry,
    kind: type[CudaCalls],
) -> jax.Array:
    """x (B, *spatial, M), kernel (*window, M, N, G) and bias (M, N, G) to (B, *output, N).

    XLA rearranges and widens the arrays, so that it can fuse that with the neighbouring layers.
    `kind` chooses the float32 routines, or those of the tensor cores.
    """
    inputs, outputs, transforms = bias.shape
    partitionable = partitioning.outside_shard_map()
    calls = kind(geometry, len(x), inputs, outputs, transforms, partitionable)
    weights = calls.pack_weights(weight_rows(kernel, bias)).astype(jnp.float32)
    y = primitives.convolve(x.swapaxes(0, -1).astype(jnp.float32), weights, calls)
    return y.swapaxes(0, -1)
