"""Feeds a part's images to a device program, a fixed number of batches a call.

The images go to an accelerator once if they fit there, or else call by call. The host stays one
call ahead, and waits only for the call before. How steps are grouped into calls changes no result.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nptn_jax._src.data.dataset import Part
from nptn_jax._src.launch.stopping import Stop
from nptn_jax._src.training import parallel
from nptn_jax._src.training.steps import Batches

# XLA differentiates a convolution ten times more slowly inside a loop on a CPU, so it gets none.
CPU_STEPS, ACCELERATOR_STEPS = 1, 32  # at most, in one call
HOST_RESIDENT_BYTES = 160 * 2**20  # On a CPU. An accelerator gives a quarter of its memory.
PIXEL_BYTES_PER_CALL = 16 * 2**20  # for each device, so that a signal is answered soon


def device_memory(device: Any) -> int | None:
    return (device.memory_stats() or {}).get("bytes_limit")


def _rounded_up(count: int) -> int:
    """By under a quarter, so that sets of about one size, such as folds, share a program."""
    return count + -count % 2 ** max(0, count.bit_length() - 3)


def steps_per_call(num_batches: int, most: int) -> int:
    """Equal calls leave the fewest idle steps in the last."""
    return min(most, _rounded_up(math.ceil(num_batches / math.ceil(num_batches / most))))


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
        memory = device_memory(replicas.local[0])
        self._resident = self._in_memory = None
        rows = _rounded_up(len(part)) if memory else len(part)
        if resident and rows * image_bytes <= (memory // 4 if memory else HOST_RESIDENT_BYTES):
            images = np.concatenate(list(map(part.preparation.packed, part.chunks())))
            if memory:
                images = np.pad(images.reshape(len(part), -1), [(0, rows - len(part)), (0, 0)])
                self._resident = replicas.replicate(images)
            else:
                self._in_memory = images
        by_bytes = PIXEL_BYTES_PER_CALL * len(replicas.devices) // (batch_size * image_bytes)
        most = CPU_STEPS if replicas.local[0].platform == "cpu" else ACCELERATOR_STEPS
        self.steps = steps_per_call(num_batches, max(1, min(most, by_bytes)))

    def _packed(self, rows: np.ndarray) -> np.ndarray:
        if self._in_memory is not None:
            return self._in_memory[rows]
        return self._part.preparation.packed(self._part.take(rows))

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
            taken = self._packed(rows[:, :count].ravel())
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
