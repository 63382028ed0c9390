import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nptn_jax import Maxout, nptn_conv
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
    layer = jax.jit(functools.partial(dispatch.convolve_nodes.__wrapped__, **options))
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


def test_the_program_does_not_grow_with_the_filters():
    def lines(transforms):
        layer = functools.partial(nptn_conv, implementation="blocked")
        maxout = Maxout(2, (3, 3), num_transforms=transforms)

        def both(x, kernel):
            return (
                layer(x, kernel)
                + maxout.apply({"params": {"kernel": kernel, "bias": kernel[0, 0, 0]}}, x)
            ).sum()

        arrays = jnp.ones((1, 4, 4, 1)), jnp.ones((3, 3, 1, 2, transforms))
        return jax.jit(jax.grad(both, (0, 1))).lower(*arrays).as_text().count("\n")

    assert lines(512) < 1.5 * lines(64)


@pytest.mark.parametrize("count", [1, 5, 8, 9, 70])
def test_the_first_of_many_equals_takes_the_gradient(count):
    values = np.random.default_rng(0).integers(3, size=(40, count)).astype(np.float32)
    best, backward = jax.vjp(jax.jit(lambda x: blocked.first_max(x, 1)), values)
    assert_close(
        (best, *backward(np.ones(40, np.float32))),
        (values.max(1), np.eye(count)[values.argmax(1)]),
        0,
    )


@pytest.mark.parametrize(("gib", "mib"), [(None, 64), (3, 64), (12, 256), (59.3, 1024)])
def test_the_gpu_budget_follows_the_devices_memory(gib, mib, monkeypatch):
    device = mock.Mock(memory_stats=lambda: gib and {"bytes_limit": int(gib * 2**30)})
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert blocked.gpu_budget() == mib * 2**20
