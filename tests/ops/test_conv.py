"""One suite over every implementation of nptn_conv."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nptn_jax import InputError, nptn_conv
from nptn_jax._src.ops.cpu import choice
from nptn_jax._src.ops.geometry import Geometry
from tests import oracle
from tests.helpers import IMPLEMENTATIONS, ON_CPU, assert_close, cpu_only, normal, shared

every_implementation = pytest.mark.parametrize(
    "implementation", IMPLEMENTATIONS + ["cpu by channel"] * ON_CPU, indirect=True
)


def lowered_as(text):
    marks = {"reference": "stablehlo.convolution", "blocked": "dot_general"}
    marks |= {"cpu": "@nptn_forward", "cuda": "@nptn_cuda_forward"}
    return {name for name, mark in marks.items() if mark in text}


def solve(implementation, x, kernel, bias, dy, **options):
    """As `oracle.solve`, after checking that the implementation is the one that runs."""
    layer = functools.partial(nptn_conv, implementation=implementation, **options)

    def with_gradients(*arrays):
        y, backward = jax.vjp(layer, *arrays)
        return y, *backward(dy)

    lowered = jax.jit(with_gradients).lower(x, kernel, bias)
    assert lowered_as(lowered.as_text()) == {implementation}
    return lowered.compile()(x, kernel, bias)


@every_implementation
@pytest.mark.parametrize("seed", range(14))
def test_agrees_with_the_loop(implementation, seed):
    ties = seed >= 7
    case = oracle.random_case(seed, ties)
    if implementation == "cuda" and case.kernel.ndim == 6:
        with pytest.raises(InputError, match="1-D and 2-D windows"):
            nptn_conv(case.x, case.kernel, **case.geometry, implementation="cuda")
        return
    actual = solve(implementation, case.x, case.kernel, case.bias, case.dy, **case.geometry)
    assert_close(actual, oracle.solve(case), 1e-5)


@every_implementation
@pytest.mark.parametrize("window", range(1, 10))
def test_square_windows_agree_with_the_loop(implementation, window):
    case = oracle.square_case(window)
    actual = solve(implementation, case.x, case.kernel, case.bias, case.dy, **case.geometry)
    assert_close(actual, oracle.solve(case), 1e-5)


@every_implementation
def test_negative_padding_crops(implementation):
    x, kernel, bias = normal(0, 4, 9, 8, 2), normal(1, 3, 2, 2, 3, 2), normal(2, 2, 3, 2)
    case = oracle.Case(
        x[:, 2:, :-1], kernel, bias, normal(3, 4, 3, 7, 3), (2, 1), ((0, 1), (1, 0)), (1, 1)
    )
    y, dx, *rest = oracle.solve(case)
    actual = solve(
        implementation, x, kernel, bias, case.dy, strides=(2, 1), padding=((-2, 1), (1, -1))
    )
    assert_close(actual, (y, np.pad(dx, [(0, 0), (2, 0), (0, 1), (0, 0)]), *rest))


@every_implementation
@pytest.mark.parametrize(
    "case", [oracle.wide_case(1), oracle.wide_case(3), oracle.many_outputs_case()]
)
def test_many_channels_agree_with_the_loop(implementation, case):
    actual = solve(implementation, case.x, case.kernel, case.bias, case.dy, **case.geometry)
    assert_close(actual, oracle.solve(case), 1e-5)


@every_implementation
@pytest.mark.parametrize("transforms", [1, 2, 3, 4, 5])
def test_a_window_of_one_tap_agrees_with_the_loop(implementation, transforms):
    nodes = (3, 19, transforms)
    arrays = normal(0, 9, 7, 3), normal(1, 1, *nodes), normal(2, *nodes), normal(3, 9, 5, 19)
    case = oracle.Case(*map(np.asarray, arrays), (2,), ((1, 1),), (1,))
    actual = solve(implementation, *arrays, **case.geometry)
    assert_close(actual, oracle.solve(case), 1e-5)


@every_implementation
@pytest.mark.parametrize(
    "name",
    ["figure2", "cifar_first", "capsule", "single_filter", "blank_ties", "identical_filters"],
)
def test_agrees_with_the_pytorch_vectors(implementation, name):
    with np.load(shared("vectors/nptn_layer.npz")) as file:
        case = {key.split(".")[1]: file[key] for key in file if key.startswith(f"{name}.")}
    options = {"strides": int(case["stride"]), "padding": int(case["padding"]), "reduction": "mean"}
    arrays = (case[key] for key in ("x", "kernel", "filter_bias", "dy"))
    expected = [case[key] for key in ("y", "dx", "dkernel", "dfilter_bias")]
    assert_close(solve(implementation, *arrays, **options), expected)


@every_implementation
@pytest.mark.parametrize("transforms", [1, 2, 3, 4, 6])
def test_a_nan_reaches_exactly_its_outputs(implementation, transforms):
    layer = jax.jit(functools.partial(nptn_conv, padding="VALID", implementation=implementation))
    x, kernel = normal(0, 2, 5, 5, 2), normal(1, 3, 3, 2, 3, transforms)
    for g in range(transforms):
        spoiled = kernel.copy()
        spoiled[1, 2, 1, 2, g] = np.nan
        assert (np.isnan(layer(x, spoiled)) == [False, False, True]).all()
    x[1, 0, 4, 0] = np.nan
    expected = np.zeros((2, 3, 3, 3), bool)
    expected[1, 0, 2] = True
    np.testing.assert_array_equal(np.isnan(layer(x, kernel)), expected)


@every_implementation
def test_a_filter_with_a_bias_of_minus_infinity_never_wins(implementation):
    x, kernel = normal(0, 2, 5, 2), normal(1, 3, 2, 3, 2)
    bias = np.broadcast_to(np.float32([-np.inf, 0]), (2, 3, 2))
    y = nptn_conv(x, kernel, bias, implementation=implementation)
    assert_close(y, nptn_conv(x, kernel[..., 1:], implementation=implementation))


@every_implementation
def test_bfloat16_accumulates_in_float32(implementation):
    x, kernel = (jnp.bfloat16(a) for a in (normal(0, 2, 6, 6, 64), normal(1, 3, 3, 64, 4, 3)))
    y = nptn_conv(x, kernel, implementation=implementation)
    assert y.dtype == jnp.bfloat16
    assert_close(y, nptn_conv(jnp.float32(x), jnp.float32(kernel)), 4e-3)


def test_the_default_is_the_fastest_for_the_platform():
    traced = jax.jit(nptn_conv).trace(normal(0, 2, 6, 6, 2), normal(1, 3, 3, 2, 4, 3))
    for platform, expected in [("cuda", "blocked"), ("tpu", "blocked")] + [("cpu", "cpu")] * ON_CPU:
        assert lowered_as(traced.lower(lowering_platforms=(platform,)).as_text()) == {expected}


@cpu_only
def test_float64_takes_blocked_and_is_refused_by_the_kernel():
    case = oracle.random_case(0)
    with jax.enable_x64():
        arrays = [jnp.float64(a) for a in (case.x, case.kernel, case.bias)]
        assert_close(nptn_conv(*arrays, **case.geometry), oracle.solve(case)[0], 1e-14)
        with pytest.raises(InputError, match=r"cannot serve this call.*float64"):
            nptn_conv(*arrays, implementation="cpu")


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS[2:])
def test_a_kernel_repeats_itself_bit_for_bit(implementation):
    x, kernel = normal(0, 21, 16, 16, 9), normal(1, 5, 5, 9, 20, 3)
    layer = functools.partial(nptn_conv, implementation=implementation)
    both = jax.jit(jax.value_and_grad(lambda *a: jnp.square(layer(*a)).sum(), (0, 1)))
    first = both(x, kernel)
    for _ in range(2 if implementation == "cuda" and ON_CPU else 20):
        assert_close(both(x, kernel), first, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones((2, 6, 6, 3))}, r"2 channels.*\(2, 6, 6, 3\)"),
        ({"kernel": np.ones((2, 4, 3))}, r"kernel must.*\(2, 4, 3\)"),
        ({"filter_bias": np.ones(4)}, r"filter_bias must have shape \(2, 4, 3\)"),
        ({"x": np.ones((2, 6, 6, 2), np.complex64)}, "complex"),
        ({"strides": 0}, "strides"),
        ({"kernel_dilation": (1, 1, 1)}, "kernel_dilation"),
        ({"padding": "FULL"}, "SAME, SAME_LOWER"),
        ({"padding": "CAUSAL"}, "1-D"),
        ({"reduction": "max"}, "sum, mean"),
        ({"implementation": "gpu"}, "reference, blocked, cpu, cuda"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"x": np.ones((2, 6, 6, 2)), "kernel": np.ones((3, 3, 2, 4, 3))} | change
    with pytest.raises(InputError, match=message):
        nptn_conv(**arguments)


@every_implementation
@pytest.mark.parametrize(("side", "stride", "dilation"), [(8, 2, 1), (9, 4, 1), (14, 4, 2)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_pixels_that_no_window_reads_reach_nothing(implementation, side, stride, dilation, value):
    options = {"strides": stride, "padding": "VALID", "kernel_dilation": dilation}
    x, kernel, bias = normal(0, 1, side, side, 2), normal(1, 3, 3, 2, 3, 2), normal(2, 2, 3, 2)
    tops = np.arange(0, side - 2 * dilation, stride)
    dy = normal(3, 1, len(tops), len(tops), 3)
    unread = ~np.isin(np.arange(side), np.add.outer(tops, np.arange(3) * dilation))
    spoiled = np.where((unread[:, None] | unread)[None, ..., None], np.float32(value), x)
    expected = oracle.solve(
        oracle.Case(x, kernel, bias, dy, (stride,) * 2, ((0, 0),) * 2, (dilation,) * 2)
    )
    assert_close(solve(implementation, spoiled, kernel, bias, dy, **options), expected)


@cpu_only
def test_one_long_row_takes_the_memory_of_a_signal():
    def planned(*ones):
        arrays = normal(0, 1, *ones, 4000, 4), normal(1, *ones, 3, 4, 4, 3)
        gradient = jax.grad(lambda *arrays: jnp.square(nptn_conv(*arrays)).sum(), (0, 1))
        compiled = jax.jit(gradient).lower(*arrays).compile()
        return compiled.memory_analysis().temp_size_in_bytes, [a.ravel() for a in compiled(*arrays)]

    (row, of_row), (signal, of_signal) = planned(1), planned()
    assert row < 2 * signal
    assert_close(of_row, of_signal)


@every_implementation
@pytest.mark.parametrize("window", [3, 4])
def test_a_layer_without_filter_biases_agrees_with_the_loop(implementation, window):
    case = oracle.square_case(window)
    case.bias = np.zeros_like(case.bias)
    layer = functools.partial(nptn_conv, implementation=implementation, **case.geometry)
    y, backward = jax.vjp(jax.jit(layer), case.x, case.kernel)
    assert_close((y, *backward(case.dy)), oracle.solve(case)[:3])


@cpu_only
@pytest.mark.parametrize("transforms", [1, 3])
def test_one_tap_without_biases_needs_only_products_and_keeps_the_tie_rule(transforms):
    x, kernel = np.round(normal(0, 5, 7, 3)), np.round(normal(1, 1, 3, 6, transforms))
    case = oracle.Case(x, kernel, 0 * kernel[0], normal(3, 5, 5, 6), (2,), ((1, 1),), (1,))
    layer = jax.jit(functools.partial(nptn_conv, implementation="cpu", **case.geometry))
    y, backward = jax.vjp(layer, x, kernel)
    assert_close((y, *backward(case.dy)), oracle.solve(case)[:3])
    assert "@nptn_forward" not in layer.lower(x, kernel).as_text()
    x[0, 1, 0], kernel[0, 1, 2, -1] = np.nan, np.nan
    expected = np.zeros((5, 5, 6), bool)
    expected[0, 1] = expected[..., 2] = True
    np.testing.assert_array_equal(np.isnan(layer(x, kernel)), expected)


@pytest.mark.parametrize(
    ("batch", "side", "outputs", "by_channel"),
    [(1, 4, 512, True), (64, 16, 16, False), (1, 64, 3, False)],
)
def test_few_pixels_and_many_channels_put_the_channels_in_the_lanes(
    batch, side, outputs, by_channel
):
    geometry = Geometry((side, side), (3, 3), (1, 1), (1, 1), ((1, 1),) * 2)
    assert choice.faster_layout(geometry, batch, (8, outputs, 3), 8, True).by_channel == by_channel
