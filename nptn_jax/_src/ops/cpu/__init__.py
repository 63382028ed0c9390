"""The fused C++ implementation."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from nptn_jax._src.ops.cpu import build, choice, pointwise
from nptn_jax._src.ops.cpu.calls import CpuCalls
from nptn_jax._src.ops.fused import partitioning, primitives
from nptn_jax._src.ops.geometry import Geometry

_USUAL_LANES, _MOST_LANES = 8, 16


def why_unsupported(batch: int, nodes: tuple[int, ...], geometry: Geometry) -> str | None:
    """Why the kernel cannot serve these sizes. Its index tables hold 32 bits."""
    axes = zip(geometry.input_shape, geometry.padding, strict=True)
    pixels = math.prod(size + max(low, 0) + max(high, 0) for size, (low, high) in axes)
    return f"an image of {pixels:,} padded pixels is too large" if pixels >= 2**31 else None


def why_unavailable() -> str | None:
    """Why this machine has no kernel. One with an accelerator builds it only once it is lowered."""
    return build.load().failure if jax.default_backend() == "cpu" else build.why_no_compiler()


def convolve(
    x: jax.Array, kernel: jax.Array, bias: jax.Array, geometry: Geometry, biased: bool
) -> jax.Array:
    """x (B, *spatial, M), kernel (*window, M, N, G) and bias (M, N, G) to (B, *output, N).

    Unless it is `biased`, the bias is zero, and the kernel is used where it lies.
    """
    if geometry.taps == 1 and not biased:
        return pointwise.convolve(x, kernel, geometry)
    rows, longest = geometry.output_shape[0], max(geometry.output_shape)
    if len(x) * rows < _MOST_LANES and longest >= 4 * rows:  # Strips of rows could not fill them.
        axis = geometry.output_shape.index(longest)
        order = [axis, *range(1, axis), 0, *range(axis + 1, len(geometry.window))]
        turned = Geometry(*(tuple(f[i] for i in order) for f in dataclasses.astuple(geometry)))
        y = convolve(x.swapaxes(1, 1 + axis), kernel.swapaxes(0, axis), bias, turned, biased)
        return y.swapaxes(1, 1 + axis)
    on_cpu = jax.default_backend() == "cpu"
    partitionable = on_cpu and jax.device_count() > 1 and partitioning.outside_shard_map()
    by_image = partitionable or not on_cpu
    inputs, outputs, transforms = bias.shape
    lanes = build.load().lanes if on_cpu else _USUAL_LANES
    kind = choice.faster_layout(geometry, len(x), bias.shape, lanes, with_gradients=True)
    calls = CpuCalls(
        geometry, len(x), inputs, outputs, transforms, partitionable, kind, by_image, biased
    )
    weights = kernel.reshape(geometry.taps, *bias.shape)
    weights = (jnp.concatenate([weights, bias[None]]) if biased else weights).astype(jnp.float32)
    y = primitives.convolve(x.reshape(calls.shape("x")).astype(jnp.float32), weights, calls)
    return y.reshape(len(x), *geometry.output_shape, outputs)
