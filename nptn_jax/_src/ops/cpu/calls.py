"""The CPU kernel's four foreign calls.

Scratch space is returned as further results, so that XLA reuses it and counts it.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.errors import InputError
from nptn_jax._src.ops.cpu import build
from nptn_jax._src.ops.cpu.layout import Layout
from nptn_jax._src.ops.fused.calls import Calls

_SCRATCH = {
    "forward": ["packed_x"],
    "replay": ["packed_x"],
    "input_gradient": ["packed_x", "packed_y"],
    "weight_gradient": ["packed_x", "packed_y"],
}


@dataclasses.dataclass(frozen=True)
class CpuCalls(Calls):
    """With `by_image` the winners are kept as (B, M, words, pixels), and not in the kernel's tiles.

    That costs a transposition in each call. In return they can be sharded, and their shape is known
    before the kernel is built.
    """

    name = platform = "cpu"
    by_image: bool
    biased: bool  # The weights have a last row of filter biases.

    def layout(self, lanes: int | None = None) -> Layout:
        """For the built kernel. The shapes of x, y and the weights do not depend on `lanes`."""
        if lanes is None and (failure := build.load().failure):
            raise InputError(
                f"the CPU kernel is missing, so use implementation='blocked': {failure}"
            )
        sizes = (self.batch, self.inputs, self.outputs, self.transforms)
        return Layout(self.geometry, *sizes, lanes or build.load().lanes, self.biased)

    def batch_axis(self, name: str) -> int:
        return 1

    def shape(self, name: str) -> tuple[int, ...]:
        if name == "no_winners":
            return (self.batch, 0)
        if name == "winners" and self.by_image:
            _, inputs, words, _, _ = self.layout(lanes=1).shape(name)
            return (self.batch, inputs, words, math.prod(self.geometry.output_shape))
        return self.layout(None if name == "winners" else 1).shape(name)

    def dtype(self, name: str) -> Any:
        return np.uint32 if name.endswith("winners") else np.float32

    def run(
        self, handler: str, operands: Sequence[jax.Array], results: Sequence[str], bias: bool
    ) -> list[jax.Array]:
        layout, problems = self.layout(), len(operands[0])
        if self.by_image and handler != "forward":
            operands = [*operands[:2], _to_tiles(operands[2], layout)]
        types = [
            jax.ShapeDtypeStruct((problems, *layout.shape(name)), self.dtype(name))
            for name in (*results, *_SCRATCH[handler])
        ]
        call = jax.ffi.ffi_call(f"nptn_{handler}", types)
        found = list(
            call(*layout.tables(), *operands, sizes=layout.sizes(problems), with_bias=bias)
        )
        if self.by_image and "winners" in results:
            found[1] = _from_tiles(found[1], layout)
        return found[: len(results)]


def _from_tiles(winners: jax.Array, layout: Layout) -> jax.Array:
    """(problems, tiles, M, words, strip's pixels, lanes) to (problems, B, M, words, pixels)."""
    problems, tiles, inputs, words, pixels, lanes = winners.shape
    images = lanes // layout.strips
    winners = winners.reshape(*winners.shape[:-1], images, layout.strips)
    winners = winners.transpose(0, 1, 5, 2, 3, 6, 4)
    winners = winners.reshape(problems, tiles * images, inputs, words, layout.strips * pixels)
    return winners[:, : layout.batch, ..., : math.prod(layout.geometry.output_shape)]


def _to_tiles(winners: jax.Array, layout: Layout) -> jax.Array:
    tiles, inputs, words, pixels, lanes = layout.shape("winners")
    images, problems = lanes // layout.strips, len(winners)
    full = (problems, tiles * images, inputs, words, layout.strips * pixels)
    winners = jnp.pad(winners, [(0, a - b) for a, b in zip(full, winners.shape, strict=True)])
    winners = winners.reshape(problems, tiles, images, inputs, words, layout.strips, pixels)
    return jax.lax.collapse(winners.transpose(0, 1, 3, 4, 6, 2, 5), 5)
