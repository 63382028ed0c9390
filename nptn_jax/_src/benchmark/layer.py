"""One layer's forward and backward pass: each implementation, Conv, and the floor."""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.benchmark import torch_peer
from nptn_jax._src.benchmark.shapes import Shape
from nptn_jax._src.benchmark.timing import Rival, temp_bytes
from nptn_jax._src.ops.conv import nptn_conv


def _random(*shape: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def _floor(shape: Shape) -> Rival:
    """Three times the forward multiply-adds, at the rate of a large matrix product."""
    side = 1536 if jax.default_backend() == "cpu" else 8192
    matrix = _random(side, side)
    product = jax.jit(jnp.matmul).lower(matrix, matrix).compile()
    return Rival(lambda: product(matrix, matrix), scale=3 * shape.multiply_adds / side**3)


def _with_gradients(layer: Callable[..., jax.Array], x: jax.Array, kernel: jax.Array) -> Rival:
    both = jax.value_and_grad(lambda x, kernel: jnp.square(layer(x, kernel)).sum(), (0, 1))
    compiled = jax.jit(both).lower(x, kernel).compile()
    return Rival(lambda: compiled(x, kernel), temp_bytes(compiled))


def rivals(shape: Shape, names: Iterable[str]) -> dict[str, Rival]:
    """Of `floor`, `conv`, `pytorch` and the implementations, those named."""
    x = _random(shape.batch, shape.size, shape.size, shape.inputs)
    kernel = _random(shape.window, shape.window, shape.inputs, shape.outputs, shape.transforms)

    def make(name: str) -> Rival:
        if name == "floor":
            return _floor(shape)
        if name == "pytorch":
            return torch_peer.layer(shape, np.array(x), np.array(kernel))
        if name == "conv":
            conv = functools.partial(
                jax.lax.conv_general_dilated,
                window_strides=(shape.stride,) * 2,
                padding=[(shape.margin,) * 2] * 2,
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
            )
            return _with_gradients(conv, x, jax.lax.collapse(kernel, 3))
        layer = functools.partial(
            nptn_conv, strides=shape.stride, padding=shape.margin, implementation=name
        )
        return _with_gradients(layer, x, kernel)

    return {name: make(name) for name in names}
