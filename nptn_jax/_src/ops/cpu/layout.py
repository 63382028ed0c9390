"""Chooses the kernel's memory layout for a call. layout.h describes how it is used."""

import dataclasses
import functools
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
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

    by_channel: ClassVar[bool] = False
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

    @property
    def per_word(self) -> int:
        return _ceil_div(self.outputs, self.words)

    @property
    def planes(self) -> tuple[int, int]:
        """The vectors of one packed channel of x, and of y."""
        return _plane(math.prod(self.strip_input)), _plane(math.prod(self.strip_output))

    def sizes(self, problems: int) -> np.ndarray:
        """The numbers that `ReadLayout` in layout.h reads, in its order."""
        geometry = self.geometry
        reads, writes = math.prod(self.strip_input), math.prod(self.strip_output)
        return np.array(
            [
                *(problems, self.batch, self.by_channel, self.strips, self.tiles),
                *(math.prod(geometry.input_shape), self.inputs, reads, self.planes[0]),
                *(math.prod(geometry.output_shape), self.outputs, writes, self.planes[1]),
                *(
                    geometry.taps,
                    self.transforms,
                    geometry.taps + self.biased,
                    self.chunks,
                    self.width,
                ),
                *(self.bits, self.words, self.per_word),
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
        writes = math.prod(self.strip_output)
        words = self.words if self.transforms > 1 else 0
        return {
            "x": (self.batch, math.prod(self.geometry.input_shape), m),
            "y": (self.batch, math.prod(self.geometry.output_shape), n),
            "weights": (rows, m, n, self.transforms),
            "packed_x": (self.tiles, m, self.planes[0], self.lanes),
            "packed_y": (self.tiles, n, self.planes[1], self.lanes),
            "winners": (self.tiles, m, words, writes, self.lanes),
            "winners_by_image": (self.batch, m, words, math.prod(self.geometry.output_shape)),
            "no_winners": (self.batch, 0),
        }[name]

    def by_image(self, winners: jax.Array) -> jax.Array:
        """(problems, tiles, M, words, strip's pixels, lanes) to (problems, B, M, words, pixels)."""
        problems, tiles, inputs, words, pixels, lanes = winners.shape
        images = lanes // self.strips
        winners = winners.reshape(*winners.shape[:-1], images, self.strips)
        winners = winners.transpose(0, 1, 5, 2, 3, 6, 4)
        winners = winners.reshape(problems, tiles * images, inputs, words, self.strips * pixels)
        return winners[:, : self.batch, ..., : math.prod(self.geometry.output_shape)]

    def from_images(self, winners: jax.Array) -> jax.Array:
        tiles, inputs, words, pixels, lanes = self.shape("winners")
        images, problems = lanes // self.strips, len(winners)
        full = (problems, tiles * images, inputs, words, self.strips * pixels)
        winners = jnp.pad(winners, [(0, a - b) for a, b in zip(full, winners.shape, strict=True)])
        winners = winners.reshape(problems, tiles, images, inputs, words, self.strips, pixels)
        return jax.lax.collapse(winners.transpose(0, 1, 3, 4, 6, 2, 5), 5)


class ChannelLayout(Layout):
    """With output channels in the lanes, as channel_layout.h describes."""

    by_channel = True
    strips = 1

    @property
    def blocks(self) -> int:
        return _ceil_div(self.outputs, self.lanes)

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def words(self) -> int:
        return _ceil_div(self.inputs, self.per_word) if self.transforms > 1 else 0

    @property
    def planes(self) -> tuple[int, int]:
        reads, writes = (self.batch * math.prod(s) for s in (self.strip_input, self.strip_output))
        return _plane(_ceil_div(reads, self.lanes)), _plane(writes)

    def shape(self, name: str) -> tuple[int, ...]:
        pixels = math.prod(self.geometry.output_shape)
        return {
            "packed_x": (self.inputs, self.planes[0], self.lanes),
            "packed_y": (self.blocks, self.planes[1], self.lanes),
            "winners": (self.words, self.blocks, self.planes[1], self.lanes),
            "winners_by_image": (self.batch, self.words, pixels, self.outputs),
        }.get(name) or super().shape(name)

    def by_image(self, winners: jax.Array) -> jax.Array:
        batch, words, pixels, outputs = self.shape("winners_by_image")
        shape = (len(winners), words, self.blocks, batch, pixels, self.lanes)
        winners = winners[:, :, :, : batch * pixels].reshape(shape).transpose(0, 3, 1, 4, 2, 5)
        return jax.lax.collapse(winners, 4)[..., :outputs]

    def from_images(self, winners: jax.Array) -> jax.Array:
        winners = jnp.pad(winners, [(0, 0)] * 4 + [(0, -self.outputs % self.lanes)])
        winners = winners.reshape(*winners.shape[:4], self.blocks, self.lanes)
        winners = jax.lax.collapse(winners.transpose(0, 2, 4, 1, 3, 5), 3, 5)
        return jnp.pad(winners, [*[(0, 0)] * 3, (0, self.planes[1] - winners.shape[3]), (0, 0)])
