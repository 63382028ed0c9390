"""The foreign calls on the tensor cores, and how their work is spread. See tf32_layout.cuh."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from nptn_jax._src.ops.cuda.calls import CudaCalls, ceil_div

MAX_TAPS, MAX_TRANSFORMS = 121, 16
PACK = 4  # images
_TILE, _SIDE, _SLAB, _STEP, _BUNDLE = 16, 8, 4, 4, 2  # kTile, kSide, kSlab, kStep and kBundle
_BLOCK_WARPS = 4  # kForwardWarps and kCorrelateWarps
_WARPS = 1584  # that an H100 holds at once
_LEAST_STEPS = 4
_SCRATCH_BYTES = 32 * 2**20  # for the gradients of the taps, to stay in an H100's L2 cache


def _power_of_two(most: int) -> int:
    return 2 ** (max(1, most).bit_length() - 1)


@dataclasses.dataclass(frozen=True)
class Tf32Calls(CudaCalls):
    """They multiply in TF32, as cuDNN does at default precision, and add in float32."""

    @property
    def tiles(self) -> int:
        return ceil_div(self.outputs, _TILE)

    @property
    def _chunks(self) -> int:
        return ceil_div(self.transforms, 4)

    @property
    def _rows(self) -> int:
        """Of a filter, as RowsOf in tf32_layout.cuh."""
        return (self.geometry.taps + _SLAB) // _SIDE * _SIDE + _SLAB

    def pack_weights(self, rows: jax.Array) -> jax.Array:
        _, tiles, chunks, slabs, width, *_ = self.shape("weights")
        spare = self._rows - len(rows), 0, -self.outputs % _TILE, 0
        rows = jnp.pad(jnp.roll(rows, 1, axis=0), [(0, count) for count in spare])
        rows = jnp.pad(rows, [(0, 0)] * 3 + [(0, chunks * width - self.transforms)], "edge")
        rows = rows.reshape(slabs, _SLAB, self.inputs, tiles, _TILE, chunks, width)
        return rows.transpose(2, 3, 5, 0, 6, 1, 4)

    def slices(self, problems: int) -> int:
        tasks = problems * ceil_div(self.packs(self.geometry.output_shape), _SIDE) * self.tiles
        return _power_of_two(min(ceil_div(_WARPS, tasks), self.inputs, _BLOCK_WARPS))

    def _warps_a_weight(self, problems: int) -> int:
        bundles = ceil_div(self.inputs, _BUNDLE if self._rows <= 2 * _SIDE else 1)
        parts = self._chunks * ceil_div(self._rows, 4 * _SIDE)
        wanted = _WARPS // (problems * bundles * self.tiles * parts)
        return max(1, min(wanted, self.packs(self.geometry.output_shape) // _STEP // _LEAST_STEPS))

    def sharers(self, problems: int) -> int:
        return _power_of_two(min(self._warps_a_weight(problems), _BLOCK_WARPS))

    def splits(self, problems: int) -> int:
        return self._warps_a_weight(problems) // self.sharers(problems)

    def scratch(self, problems: int) -> tuple[int, ...]:
        plane = (self.geometry.taps, *self.geometry.output_shape, self.batch)
        bundles = problems * ceil_div(self.inputs, _BUNDLE)
        rounds = ceil_div(bundles, max(1, _SCRATCH_BYTES // (4 * _BUNDLE * math.prod(plane))))
        return (ceil_div(bundles, rounds) * _BUNDLE, *plane)

    def shape(self, name: str) -> tuple[int, ...]:
        chunk = self._rows // _SLAB, ceil_div(self.transforms, self._chunks), _SLAB, _TILE
        weights = (self.inputs, self.tiles, self._chunks, *chunk)
        return weights if name == "weights" else super().shape(name)

    def run(
        self, handler: str, operands: Sequence[jax.Array], results: Sequence[str], bias: bool
    ) -> list[jax.Array]:
        """Blank images fill the last pack. That is done here, after XLA has sharded the batch."""
        weights_at = {"forward": 1, "replay": 1, "input_gradient": 0}.get(handler)
        if not (blank := -self.batch % PACK):
            operands = [  # Rounding the weights once spares every warp that reads them.
                jax.lax.reduce_precision(array, 8, 10) if i == weights_at else array
                for i, array in enumerate(operands)
            ]
            return super().run(handler, operands, results, bias)
        operands = [
            array if i == weights_at else jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, blank)])
            for i, array in enumerate(operands)
        ]
        filled = dataclasses.replace(self, batch=self.batch + blank)
        found = zip(results, filled.run(handler, operands, results, bias), strict=True)
        return [array if name == "weights" else array[..., : self.batch] for name, array in found]
