"""Computes a frozen network's features of each copy of an image, once."""

import contextlib
import functools
import hashlib
import math
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import diskcache
import jax
import numpy as np
from flax import traverse_util

from nptn_jax._src import files, progress
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.errors import NptnError
from nptn_jax._src.models import group_pooling
from nptn_jax._src.models.network import Network, Variables, normalize
from nptn_jax._src.runs import checkpoints
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.scoring import inference
from nptn_jax._src.transformations.groups import Group

CACHE_BYTES = 2 * 2**30  # Beyond that, the features that were stored first make room.
_IMAGES_AT_ONCE = 64
_PIXELS_A_CPU_BATCH = 2**18  # Larger batches no longer fit the processor's cache.


def moved(image: np.ndarray, pose: tuple[bool, float]) -> np.ndarray:
    """Flips and turns an image (H, W, C) as the element with one of `Group.poses` does."""
    flips, degrees = pose
    return np.rot90(image[:, ::-1] if flips else image, int(degrees) // 90)


@contextlib.contextmanager
def _cache() -> Iterator[diskcache.Cache]:
    folder = files.cache_dir() / "features"
    # SQLite's usual journal needs shared memory, which a network disk does not have.
    options = {"size_limit": CACHE_BYTES, "sqlite_journal_mode": "truncate"}
    try:
        with files.writing_to_cache():
            cache = diskcache.Cache(folder, **options)
        with cache:
            yield cache
    except (sqlite3.Error, diskcache.Timeout) as error:
        raise NptnError(
            f"the cache of features cannot be used ({error}). A suspended process may hold it, or "
            f"its disk may be full. It is safe to delete {folder}"
        ) from error


@functools.lru_cache(maxsize=4)
def _program(
    network: Network, mean: tuple[float, ...], deviation: tuple[float, ...]
) -> tuple[jax.stages.Wrapped, int, str]:
    """Returns the function from pixels to features, its batch size, and its lowered text."""
    size = inference.batch_size(_IMAGES_AT_ONCE, network.image_shape)
    if jax.default_backend() == "cpu":
        fitting = max(1, _PIXELS_A_CPU_BATCH // math.prod(network.image_shape[:2]))
        size = min(size, 2 ** (fitting.bit_length() - 1))

    @jax.jit
    def features(variables: Variables, pixels: jax.Array) -> jax.Array:
        return network.features(variables, normalize(pixels, mean, deviation))

    pixels = jax.ShapeDtypeStruct((size, *network.image_shape), "float32")
    return features, size, features.lower(network.variable_shapes, pixels).as_text()


class FrozenNetwork:
    """A run's network up to its head, with fixed weights.

    Features are cached by content: by the image's pixels, the weights and the program itself. So
    other folds, groups and runs find them, whatever their files are called.
    """

    def __init__(self, spec: RunSpec, variables: Variables, shows_progress: bool = True) -> None:
        self._shows_progress = shows_progress
        self._spec, network = spec, spec.network.unpooled
        self._function, self._batch_size, text = _program(network, spec.mean, spec.deviation)
        self._variables = jax.device_put(variables)
        body = {
            ".".join(path): np.asarray(array)
            for path, array in traverse_util.flatten_dict(variables).items()
            if path[1:-1] != network.head
        }
        identity = f"{checkpoints.digest(body)} {jax.default_backend()} {text}"
        self._identity = hashlib.sha256(identity.encode()).digest()

    def copies(self, part: Part, group: Group) -> np.ndarray:
        """Returns the features (|group|, N, F) of every copy of the part's images."""
        return np.concatenate(list(self._in_chunks(part, group)), axis=1)

    def pooled(self, part: Part, group: Group) -> np.ndarray:
        """Returns the features (N, F) pooled over the group, without keeping each copy's."""
        pooling = self._spec.config.group_pooling
        chunks = self._in_chunks(part, group)
        return np.concatenate([group_pooling.pooled(chunk, pooling) for chunk in chunks])

    def _in_chunks(self, part: Part, group: Group) -> Iterator[np.ndarray]:
        counts = {"total": len(part), "unit": "image", "disable": not self._shows_progress}
        with _cache() as cache, progress.bar(None, "Computing features", **counts) as bar:
            for start in range(0, len(part), _IMAGES_AT_ONCE):
                ids = np.arange(start, min(start + _IMAGES_AT_ONCE, len(part)))
                pixels = self._spec.preparation.pixels(part.take(ids))
                if any(self._spec.test_ranges.values()):
                    pixels = np.asarray(self._spec.as_tested(pixels, jax.numpy.asarray(ids)))
                yield self._of_chunk(cache, pixels, group)
                bar.update(len(ids))

    def _of_chunk(self, cache: diskcache.Cache, pixels: np.ndarray, group: Group) -> np.ndarray:
        """Returns the features (|group|, n, F) of pixels (n, H, W, C), and caches the new ones."""
        names = [hashlib.sha256(self._identity + image.tobytes()).hexdigest() for image in pixels]
        copies = [(image, pose) for pose in group.poses for image in range(len(pixels))]
        keys = [f"{names[image]} {pose}" for image, pose in copies]
        found = [cache.get(key) for key in keys]
        missing = [number for number, stored in enumerate(found) if stored is None]

        def compute(numbers: list[int]) -> np.ndarray:
            images = np.stack([moved(pixels[i], pose) for i, pose in (copies[n] for n in numbers)])
            return next(
                inference.by_batch(
                    lambda batch, _: self._function(self._variables, batch),
                    lambda _: images,
                    len(numbers),
                    self._batch_size,
                )
            )

        size = self._batch_size
        batches = [missing[start : start + size] for start in range(0, len(missing), size)]
        # While one batch is in a step that uses a single core, the other keeps the rest busy.
        with ThreadPoolExecutor(2) as threads:
            computed = [row for batch in threads.map(compute, batches) for row in batch]
        with cache.transact():
            for number, features in zip(missing, computed, strict=True):
                found[number] = cache[keys[number]] = features.tobytes()
        return np.frombuffer(b"".join(found), np.float32).reshape(len(group), len(pixels), -1)
