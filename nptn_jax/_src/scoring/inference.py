"""Runs a compiled function over many images, a batch at a time."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import jax
import numpy as np

from nptn_jax._src import progress
from nptn_jax._src.data.dataset import Part

Outputs = TypeVar("Outputs")  # an array or a tree of arrays, each with one row for each image
_MOST_IMAGES, _MOST_PIXELS = 64, 2**20  # in one batch


def batch_size(count: int, image_shape: Sequence[int]) -> int:
    """Chooses the batch for `count` images. It is a power of two, so few sizes are compiled."""
    fitting = max(1, _MOST_PIXELS // (image_shape[0] * image_shape[1]))
    return min(_MOST_IMAGES, 2 ** (fitting.bit_length() - 1), 2 ** max(0, count - 1).bit_length())


def by_batch(
    function: Callable[[np.ndarray, np.ndarray], Outputs],
    take: Callable[[np.ndarray], np.ndarray],
    count: int,
    size: int,
    title: str | None = None,
) -> Iterator[Outputs]:
    """Yields `function(images, ids)` on the host, for one batch after another.

    Args:
        function: Gets `size` images and their numbers. The last batch is filled up with copies of
            its last image, whose outputs are dropped.
        take: Returns the images of some numbers. It is asked for each image once, in order.
        count: How many images there are.
        size: The images in a batch.
        title: Shows a progress bar with this title.
    """
    with progress.bar(None, title or "", total=count, disable=not title) as bar:
        for start in range(0, count, size):
            ids = np.arange(start, min(start + size, count), dtype=np.int32)
            filled = np.minimum(np.arange(size), len(ids) - 1)
            outputs = jax.device_get(function(take(ids)[filled], ids[filled]))
            yield jax.tree.map(operator.itemgetter(slice(len(ids))), outputs)
            bar.update(len(ids))


def joined(batches: Iterator[Outputs]) -> Outputs:
    return jax.tree.map(lambda *rows: np.concatenate(rows), *batches)


def over_part(
    function: Callable[[np.ndarray, np.ndarray], Outputs], part: Part, title: str | None = None
) -> Outputs:
    """Returns `function(images, ids)` for all images of a part, as `by_batch` computes it."""
    size = batch_size(len(part), part.image_shape)
    return joined(by_batch(function, part.take, len(part), size, title))
