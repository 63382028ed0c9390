"""Checks a few values of a newly built kernel, since few kinds of GPU have run it."""

import concurrent.futures
import contextlib
import functools
import json
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from nptn_jax._src import files
from nptn_jax._src.ops import on_host
from nptn_jax._src.ops.cuda.calls import CudaCalls
from nptn_jax._src.ops.cuda.tf32_calls import Tf32Calls
from nptn_jax._src.ops.geometry import Geometry

WRONG_VALUES = "the kernel gave wrong values"
# Batch, side, M, N, G, window and stride: whole packs of images, and then ragged ones.
_CASES = ((4, 6, 3, 18, 3, 5, 1), (3, 5, 2, 5, 6, 3, 2))

Convolve = Callable[..., jax.Array]


def _is_right(convolve: Convolve, device: jax.Device, case: tuple[int, ...]) -> list[bool]:
    """For the float32 routines, and those of the tensor cores. Both are exact on small integers."""
    batch, side, inputs, outputs, transforms, window, stride = case
    margin, nodes = window // 2, (inputs, outputs, transforms)
    sizes = ((side, side), (window, window), (stride, stride), (1, 1))
    geometry, random = Geometry(*sizes, ((margin, margin),) * 2), np.random.default_rng(0)
    shapes = [(batch, side, side, inputs), (window, window, *nodes), nodes]
    shapes.append((batch, *geometry.output_shape, outputs))
    x, kernel, bias, dy = (np.float32(random.integers(-3, 4, shape)) for shape in shapes)
    expected = on_host.expected((x, kernel, bias), dy, stride, margin)
    results = []
    for kind in (CudaCalls, Tf32Calls):
        layer = functools.partial(convolve, geometry=geometry, kind=kind)
        compute = jax.jit(functools.partial(on_host.derivatives, layer))
        found = compute(*jax.device_put(((x, kernel, bias), dy), device))
        pairs = zip(found, expected, strict=True)
        results.append(all(np.allclose(ours, true, rtol=0, atol=0.01) for ours, true in pairs))
    return results


def _passes(convolve: Convolve, device: jax.Device) -> bool:
    """The first call of the layer is usually being traced, and a new thread is outside that."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return all(map(all, thread.map(functools.partial(_is_right, convolve, device), _CASES)))


def why_untrusted(library: Path, gpus: list[jax.Device], convolve: Convolve) -> str | None:
    """Each model of GPU is checked once. The result is kept in a file beside the library."""
    record, passed = library.with_suffix(".json"), {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        passed = dict(json.loads(record.read_bytes()))
    for gpu in gpus:
        if gpu.device_kind not in passed:
            try:
                passed[gpu.device_kind] = _passes(convolve, gpu)
            except jax.errors.JaxRuntimeError as error:  # It may pass later, so this is not kept.
                return f"the kernel could not be tried on the {gpu.device_kind}: {str(error)[:200]}"
            with contextlib.suppress(OSError):  # Without a cache, each process checks anew.
                files.write_text(record, json.dumps(passed))
        if passed[gpu.device_kind] is not True:
            return f"{WRONG_VALUES} on the {gpu.device_kind}; delete {record} to check it again"
    return None
