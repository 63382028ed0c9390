"""Every JAX transform of the default implementation and the CUDA kernel equals the reference's."""

import functools

import jax
import jax.numpy as jnp
import pytest

from nptn_jax import nptn_conv
from tests.helpers import assert_close, cpu_only, normal

ARRAYS = (normal(0, 3, 4, 4, 2), normal(1, 2, 2, 2, 2, 3), normal(2, 2, 2, 3))
TANGENTS = tuple(normal(3 + i, *a.shape) for i, a in enumerate(ARRAYS))
ALL = (0, 1, 2)


def loss(layer):
    return lambda *arrays: jnp.sin(layer(*arrays)).sum()


def gradient(layer):
    return jax.grad(loss(layer), ALL)


def mapped_over(index):
    def transform(function):
        def run(*arrays):
            def one(array):
                return function(*arrays[:index], array, *arrays[index + 1 :])

            return jax.vmap(one, 1)(jnp.stack([arrays[index], TANGENTS[index]], axis=1))

        return run

    return transform


def penalty(layer):
    return jax.grad(lambda *a: sum(jnp.square(g).sum() for g in gradient(layer)(*a)), ALL)


def scanned(layer):
    return lambda x, k, b: jax.lax.scan(lambda x, _: (layer(x, k, b) / 4, None), x, length=2)[0]


def tangent(function):
    return lambda *arrays: jax.jvp(function, arrays, TANGENTS)


FIRST_ORDER = {
    "grad": gradient,
    "checkpoint": lambda f: gradient(jax.checkpoint(f)),
    "scan": lambda f: gradient(scanned(f)),
    "per-example gradients": lambda f: jax.vmap(gradient(f), (0, None, None)),
    "ensemble gradients": lambda f: mapped_over(1)(gradient(f)),
    "grad of vmap": lambda f: gradient(mapped_over(0)(f)),
}
OTHERS = {
    "vmap over inputs": mapped_over(0),
    "vmap over weights": mapped_over(1),
    "vmap over biases": mapped_over(2),
    "jvp": tangent,
    "jvp of jvp": lambda f: tangent(tangent(f)),
    "grad of jvp": lambda f: gradient(lambda *a: tangent(f)(*a)[1]),
    "linearize": lambda f: lambda *a: jax.linearize(f, *a)[1](*TANGENTS),
    "hessian": lambda f: jax.hessian(loss(f), ALL),
    "gradient penalty": penalty,
}


@pytest.mark.parametrize("name", FIRST_ORDER | OTHERS)
def test_equals_the_reference(name):
    def result(implementation):
        layer = functools.partial(nptn_conv, implementation=implementation)
        return jax.jit((FIRST_ORDER | OTHERS)[name](layer))(*ARRAYS)

    expected = result("reference")
    for implementation in (None, "cuda"):
        assert_close(result(implementation), expected, 1e-4)


@cpu_only
@pytest.mark.parametrize("name", FIRST_ORDER)
def test_first_order_training_stays_on_the_kernel(name):
    text = jax.jit(FIRST_ORDER[name](nptn_conv)).lower(*ARRAYS).as_text()
    assert "@nptn_input_gradient" in text
    assert "@nptn_weight_gradient" in text
    assert "dot_general" not in text


@cpu_only
def test_a_first_layer_computes_no_input_gradient():
    text = jax.jit(jax.grad(loss(nptn_conv), 1)).lower(*ARRAYS).as_text()
    assert "@nptn_weight_gradient" in text
    assert "@nptn_input_gradient" not in text


def test_works_without_jit():
    with jax.disable_jit():
        eager = gradient(nptn_conv)(*ARRAYS)
    assert_close(eager, jax.jit(gradient(nptn_conv))(*ARRAYS))
