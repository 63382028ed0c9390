"""Chooses the kernel's memory layout for a call. layout.h describes how it is used."""

import dataclasses
import functools
import math

import numpy as np

from nptn_jax._src.ops.geometry import Geometry


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _plane(positions: int) -> int:
    """Pads a packed plane, so that channels do not compete for the same cache sets."""
    return positions + (2 - positions) % 4


def _flat_indices(axes: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Row-major indices of the grid `axes` in `shape`, with -1 outside it."""
    grid = np.meshgrid(*axes, indexing="ij")
    inside = np.all([(g >= 0) & (g < size) for g, size in zip(grid, shape, strict=True)], axis=0)
    flat = np.ravel_multi_index(tuple(grid), shape, mode="clip")
    return np.where(inside, flat, -1).astype(np.int32).ravel()


@dataclasses.dataclass(frozen=True)
class Layout:
    """Sizes and index tables for `batch` images, M inputs, N outputs and G transforms."""

    geometry: Geometry
    batch: int
    inputs: int
    outputs: int
    transforms: int
    lanes: int
    biased: bool = True

    @functools.cached_property
    def strips(self) -> int:
        """Strips an image: the power of two that leaves the least work, overlap included."""

        def work(strips: int) -> float:
            rows = _ceil_div(self.geometry.output_shape[0], strips)
            return _ceil_div(self.batch * strips, self.lanes) * (rows + 0.25)

        return min((2**i for i in range(self.lanes.bit_length())), key=work)

    @property
    def tiles(self) -> int:
        return _ceil_div(self.batch * self.strips, self.lanes)

    @property
    def strip_output(self) -> tuple[int, ...]:
        rows, *rest = self.geometry.output_shape
        return (_ceil_div(rows, self.strips), *rest)

    @property
    def strip_input(self) -> tuple[int, ...]:
        axes = zip(self.strip_output, self.geometry.strides, self.geometry.extent, strict=True)
        return tuple((size - 1) * stride + extent for size, stride, extent in axes)

    @property
    def chunks(self) -> int:
        return _ceil_div(self.transforms, 4)

    @property
    def width(self) -> int:
        return _ceil_div(self.transforms, self.chunks)

    @property
    def bits(self) -> int:
        return 2 + (self.chunks - 1).bit_length()

    @property
    def words(self) -> int:
        return _ceil_div(self.outputs, 32 // self.bits)

    def sizes(self, problems: int) -> np.ndarray:
        """The numbers that `ReadLayout` in layout.h reads, in its order."""
        geometry = self.geometry
        reads, writes = math.prod(self.strip_input), math.prod(self.strip_output)
        return np.array(
            [
                *(problems, self.batch, self.strips, self.tiles),
                *(math.prod(geometry.input_shape), self.inputs, reads, _plane(reads)),
                *(math.prod(geometry.output_shape), self.outputs, writes, _plane(writes)),
                *(
                    geometry.taps,
                    self.transforms,
                    geometry.taps + self.biased,
                    self.chunks,
                    self.width,
                ),
                *(self.bits, self.words, _ceil_div(self.outputs, self.words)),
            ],
            np.int64,
        )

    def tables(self) -> list[np.ndarray]:
        """Each strip's input and output pixels, the taps' offsets, and the windows' corners."""
        geometry = self.geometry

        def grid(shape: tuple[int, ...], steps: tuple[int, ...]) -> np.ndarray:
            axes = [np.arange(size) * step for size, step in zip(shape, steps, strict=True)]
            return _flat_indices(axes, self.strip_input)

        def pixels(
            strip: tuple[int, ...], origin: list[int], rows: int, image: tuple[int, ...]
        ) -> np.ndarray:
            top, *rest = (np.arange(size) + at for size, at in zip(strip, origin, strict=True))
            return np.stack(
                [_flat_indices([top + i * rows, *rest], image) for i in range(self.strips)]
            )

        rows, corner = self.strip_output[0], [-low for low, _ in geometry.padding]
        inputs = pixels(self.strip_input, corner, rows * geometry.strides[0], geometry.input_shape)
        # Spare windows fill the last strips. Their gradient is zero, but that times a NaN is not,
        # so the rows that only they would read are left out.
        for i, strip in enumerate(inputs.reshape(self.strips, self.strip_input[0], -1)):
            tops = np.arange(min(rows, geometry.output_shape[0] - i * rows)) * geometry.strides[0]
            read = np.add.outer(tops, np.arange(geometry.window[0]) * geometry.dilation[0])
            strip[~np.isin(np.arange(len(strip)), read)] = -1
        return [
            inputs,
            pixels(self.strip_output, [0] * len(corner), rows, geometry.output_shape),
            grid(geometry.window, geometry.dilation),
            grid(self.strip_output, geometry.strides),
        ]

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a named buffer, for one problem."""
        m, n, rows = self.inputs, self.outputs, self.geometry.taps + self.biased
        reads, writes = math.prod(self.strip_input), math.prod(self.strip_output)
        words = self.words if self.transforms > 1 else 0
        return {
            "x": (self.batch, math.prod(self.geometry.input_shape), m),
            "y": (self.batch, math.prod(self.geometry.output_shape), n),
            "weights": (rows, m, n, self.transforms),
            "packed_x": (self.tiles, m, _plane(reads), self.lanes),
            "packed_y": (self.tiles, n, _plane(writes), self.lanes),
            "winners": (self.tiles, m, words, writes, self.lanes),
            "no_winners": (self.batch, 0),
        }[name]
