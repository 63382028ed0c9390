"""The fused C++ implementation."""

import jax
import jax.numpy as jnp

from nptn_jax._src.ops.cpu import build
from nptn_jax._src.ops.cpu.layout import Layout
from nptn_jax._src.ops.cpu.primitives import forward_p
from nptn_jax._src.ops.geometry import Geometry


def why_unsupported(x: jax.Array, kernel: jax.Array) -> str | None:
    """The reason why the kernel cannot serve these arrays, if there is one."""
    if x.dtype.itemsize > 4:
        return f"it computes in float32, and the arrays are {x.dtype}"
    if any(jax.export.is_symbolic_dim(size) for size in x.shape):
        return f"it needs fixed sizes, and x has shape {x.shape}"
    if any(axis for array in (x, kernel) for axis in jax.typeof(array).sharding.spec):
        return "it cannot be partitioned over explicit mesh axes; call it inside shard_map"
    return None


def _pack_weights(kernel: jax.Array, bias: jax.Array, layout: Layout) -> jax.Array:
    """To (M, N, chunks, taps + 1, width), with the bias as each filter's last row."""

    def pack(rows: jax.Array) -> jax.Array:
        # Spare slots repeat the last filter, which wins the tie, so they are never chosen.
        spare = layout.chunks * layout.width - layout.transforms
        rows = jnp.concatenate([rows] + [rows[..., -1:]] * spare, axis=-1)
        rows = rows.reshape(-1, layout.inputs, layout.outputs, layout.chunks, layout.width)
        return jnp.moveaxis(rows, 0, 3)

    return jnp.concatenate([pack(kernel), pack(bias)], axis=3)


def convolve(x: jax.Array, kernel: jax.Array, bias: jax.Array, geometry: Geometry) -> jax.Array:
    """x (B, *spatial, M), kernel (*window, M, N, G) and bias (M, N, G) to (B, *output, N)."""
    inputs, outputs, transforms = bias.shape
    layout = Layout(geometry, len(x), inputs, outputs, transforms, build.load().lanes)
    weights = _pack_weights(kernel, bias, layout).astype(jnp.float32)
    x = x.reshape(layout.shape("x")).astype(jnp.float32)
    y, _ = forward_p.bind(x[None], weights[None], layout=layout, winners="no_winners")
    return y.reshape(len(x), *geometry.output_shape, outputs)
