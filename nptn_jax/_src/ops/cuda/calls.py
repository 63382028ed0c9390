"""The CUDA kernel's four foreign calls, and how their work is spread. layout.cuh has the layout."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.ops.fused.calls import Calls

GROUP = 4  # output channels
MAX_TRANSFORMS = 256

# Work is cut until there are about this many warps: four for each scheduler of an H100. It is not
# read from the device, so that the order of sums, and so every bit, depends on the shapes alone.
_WARPS = 2048
_WARP, _MOST_SLICES = 32, 4  # kWarp and kForwardWarps
_LEAST_STEPS = 4  # of a warp over its split, to repay adding up its lanes


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@dataclasses.dataclass(frozen=True)
class CudaCalls(Calls):
    """For windows of one or two axes. They compute in float32."""

    name = platform = "cuda"

    @property
    def groups(self) -> int:
        return ceil_div(self.outputs, GROUP)

    @property
    def tiles(self) -> int:
        """Of output channels, in the calls that are for the tensor cores."""
        return 0

    def pack_weights(self, rows: jax.Array) -> jax.Array:
        """From (taps + 1, M, N, G), with the bias as the last tap. Spare channels are zero."""
        rows = jnp.pad(rows, [(0, 0), (0, 0), (0, -self.outputs % GROUP), (0, 0)])
        rows = rows.reshape(len(rows), self.inputs, self.groups, GROUP, self.transforms)
        return rows.transpose(1, 2, 0, 4, 3)

    @property
    def pack(self) -> int:
        return 1 if self.batch % 4 else 4

    def packs(self, pixels: Sequence[int]) -> int:
        return math.prod(pixels) * self.batch // self.pack

    @property
    def _warps_a_channel(self) -> int:
        return ceil_div(self.packs(self.geometry.output_shape), _WARP)

    def slices(self, problems: int) -> int:
        """Warps that share the input channels of one output: a power of two."""
        wanted = ceil_div(_WARPS, problems * self._warps_a_channel * self.groups)
        return 2 ** (min(wanted, self.inputs, _MOST_SLICES).bit_length() - 1)

    def splits(self, problems: int) -> int:
        """Parts of the pixels. Each gives its own sum for a weight's gradient."""
        parts = ceil_div(self.transforms, 4) * ceil_div(self.geometry.taps + 1, 5)
        wanted = _WARPS // (problems * self.inputs * self.groups * parts)
        return max(1, min(wanted, self._warps_a_channel // _LEAST_STEPS))

    def sharers(self, problems: int) -> int:
        """Warps of one block that share a split: a power of two."""
        return 1

    def scratch(self, problems: int) -> tuple[int, ...]:
        """The shape of the input gradient's working space, which leads with input channels."""
        return (0,)

    def sizes(self, problems: int) -> np.ndarray:
        """The numbers that `ReadLayout` in layout.cuh reads, in its order."""
        g = self.geometry
        margins = [low for low, _ in g.padding]
        axes = zip(
            g.input_shape, g.output_shape, g.window, g.strides, g.dilation, margins, strict=True
        )
        rows, columns = [(1, 1, 1, 1, 1, 0), *axes][-2:]
        return np.array(
            [
                *(problems, self.batch, self.inputs, self.outputs, self.transforms, self.groups),
                *(g.taps, self.pack, self.batch // self.pack),
                *(self.packs(g.input_shape), self.packs(g.output_shape)),
                *(self.slices(problems), self.splits(problems), self.tiles),
                *(self.sharers(problems), self.scratch(problems)[0], *rows, *columns),
            ],
            np.int64,
        )

    def batch_axis(self, name: str) -> int:
        return len(self.shape(name))

    def shape(self, name: str) -> tuple[int, ...]:
        output = (*self.geometry.output_shape, self.batch)
        return {
            "x": (self.inputs, *self.geometry.input_shape, self.batch),
            "y": (self.outputs, *output),
            "weights": (self.inputs, self.groups, self.geometry.taps + 1, self.transforms, GROUP),
            "winners": (self.inputs, self.groups if self.transforms > 1 else 0, *output),
            "no_winners": (0, self.batch),
        }[name]

    def dtype(self, name: str) -> Any:
        if not name.endswith("winners"):
            return np.float32
        return (
            np.uint8 if self.transforms <= 4 else np.uint16 if self.transforms <= 16 else np.uint32
        )

    def run(
        self, handler: str, operands: Sequence[jax.Array], results: Sequence[str], bias: bool
    ) -> list[jax.Array]:
        problems = len(operands[0])
        types = [jax.ShapeDtypeStruct((problems, *self.shape(r)), self.dtype(r)) for r in results]
        if handler == "input_gradient":  # As a result, scratch space is reused and counted by XLA.
            types.append(jax.ShapeDtypeStruct(self.scratch(problems), np.float32))
        if by_split := handler == "weight_gradient":
            types = [jax.ShapeDtypeStruct((self.splits(problems), *types[0].shape), np.float32)]
        call = jax.ffi.ffi_call(f"nptn_cuda_{handler}", types)
        found = call(*operands, sizes=self.sizes(problems), with_bias=bias)
        return [found[0].sum(axis=0)] if by_split else list(found[: len(results)])
