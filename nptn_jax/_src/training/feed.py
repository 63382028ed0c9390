"""Brings a part's images to the devices: once if they fit there, or else call by call."""

import math

import numpy as np

from nptn_jax._src.data.dataset import Part
from nptn_jax._src.training.parallel import Replicas
from nptn_jax._src.training.steps import Batches

# XLA differentiates a convolution ten times more slowly inside a loop on a CPU, so it gets none.
CPU_STEPS, ACCELERATOR_STEPS = 1, 128  # at most, in one call
HOST_RESIDENT_BYTES = 160 * 2**20  # On a CPU. An accelerator gives a quarter of its memory.
STREAMED_BYTES_PER_CALL = 16 * 2**20


class Feed:
    """Makes the `Batches` of each call. `capacity` is the most steps that one call can hold."""

    def __init__(self, part: Part, replicas: Replicas, batch_size: int) -> None:
        self._part, self._replicas = part, replicas
        image_bytes = self._image_bytes = math.prod(part.image_shape)
        memory = (replicas.local[0].memory_stats() or {}).get("bytes_limit")
        fits = len(part) * image_bytes <= (memory // 4 if memory else HOST_RESIDENT_BYTES)
        self._resident = replicas.replicate(part.images.reshape(len(part), -1)) if fits else None
        streamed = max(
            1, STREAMED_BYTES_PER_CALL * len(replicas.devices) // (batch_size * image_bytes)
        )
        most = CPU_STEPS if replicas.local[0].platform == "cpu" else ACCELERATOR_STEPS
        self.capacity = most if fits else min(most, streamed)

    def batches(self, ids: np.ndarray) -> Batches:
        """For the global batches `ids` (steps, B), in which -1 is padding."""
        count = len(ids)
        ids = np.pad(ids.astype(np.int32), [(0, self.capacity - count), (0, 0)], constant_values=-1)
        ids = self._replicas.split(ids)
        images, rows = self._resident, np.maximum(ids, 0)
        labels = self._part.labels[rows]
        if images is None:
            gathered = np.zeros((*ids.shape, *self._part.image_shape), np.uint8)
            gathered[:, :count] = self._part.take(rows[:, :count])
            images = self._replicas.put(gathered.reshape(len(ids), -1, self._image_bytes))
            rows = np.broadcast_to(
                np.arange(ids[0].size, dtype=np.int32).reshape(ids.shape[1:]), ids.shape
            )
        return Batches(images, rows, labels, ids, np.full(len(ids), count, np.int32))
