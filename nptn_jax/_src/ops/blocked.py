"""The layer in plain JAX, a block of input channels at a time.

Each block is one batched matrix product, recomputed in the backward pass, so the responses of
all M * N * G filters are never kept. The batch axis is never sliced or looped over, and is the
major part where it is merged, so a sharded batch stays sharded.

A block has as many channels as fit a budget: a 64th of a GPU's memory (at least 64 MiB), 8 MiB on
a TPU and 1 MiB on a CPU. The accelerators' budgets are untimed.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp

from nptn_jax._src.ops import reference
from nptn_jax._src.ops.best import MOST_AT_ONCE, chunk_size, first_max, in_chunks, later_if_larger
from nptn_jax._src.ops.geometry import Geometry

# Bytes of patches and responses in one block. A CPU is fastest on what stays in its cache; an
# accelerator wants few, large launches. A TPU pads arrays to whole tiles, which multiplies them.
CPU_BUDGET = 2**20
TPU_BUDGET = 2**23
LEAST_GPU_BUDGET = 2**26


def gpu_budget() -> int:
    """A 64th of the GPU's memory, to a power of two so that like devices compute alike."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 1)
    return max(LEAST_GPU_BUDGET, 2 ** round(math.log2(limit / 64)))


def patches(x: jax.Array, geometry: Geometry) -> jax.Array:
    """(channels, B, *spatial) to (channels, taps, B * pixels), one spatial axis at a time."""
    margins = [(0, 0, 0), (0, 0, 0), *((low, high, 0) for low, high in geometry.padding)]
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), margins)
    rank = len(geometry.window)
    axes = zip(
        geometry.window, geometry.dilation, geometry.strides, geometry.output_shape, strict=True
    )
    for axis, (size, dilation, stride, outputs) in enumerate(axes):
        span = (outputs - 1) * stride + 1
        starts = range(0, size * dilation, dilation)
        shifted = [jax.lax.slice_in_dim(x, i, i + span, stride, 2 + 2 * axis) for i in starts]
        x = jnp.stack(shifted, axis=1 + axis)
    return jax.lax.collapse(jax.lax.collapse(x, 1, 1 + rank), 2)


def _block_output(
    x: jax.Array,
    filters: jax.Array,
    bias: jax.Array,
    geometry: Geometry,
    precision: jax.lax.PrecisionLike,
) -> jax.Array:
    """x (m, B, *spatial), filters (m, G, N, taps) and bias (m, G, N) to (N, B * pixels)."""
    dtype = jnp.float64 if x.dtype == jnp.float64 else jnp.float32
    columns = patches(x, geometry)

    def maxima(filters: jax.Array, bias: jax.Array) -> jax.Array:
        scores = jnp.einsum(
            "mft,mtp->mfp",
            jax.lax.collapse(filters, 1, 3),
            columns,
            precision=precision,
            preferred_element_type=dtype,
        )
        scores = scores.reshape(*bias.shape, scores.shape[-1]) + bias.astype(dtype)[..., None]
        return first_max(scores, 1)

    if bias.shape[1] <= MOST_AT_ONCE:
        return maxima(filters, bias).sum(axis=0)
    filters, bias = (in_chunks(array, 1).swapaxes(0, 1) for array in (filters, bias))
    best, _ = jax.lax.scan(
        lambda best, chunk: (later_if_larger([best], [maxima(*chunk)])[0], None),
        maxima(filters[0], bias[0]),
        (filters[1:], bias[1:]),
    )
    return best.sum(axis=0)


def _channel_by_channel(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    geometry: Geometry,
    precision: jax.lax.PrecisionLike,
) -> jax.Array:
    """For images of symbolic size, which a convolution takes and slicing does not."""
    margins = [(low, high, 0) for low, high in ((0, 0), *geometry.padding, (0, 0))]
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), margins)
    geometry = dataclasses.replace(geometry, padding=((0, 0),) * len(geometry.window))

    def channel(m: int | jax.Array) -> jax.Array:
        plane, filters, biases = (
            jax.lax.dynamic_slice_in_dim(array, m, 1, array.ndim - from_end)
            for array, from_end in ((x, 1), (kernel, 3), (bias, 3))
        )
        return first_max(reference.responses(plane, filters, biases, geometry, precision), -1)[
            ..., 0, :
        ]

    return jax.lax.fori_loop(1, len(bias), lambda m, total: total + channel(m), channel(0))


def block_size(batch: int, nodes: tuple[int, ...], geometry: Geometry, budget: int) -> int:
    """Input channels a block, for a layer with `nodes` = (M, N, G)."""
    if jax.export.is_symbolic_dim(batch):
        return 1
    inputs, outputs, transforms = nodes
    # A chunk's responses, and a byte for the outcome of each comparison in the other chunks.
    node = 3 * chunk_size(transforms) + transforms
    each = batch * math.prod(geometry.output_shape) * (4 * geometry.taps + outputs * node)
    blocks = math.ceil(inputs / max(1, budget // each))
    return math.ceil(inputs / blocks)


def convolve(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    geometry: Geometry,
    precision: jax.lax.PrecisionLike,
    budget: int,
) -> jax.Array:
    """x (B, *spatial, M), kernel (*window, M, N, G) and bias (M, N, G) to (B, *output, N)."""
    if any(map(jax.export.is_symbolic_dim, geometry.input_shape)):
        return _channel_by_channel(x, kernel, bias, geometry, precision)
    inputs, size = len(bias), block_size(x.shape[0], bias.shape, geometry, budget)
    filters = kernel.reshape(-1, *bias.shape).transpose(1, 3, 2, 0)
    operands = (jnp.moveaxis(x, -1, 0), filters, bias.swapaxes(1, 2))
    shape = (x.shape[0], *geometry.output_shape, bias.shape[1])
    block = functools.partial(_block_output, geometry=geometry, precision=precision)
    if size == inputs:
        return jax.checkpoint(block)(*operands).T.reshape(shape)

    def in_blocks(array: jax.Array) -> jax.Array:
        # Channels of zeros fill the last block, and add nothing.
        array = jnp.pad(array, [(0, -inputs % size)] + [(0, 0)] * (array.ndim - 1))
        return array.reshape(len(array) // size, size, *array.shape[1:])

    def add_block(total: jax.Array, part: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        return total + jax.checkpoint(block, prevent_cse=False)(*part), None

    # The zeros take their sharding from a block's output, which XLA then discards.
    zeros = jnp.zeros_like(block(*(jax.lax.stop_gradient(array[:1]) for array in operands)))
    total, _ = jax.lax.scan(add_block, zeros, tuple(map(in_blocks, operands)))
    return total.T.reshape(shape)
