"""The CUDA kernel at a precision that allows TF32."""

import dataclasses
import functools
from unittest import mock

import jax
import numpy as np
import pytest

from nptn_jax import nptn_conv
from nptn_jax._src.ops.cuda import tf32_calls
from tests import oracle
from tests.helpers import IMPLEMENTATIONS, assert_close, normal

pytestmark = pytest.mark.skipif("cuda" not in IMPLEMENTATIONS, reason="needs a CPU or a GPU")
in_tf32 = functools.partial(nptn_conv, implementation="cuda", precision="default")
JUST_OVER_ONE = np.float32(1 + 2**-16)  # TF32 reads it as 1.


def solve(case):
    def with_gradients(*arrays):
        y, backward = jax.vjp(functools.partial(in_tf32, **case.geometry), *arrays)
        return y, *backward(case.dy)

    return jax.jit(with_gradients)(case.x, case.kernel, case.bias)


def whole(case):
    """With small whole numbers, which TF32 holds exactly."""
    names = ("x", "kernel", "bias", "dy")
    return dataclasses.replace(case, **{name: np.round(2 * getattr(case, name)) for name in names})


def line_case(taps, transforms):
    shapes = (4, taps + 2, 3), (taps, 3, 5, transforms), (3, 5, transforms), (4, 3, 5)
    return whole(oracle.Case(*(normal(i, *s) for i, s in enumerate(shapes)), (1,), ((0, 0),), (1,)))


# On both sides of each length at which a filter gets more rows, and with part-filled chunks.
LINES = {3: 13, 4: 9, 11: 10, 12: 16, 27: 2, 28: 5, 121: 4}
CASES = {
    **{f"line of {taps}": line_case(taps, transforms) for taps, transforms in LINES.items()},
    **{f"ragged {seed}": whole(oracle.random_case(seed)) for seed in range(14) if seed % 4 != 3},
    **{f"square {window}": oracle.square_case(window) for window in (1, 2, 3, 5, 7, 9)},
    "wide": whole(oracle.wide_case(3)),
}


@pytest.mark.parametrize("name", CASES)
def test_whole_numbers_agree_exactly_with_the_loop(name):
    assert_close(solve(CASES[name]), oracle.solve(CASES[name]), 0)


def test_input_channels_take_turns_in_a_small_scratch_space():
    case = CASES["square 3"]
    jax.clear_caches()
    with mock.patch.object(tf32_calls, "_SCRATCH_BYTES", 25_000):
        assert tf32_calls.Tf32Calls(case.resolved, 8, 5, 6, 3, False).scratch(1)[0] == 2
        assert_close(solve(case), oracle.solve(case), 0)


def test_rounding_is_small_and_has_no_bias():
    arrays = normal(0, 8, 8, 8, 4), normal(1, 3, 3, 4, 16, 1), normal(2, 4, 16, 1)
    case = oracle.Case(*arrays, normal(3, 8, 6, 6, 16), (1, 1), ((0, 0),) * 2, (1, 1))
    for actual, expected in zip(solve(case), oracle.solve(case), strict=True):
        assert_close(actual, expected, 5e-4)
        assert np.vdot(actual, expected) / np.vdot(expected, expected) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("transforms", [1, 3, 7])
def test_forward_derivatives_under_vmap_agree_with_the_reference(transforms):
    shapes = (2, 5, 6, 6, 3), (2, 3, 3, 3, 5, transforms), (2, 3, 5, transforms)
    arrays = tuple(np.round(2 * normal(seed, *shape)) for seed, shape in enumerate(shapes))

    def derive(layer):
        return jax.jit(lambda: jax.jvp(jax.vmap(layer), arrays, tuple(map(np.flip, arrays))))()

    reference = functools.partial(nptn_conv, implementation="reference")
    assert_close(derive(in_tf32), derive(reference), 1e-6)


@pytest.mark.parametrize("tap", [(0, 1), (2, 2)])
def test_a_nan_reaches_exactly_its_outputs(tap):
    layer = jax.jit(functools.partial(in_tf32, padding="VALID"))
    x, kernel = normal(0, 2, 3, 3, 2), normal(1, 3, 3, 2, 3, 5)
    for g in range(5):
        spoiled = kernel.copy()
        spoiled[*tap, 1, 2, g] = np.nan
        assert (np.isnan(layer(x, spoiled)) == [False, False, True]).all()
    x[1, *tap, 0] = np.nan
    assert np.isnan(layer(x, kernel)).reshape(2, 3).tolist() == [[False] * 3, [True] * 3]


def test_a_filter_with_a_bias_of_minus_infinity_never_wins():
    x, kernel = normal(0, 2, 5, 2), normal(1, 3, 2, 3, 2)
    bias = np.broadcast_to(np.float32([-np.inf, 0]), (2, 3, 2))

    def with_tangent(*weights):
        return jax.jvp(lambda x: in_tf32(x, *weights), (x,), (np.flip(x),))

    assert_close(with_tangent(kernel, bias), with_tangent(kernel[..., 1:]))


@pytest.mark.parametrize(
    ("precision", "ambient", "taps", "transforms", "expected"),
    [
        ("default", None, 2, 2, 1),
        (None, None, 2, 2, 1),
        (None, "tensorfloat32", 2, 2, 1),
        (jax.lax.Precision.HIGH, "highest", 121, 16, 1),
        (None, "float32", 2, 2, JUST_OVER_ONE),
        ("highest", "tensorfloat32", 2, 2, JUST_OVER_ONE),
        (("default", "highest"), None, 2, 2, JUST_OVER_ONE),
        (jax.lax.DotAlgorithmPreset.F32_F32_F32, None, 2, 2, JUST_OVER_ONE),
        ("default", None, 122, 2, JUST_OVER_ONE),
        ("default", None, 2, 17, JUST_OVER_ONE),
    ],
)
def test_precision_and_size_choose_the_arithmetic(precision, ambient, taps, transforms, expected):
    x = np.full((4, taps, 1), JUST_OVER_ONE)
    kernel = np.zeros((taps, 1, 1, transforms), np.float32)
    kernel[0] = 1
    with jax.default_matmul_precision(ambient):
        assert (in_tf32(x, kernel, padding="VALID", precision=precision) == expected).all()
