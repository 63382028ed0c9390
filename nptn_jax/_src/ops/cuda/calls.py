"""The CUDA kernel's four foreign calls, and how their work is spread. layout.cuh has the layout."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from nptn_jax._src.ops.fused.calls import Calls

GROUP = 4  # output channels
MAX_TRANSFORMS = 256

# Work is cut until there are about this many warps: four for each scheduler of an H100. It is not
# read from the device, so that the order of sums, and so every bit, depends on the shapes alone.
_WARPS = 2048
_WARP, _MOST_SLICES = 32, 4  # kWarp and kForwardWarps
_LEAST_STEPS = 4  # of a warp over its split, to repay adding up its lanes


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@dataclasses.dataclass(frozen=True)
class CudaCalls(Calls):
    """For windows of one or two axes."""

    name = platform = "cuda"

    @property
    def groups(self) -> int:
        return _ceil_div(self.outputs, GROUP)

    @property
    def pack(self) -> int:
        return 1 if self.batch % 4 else 4

    def _packs(self, pixels: Sequence[int]) -> int:
        return math.prod(pixels) * self.batch // self.pack

    @property
    def _warps_a_channel(self) -> int:
        return _ceil_div(self._packs(self.geometry.output_shape), _WARP)

    def slices(self, problems: int) -> int:
        """Warps that share the input channels of one output: a power of two."""
        wanted = _ceil_div(_WARPS, problems * self._warps_a_channel * self.groups)
        return 2 ** (min(wanted, self.inputs, _MOST_SLICES).bit_length() - 1)

    def splits(self, problems: int) -> int:
        """Warps that share the pixels of one weight's gradient."""
        parts = _ceil_div(self.transforms, 4) * _ceil_div(self.geometry.taps + 1, 5)
        wanted = _WARPS // (problems * self.inputs * self.groups * parts)
        return max(1, min(wanted, self._warps_a_channel // _LEAST_STEPS))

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
                *(self._packs(g.input_shape), self._packs(g.output_shape)),
                *(self.slices(problems), self.splits(problems), *rows, *columns),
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
        if handler == "weight_gradient":  # As a result, scratch space is reused and counted by XLA.
            splits = self.splits(problems)
            types.append(jax.ShapeDtypeStruct((splits * (splits > 1), *types[0].shape), np.float32))
        call = jax.ffi.ffi_call(f"nptn_cuda_{handler}", types)
        return list(call(*operands, sizes=self.sizes(problems), with_bias=bias))[: len(results)]
