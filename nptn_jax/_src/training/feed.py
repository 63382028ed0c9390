"""Feeds a cohort's images to a compiled program, a fixed number of batches a call.

The images go to an accelerator once if they fit there, or else call by call. The host stays one
call ahead, and waits only for the call before. How steps are grouped into calls changes no result.
"""

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nptn_jax._src.data.dataset import Part
from nptn_jax._src.data.pool import ImagePool
from nptn_jax._src.training.placement import Placement
from nptn_jax._src.training.steps import Batch

# XLA differentiates a convolution ten times more slowly inside a loop on a CPU, so it gets none.
CPU_STEPS, ACCELERATOR_STEPS = 1, 32  # at most, in one call
HOST_RESIDENT_BYTES = 160 * 2**20  # On a CPU. An accelerator gives a quarter of its memory.
PIXEL_BYTES_PER_CALL = 16 * 2**20  # for each slot, so that a signal is answered soon
PADDING = -1  # in place of an example's id


class Request(enum.IntEnum):
    """What a host asks of all hosts. The highest request wins."""

    NOTHING = 0
    SAVE = 1
    STOP = 2


class Completed(NamedTuple):
    """A call that the devices have finished."""

    ids: np.ndarray  # (members, K, B): the examples that it had
    outputs: list[Any]  # for each member, on the host
    request: Request


def device_memory(device: jax.Device) -> int | None:
    """Returns an accelerator's bytes, or None for a CPU."""
    return (device.memory_stats() or {}).get("bytes_limit")


def _rounded_up(count: int) -> int:
    """Adds under a quarter, so that sets of about one size, such as folds, share a program."""
    return count + -count % 2 ** max(0, count.bit_length() - 3)


def steps_per_call(num_batches: int, most: int) -> int:
    """Divides a pass into equal calls, which leaves the fewest idle steps in the last."""
    return min(most, _rounded_up(math.ceil(num_batches / math.ceil(num_batches / most))))


def _packed_type(part: Part) -> np.dtype:
    return np.dtype(np.uint16 if part.preparation.is_deep else np.uint8)


def _image_bytes(part: Part) -> int:
    return math.prod(part.image_shape) * _packed_type(part).itemsize


def side_by_side(ids: Sequence[np.ndarray]) -> np.ndarray:
    """Stacks each member's batches (any, B) as (members, most, B), with padding after the short."""
    stacked = np.full((len(ids), max(map(len, ids)), ids[0].shape[1]), PADDING, np.int32)
    for own, batches in zip(stacked, ids, strict=True):
        own[: len(batches)] = batches
    return stacked


class Images:
    """Keeps the images of some parts at hand, as one pool, if they fit.

    An accelerator holds the pool itself. For a CPU it stays on the host. The images of any other
    part are read as they are needed.
    """

    def __init__(self, placement: Placement, parts: Sequence[Part] = ()) -> None:
        self.pool = ImagePool(parts)
        self.on_devices: jax.Array | None = None
        self._on_host: np.ndarray | None = None
        if not parts:
            return
        memory, count = device_memory(placement.local[0]), len(self.pool)
        if memory and _rounded_up(count) * _image_bytes(parts[0]) <= memory // 4:
            flat = self.pool.packed().reshape(count, -1)
            flat = np.pad(flat, [(0, _rounded_up(count) - count), (0, 0)])
            self.on_devices = placement.put(
                np.broadcast_to(flat, (len(placement.local), *flat.shape))
            )
        elif not memory and count * _image_bytes(parts[0]) <= HOST_RESIDENT_BYTES:
            self._on_host = self.pool.packed()

    def take(self, part: Part, ids: np.ndarray) -> np.ndarray:
        """Returns some of a part's images (N, H, W, C) on the host, packed for a device."""
        if self._on_host is not None and part in self.pool:
            return self._on_host[self.pool.rows_of(part)[ids]]
        return part.preparation.packed(part.take(ids))


class Feed:
    """Makes the calls of a pass over each member's part.

    Args:
        images: Those that are at hand.
        placement: Of the cohort.
        like: Any part with the shape and type of the images to come.
        batch_size: Of each member.
        num_batches: The length of a usual pass, by which the length of a call is chosen.
    """

    def __init__(
        self, images: Images, placement: Placement, like: Part, batch_size: int, num_batches: int
    ) -> None:
        self._images, self._placement = images, placement
        share = batch_size // len(placement.devices) if placement.batch_axis else batch_size
        by_bytes = PIXEL_BYTES_PER_CALL // (share * _image_bytes(like))
        most = CPU_STEPS if placement.local[0].platform == "cpu" else ACCELERATOR_STEPS
        self.steps = steps_per_call(num_batches, max(1, min(most, by_bytes)))

    def batches(self, parts: Sequence[Part], ids: np.ndarray) -> tuple[jax.Array, Batch]:
        """Returns one call's images and batches, for the examples `ids` (members, up to K, B)."""
        placement, pool = self._placement, self._images.pool
        ids = np.pad(ids, [(0, 0), (0, self.steps - ids.shape[1]), (0, 0)], constant_values=PADDING)
        examples = np.maximum(ids, 0)  # Padding gets any label and row.

        def look_up(values: Sequence[np.ndarray]) -> np.ndarray:
            found = np.stack([own[i] for own, i in zip(values, examples, strict=True)])
            return placement.batches_to_slots(found, spare=0)

        labels = look_up([part.labels for part in parts])
        ids = placement.batches_to_slots(ids, spare=PADDING)
        if self._images.on_devices is not None and all(part in pool for part in parts):
            rows = look_up([pool.rows_of(part) for part in parts])
            return self._images.on_devices, Batch(rows, labels, ids)
        rows = np.arange(ids[0].size, dtype=np.int32).reshape(ids.shape[1:])
        return self._sent(parts, ids), Batch(np.broadcast_to(rows, ids.shape), labels, ids)

    def _sent(self, parts: Sequence[Part], ids: np.ndarray) -> jax.Array:
        """Sends each device the images of its examples `ids` (devices, slots, K, b), in order."""
        images = np.zeros((*ids.shape, *parts[0].image_shape), _packed_type(parts[0]))
        owners = self._placement.to_slots(np.arange(len(parts)))[:, :, None, None]
        for member, part in enumerate(parts):
            wanted = (owners == member) & (ids != PADDING)
            if wanted.any():
                images[wanted] = self._images.take(part, ids[wanted])
        return self._placement.put(images.reshape(len(ids), ids[0].size, -1))

    def run(
        self,
        call: Callable[[jax.Array, Batch, np.ndarray], Any],
        parts: Sequence[Part],
        ids: np.ndarray,
        request: Callable[[], Request],
    ) -> Iterator[Completed]:
        """Passes over the examples `ids` (members, any, B), and yields each call as it completes.

        `call(images, batches, requests)` must return at once, with its output and the highest
        request of any host. After a request no more calls are begun, on all hosts alike.
        """
        placement, start, running = self._placement, 0, None
        is_asked_to_halt = False
        while running or (start < ids.shape[1] and not is_asked_to_halt):
            earlier, running = running, None
            if start < ids.shape[1] and not is_asked_to_halt:
                now, start = ids[:, start : start + self.steps], start + self.steps
                images, batches = self.batches(parts, now)
                requests = np.full((len(placement.local), placement.slots), request(), np.int32)
                running = now, call(images, batches, requests)
            if earlier:
                results = placement.unstack(earlier[1])
                agreed = Request(int(results[0][1]))
                is_asked_to_halt |= agreed != Request.NOTHING
                yield Completed(earlier[0], [output for output, _ in results], agreed)
