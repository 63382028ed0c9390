"""The four foreign calls. Every array has a leading axis of independent problems.

Scratch space is returned as further results, so that XLA reuses it and counts it.
"""

import jax
import numpy as np

from nptn_jax._src.ops.cpu.layout import Layout

# What each wanted array is computed by, and the scratch space that this needs.
_GIVEN_WINNERS = {
    "y": ("nptn_replay", "packed_x"),
    "x": ("nptn_input_gradient", "packed_x", "packed_y"),
    "weights": ("nptn_weight_gradient", "packed_x", "packed_y"),
}


def dtype_of(name: str) -> type:
    return np.uint32 if name.endswith("winners") else np.float32


def _call(
    handler: str, results: list[str], operands: tuple[jax.Array, ...], layout: Layout, bias: bool
) -> list[jax.Array]:
    problems = operands[0].shape[0]
    types = [jax.ShapeDtypeStruct((problems, *layout.shape(r)), dtype_of(r)) for r in results]
    call = jax.ffi.ffi_call(handler, types)
    return list(call(*layout.tables(), *operands, sizes=layout.sizes(problems), with_bias=bias))


def forward(*operands: jax.Array, layout: Layout, winners: str) -> list[jax.Array]:
    """(x, weights) to y and the buffer named by `winners`."""
    y, _, chosen = _call("nptn_forward", ["y", "packed_x", winners], operands, layout, True)
    return [y, chosen]


def given_winners(*operands: jax.Array, layout: Layout, wanted: str, bias: bool) -> jax.Array:
    """Two of (x, weights, y), in that order, and the winners, to the third."""
    handler, *scratch = _GIVEN_WINNERS[wanted]
    return _call(handler, [wanted, *scratch], operands, layout, bias)[0]
