import functools

import jax
import jax.numpy as jnp
import pytest

from nptn_jax import nptn_conv
from nptn_jax._src.ops import blocked, dispatch
from tests import oracle
from tests.helpers import assert_close


def lowered_for_cuda(function, batch, channels):
    shapes = ((batch, 16, 16, channels), (3, 3, channels, channels, 3))
    traced = jax.jit(function).trace(*(jax.ShapeDtypeStruct(s, jnp.float32) for s in shapes))
    return traced.lower(lowering_platforms=("cuda",)).as_text()


def test_a_small_layer_is_one_matrix_product_and_a_large_one_loops():
    small = lowered_for_cuda(nptn_conv, 16, 16)
    assert small.count("stablehlo.dot_general") == 1
    assert "stablehlo.while" not in small
    assert "stablehlo.while" in lowered_for_cuda(nptn_conv, 256, 64)


def test_the_gradient_compares_no_floats_for_equality():
    def equalities(layer):
        text = lowered_for_cuda(jax.grad(lambda *a: layer(*a).sum(), (0, 1)), 16, 16)
        return [line for line in text.splitlines() if " EQ," in line and "xf32>" in line]

    assert not equalities(nptn_conv)
    assert equalities(functools.partial(nptn_conv, implementation="reference"))


@pytest.mark.parametrize("branch", ["tpu", "default"])
def test_the_accelerators_branches_are_the_same_function(branch, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, **by: by[branch](*args))
    case = oracle.random_case(0)
    options = {"geometry": case.resolved, "precision": None, "implementation": None}
    layer = jax.jit(functools.partial(dispatch.convolve.__wrapped__, **options))
    y, backward = jax.vjp(layer, case.x, case.kernel, case.bias)
    assert_close((y, *backward(case.dy)), oracle.solve(case))


@pytest.mark.parametrize("size", [1, 2, 4])
def test_blocks_that_do_not_divide_the_channels(size, monkeypatch):
    case = next(c for c in map(oracle.random_case, range(0, 99, 4)) if c.x.shape[-1] == 5)
    monkeypatch.setattr(blocked, "block_size", lambda *_: size)
    layer = jax.jit(
        functools.partial(blocked.convolve, geometry=case.resolved, precision=None, budget=0)
    )
    y, backward = jax.vjp(layer, case.x, case.kernel, case.bias)
    assert_close((y, *backward(case.dy)), oracle.solve(case))
