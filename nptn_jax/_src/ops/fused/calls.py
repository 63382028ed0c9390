"""What the primitives need to know of a kernel."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax

from nptn_jax._src.ops.geometry import Geometry

# The foreign function that computes each array. "forward" also chooses the winners.
HANDLERS = {
    "forward": "forward",
    "y": "replay",
    "x": "input_gradient",
    "weights": "weight_gradient",
}


@dataclasses.dataclass(frozen=True)
class Calls(abc.ABC):
    """A kernel's foreign calls for `batch` images, M inputs, N outputs and G transforms.

    The arrays are named "x", "weights", "y" and "winners". Each leads with an axis of independent
    problems, from `vmap` or feature groups; the kernel chooses the rest of its layout.
    """

    name: ClassVar[str]
    platform: ClassVar[str]

    geometry: Geometry
    batch: int
    inputs: int
    outputs: int
    transforms: int
    partitionable: bool  # XLA may cut every array but the weights along its `batch_axis`

    @abc.abstractmethod
    def batch_axis(self, name: str) -> int:
        """Of an array other than the weights, with the axis of problems counted."""

    @abc.abstractmethod
    def shape(self, name: str) -> tuple[int, ...]:
        """For one problem. "no_winners" is an empty stand-in for the winners."""

    @abc.abstractmethod
    def dtype(self, name: str) -> Any: ...

    @abc.abstractmethod
    def run(
        self, handler: str, operands: Sequence[jax.Array], results: Sequence[str], bias: bool
    ) -> list[jax.Array]:
        """Calls one of the `HANDLERS`, and returns the arrays named by `results`."""
