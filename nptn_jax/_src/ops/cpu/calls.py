"""The CPU kernel's four foreign calls.

Scratch space is returned as further results, so that XLA reuses it and counts it.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from nptn_jax._src.errors import InputError
from nptn_jax._src.ops.cpu import build, choice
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
    """With `by_image` the winners are kept image by image, and not in the kernel's tiles.

    That costs a transposition in each call. In return they can be sharded, and their shape is known
    before the kernel is built.
    """

    name = platform = "cpu"
    kind: type[Layout]
    by_image: bool
    biased: bool  # The weights have a last row of filter biases.

    def layout(self, lanes: int | None = None) -> Layout:
        """For the built kernel. The shapes of x, y and the weights do not depend on `lanes`."""
        if lanes is None and (failure := build.load().failure):
            raise InputError(
                f"the CPU kernel is missing, so use implementation='blocked': {failure}"
            )
        sizes = (self.batch, self.inputs, self.outputs, self.transforms)
        return self.kind(self.geometry, *sizes, lanes or build.load().lanes, self.biased)

    def batch_axis(self, name: str) -> int:
        return 1

    def shape(self, name: str) -> tuple[int, ...]:
        if name == "no_winners":
            return (self.batch, 0)
        if name == "winners" and self.by_image:
            return self.layout(lanes=1).shape("winners_by_image")
        return self.layout(None if name == "winners" else 1).shape(name)

    def dtype(self, name: str) -> Any:
        return np.uint32 if name.endswith("winners") else np.float32

    def run(
        self, handler: str, operands: Sequence[jax.Array], results: Sequence[str], bias: bool
    ) -> list[jax.Array]:
        layout, problems = self.layout(), len(operands[0])
        if "no_winners" in results:  # No other call will depend on this one's layout.
            nodes = (self.inputs, self.outputs, self.transforms)
            kind = choice.faster_layout(self.geometry, self.batch, nodes, layout.lanes, False)
            layout = dataclasses.replace(self, kind=kind).layout()
        if self.by_image and handler != "forward":
            operands = [*operands[:2], layout.from_images(operands[2])]
        types = [
            jax.ShapeDtypeStruct((problems, *layout.shape(name)), self.dtype(name))
            for name in (*results, *_SCRATCH[handler])
        ]
        call = jax.ffi.ffi_call(f"nptn_{handler}", types)
        found = list(
            call(*layout.tables(), *operands, sizes=layout.sizes(problems), with_bias=bias)
        )
        if self.by_image and "winners" in results:
            found[1] = layout.by_image(found[1])
        return found[: len(results)]
