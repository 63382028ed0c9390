"""Compares a routine on this machine's devices with the layer's definition, computed by NumPy."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.benchmark.shapes import Shape
from nptn_jax._src.ops import on_host
from nptn_jax._src.ops.conv import nptn_conv
from nptn_jax._src.ops.routines import ROUTINES

# Ragged channels, both strides, batches with and without whole packs, and every size of winner.
CASES = {
    "1x1, G = 8": Shape(8, 6, 9, 6, 8, 1),
    "3x3, G = 1": Shape(8, 9, 5, 7, 1, 3),
    "3x3, G = 17": Shape(3, 7, 3, 5, 17, 3),
    "5x5, G = 3": Shape(32, 16, 16, 16, 3, 5),
    "7x7, stride 2, G = 2": Shape(5, 15, 3, 10, 2, 7, 2),
    "9x9, stride 2, G = 4": Shape(4, 14, 6, 9, 4, 9, 2, padded=False),
}
# Relative L2 errors of the output and of its derivatives. Small whole numbers are exact at any
# precision, and often tie. Among real numbers, TF32 and bfloat16 change some winners.
TOLERANCES = {"whole": (1e-5, 1e-5), "real": (1e-2, 0.2), "bfloat16": (1e-2, 2e-2)}


def values_for(routine: str) -> list[str]:
    """A device's own convolution may round whole numbers, and so break their ties at random."""
    return ["real"] if routine == "reference" else list(TOLERANCES)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _derivatives(shape: Shape, routine: str, arrays: Any, dy: jax.Array) -> tuple[jax.Array, ...]:
    options: dict[str, Any] = {"strides": shape.stride, "padding": shape.margin}
    options |= ROUTINES[routine].options
    return on_host.derivatives(functools.partial(nptn_conv, **options), arrays, dy)


def _arrays(shape: Shape, values: str) -> tuple[tuple[jax.Array, ...], jax.Array]:
    """(x, kernel, filter bias) and the output's gradient. Each device gets `shape.batch` images."""
    random, devices = np.random.default_rng(0), jax.local_devices()
    mesh = jax.sharding.Mesh(devices, ("batch",))

    def draw(spec: Any, *size: int) -> jax.Array:
        drawn = random.standard_normal(size) if values == "real" else random.integers(-3, 4, size)
        dtype = jnp.bfloat16 if values == "bfloat16" else jnp.float32
        return jax.device_put(np.asarray(drawn, dtype), jax.NamedSharding(mesh, spec))

    batch, nodes = shape.batch * len(devices), (shape.inputs, shape.outputs, shape.transforms)
    x = draw(jax.P("batch"), batch, shape.size, shape.size, shape.inputs)
    kernel, bias = draw(jax.P(), shape.window, shape.window, *nodes), draw(jax.P(), *nodes)
    dy = draw(jax.P("batch"), batch, shape.output_size, shape.output_size, shape.outputs)
    return (x, kernel, bias), dy


def _error(actual: jax.Array, expected: np.ndarray) -> float:
    a, b = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return float(np.nan_to_num(np.linalg.norm(a - b) / np.linalg.norm(b), nan=1.0))


def compare(routine: str, shape: Shape, values: str) -> dict[str, Any]:
    """`values` is a key of TOLERANCES."""
    arrays, dy = _arrays(shape, values)
    expected = on_host.expected(arrays, dy, shape.stride, shape.margin)
    first, again = (_derivatives(shape, routine, arrays, dy) for _ in range(2))
    output, *derivatives = map(_error, first, expected)
    repeatable = routine == "reference" or all(map(np.array_equal, first, again))
    limits = TOLERANCES[values]
    return {
        "output_error": output,
        "derivative_error": max(derivatives),
        "repeatable": repeatable,
        "passed": output <= limits[0] and max(derivatives) <= limits[1] and repeatable,
    }
