"""Feeds a part's images to a device program, a fixed number of batches a call.

The images go to the devices once if they fit there, or else call by call. The host stays one call
ahead, and waits only for the call before. How steps are grouped into calls changes no result.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nptn_jax._src.data.dataset import Part
from nptn_jax._src.training import parallel
from nptn_jax._src.training.steps import Batches
from nptn_jax._src.training.stopping import Stop

# XLA differentiates a convolution ten times more slowly inside a loop on a CPU, so it gets none.
CPU_STEPS, ACCELERATOR_STEPS = 1, 32  # at most, in one call
HOST_RESIDENT_BYTES = 160 * 2**20  # On a CPU. An accelerator gives a quarter of its memory.
PIXEL_BYTES_PER_CALL = 16 * 2**20  # for each device, so that a signal is answered soon


def steps_per_call(num_batches: int, most: int) -> int:
    """The count, from half of `most` up, that pads the last call with the fewest idle steps."""
    if num_batches <= most:
        return num_batches
    return min(range(most, most // 2, -1), key=lambda steps: -num_batches % steps)


NOTHING, SAVE, STOP = range(3)  # what a host asks of all hosts; the highest request wins


class Feed:
    """For passes of `num_batches` batches over `part`.

    Feeds that are not `resident` never keep their images on the devices, so they share a program.
    """

    def __init__(
        self,
        part: Part,
        replicas: parallel.Replicas,
        batch_size: int,
        num_batches: int,
        resident: bool = True,
    ) -> None:
        self._part, self._replicas = part, replicas
        self._dtype = np.dtype(np.uint16 if part.preparation.is_deep else np.uint8)
        image_bytes = math.prod(part.image_shape) * self._dtype.itemsize
        memory = (replicas.local[0].memory_stats() or {}).get("bytes_limit")
        self._resident = None
        if resident and len(part) * image_bytes <= (memory // 4 if memory else HOST_RESIDENT_BYTES):
            images = np.concatenate(list(map(part.preparation.packed, part.chunks())))
            self._resident = replicas.replicate(images.reshape(len(part), -1))
        by_bytes = PIXEL_BYTES_PER_CALL * len(replicas.devices) // (batch_size * image_bytes)
        most = CPU_STEPS if replicas.local[0].platform == "cpu" else ACCELERATOR_STEPS
        self.steps = steps_per_call(num_batches, max(1, min(most, by_bytes)))

    def batches(self, ids: np.ndarray) -> Batches:
        """For the global batches `ids` (up to `steps`, B), in which -1 is padding."""
        count = len(ids)
        ids = np.pad(ids.astype(np.int32), [(0, self.steps - count), (0, 0)], constant_values=-1)
        ids = self._replicas.split(ids)
        images, rows = self._resident, np.maximum(ids, 0)
        labels = self._part.labels[rows]
        if images is None:
            shape = self._part.image_shape
            gathered = np.zeros((*ids.shape, *shape), self._dtype)
            taken = self._part.preparation.packed(self._part.take(rows[:, :count].ravel()))
            gathered[:, :count] = taken.reshape(len(ids), count, ids.shape[2], *shape)
            images = self._replicas.put(gathered.reshape(len(ids), -1, math.prod(shape)))
            rows = np.broadcast_to(
                np.arange(ids[0].size, dtype=np.int32).reshape(ids.shape[1:]), ids.shape
            )
        return Batches(images, rows, labels, ids)

    def run(
        self,
        call: Callable[[Batches, np.ndarray], Any],
        ids: np.ndarray,
        request: Callable[[], int],
    ) -> Iterator[tuple[int, Any, bool]]:
        """For the batches `ids` (any, B), yields each call's steps, output, and whether to save.

        `call(batches, request)` returns, without waiting, its output and the highest request of
        any host. So all hosts save, or raise `Stop`, after the same call.
        """
        pending = None
        while len(ids) or pending:
            finished, pending = pending, None
            if len(ids):
                now, ids = ids[: self.steps], ids[self.steps :]
                batches = self.batches(now)
                pending = (len(now), call(batches, np.full(len(batches.ids), request(), np.int32)))
            if finished:
                output, agreed = parallel.first(finished[1])
                if agreed == STOP:
                    raise Stop
                yield finished[0], output, agreed == SAVE
