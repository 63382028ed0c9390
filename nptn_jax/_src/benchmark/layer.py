"""One layer's forward and backward pass: each implementation, Conv, and the floor."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.benchmark import torch_peer
from nptn_jax._src.benchmark.shapes import Shape
from nptn_jax._src.benchmark.timing import Candidate, temp_bytes
from nptn_jax._src.ops.conv import nptn_conv
from nptn_jax._src.ops.routines import ROUTINES

# A small layer takes an accelerator less time than the host needs to start a program.
ACCELERATOR_CALLS = 32  # in one program, as in training


def _random(*shape: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def _floor(shape: Shape) -> Candidate:
    """Three times the forward multiply-adds, at the rate of a large matrix product."""
    side = 1536 if jax.default_backend() == "cpu" else 8192
    matrix = _random(side, side)
    product = jax.jit(jnp.matmul).lower(matrix, matrix).compile()
    return Candidate(lambda: product(matrix, matrix), scale=3 * shape.multiply_adds / side**3)


def array_shapes(shape: Shape, name: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the input and the kernel. Conv has as many filters as the NPTN."""
    nodes = (shape.outputs, shape.transforms)
    filters = (math.prod(nodes),) if name == "conv" else nodes
    return (
        (shape.batch, shape.size, shape.size, shape.inputs),
        (shape.window, shape.window, shape.inputs, *filters),
    )


def forward(shape: Shape, name: str) -> Callable[..., jax.Array]:
    """A function of x and the kernel: `conv`, or the routine of that name."""
    if name == "conv":
        return functools.partial(
            jax.lax.conv_general_dilated,
            window_strides=(shape.stride,) * 2,
            padding=[(shape.margin,) * 2] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
    options: dict[str, Any] = ROUTINES[name].options
    return functools.partial(nptn_conv, strides=shape.stride, padding=shape.margin, **options)


def with_gradients(shape: Shape, name: str) -> Callable[[jax.Array, jax.Array], Any]:
    """A loss of x and the kernel, with both gradients."""
    layer = forward(shape, name)
    return jax.value_and_grad(lambda x, kernel: jnp.square(layer(x, kernel)).sum(), (0, 1))


def repeated(function: Callable[..., Any], calls: int) -> Callable[..., Any]:
    """Calls `function` that often in one program, and returns the last result."""

    def program(*arrays: jax.Array) -> Any:
        def again(_: int, carried: Any) -> Any:
            same = jax.lax.optimization_barrier(carried[0])  # XLA would else compute it once.
            return same, function(*same)

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays))
        return jax.lax.fori_loop(0, calls, again, (arrays, blank))[1]

    return function if calls == 1 else program


def candidates(
    shape: Shape, names: Iterable[str], function: Callable[..., Any] = with_gradients
) -> dict[str, Candidate]:
    """Of `floor`, `conv`, `pytorch` and the implementations, those named."""

    def make(name: str) -> Candidate:
        if name == "floor":
            return _floor(shape)
        x, kernel = (_random(*size) for size in array_shapes(shape, name))
        if name == "pytorch":
            return torch_peer.layer(shape, np.array(x), np.array(kernel))
        calls = 1 if jax.default_backend() == "cpu" else ACCELERATOR_CALLS
        compiled = jax.jit(repeated(function(shape, name), calls)).lower(x, kernel).compile()
        return Candidate(lambda: compiled(x, kernel), temp_bytes(compiled), 1 / calls)

    return {name: make(name) for name in names}
