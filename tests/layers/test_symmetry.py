"""What claims a symmetry keeps it at every size and stride."""

import jax
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx

import nptn_jax
from nptn_jax import TN, GroupConv, InputError
from nptn_jax._src.models.hnet import HarmonicNet
from nptn_jax._src.models.seven_layer import GroupNet
from tests.helpers import assert_close, normal

KEY = jax.random.key(0)
LAYERS = {
    "p4m": lambda *a, **k: GroupConv(*a, **k, group="p4m", pool=True),
    "tn": lambda *a, **k: TN(*a, **k, transformations=nptn_jax.transformations.flips_and_turns()),
}


def turn(x):
    return np.rot90(x, axes=(1, 2))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("size", "window", "options"),
    [
        ((16, 16), 3, {"strides": 2}),
        ((8, 7), 3, {"strides": 2, "padding": 1}),
        ((9, 8), 2, {}),
        ((10, 11), 3, {"strides": 3, "padding": "VALID"}),
        ((8, 9), 1, {"strides": 2}),
        ((8, 6), 4, {"strides": 2, "padding": "REFLECT"}),
        ((6, 7), 2, {"padding": "CIRCULAR"}),
        ((5, 6), 3, {"padding": ((2, 1), (2, 1)), "input_dilation": 2, "kernel_dilation": 2}),
    ],
)
def test_a_layers_maps_turn_and_flip_with_the_image_at_convs_size(name, size, window, options):
    x, arguments = normal(0, 1, *size, 2), (2, (window, window))
    layer = LAYERS[name](*arguments, **options)
    run = jax.jit(lambda *inputs: [layer.init_with_output(KEY, x)[0] for x in inputs])
    plain, turned, flipped = run(x, turn(x), x[:, ::-1])
    assert_close([turned, flipped], [turn(plain), plain[:, ::-1]])
    conv = jax.eval_shape(nn.Conv(*arguments, **options).init_with_output, KEY, x)[0]
    assert plain.shape == conv.shape


def test_the_nnx_layer_is_centred_too_unless_it_is_asked_not_to_be():
    x = normal(0, 1, 8, 8, 1)
    exact, leaning = (
        nptn_jax.nnx.TN(1, 2, (3, 3), 2, centered=centered, rngs=nnx.Rngs(0))
        for centered in (True, False)
    )
    assert_close(exact(turn(x)), turn(exact(x)))
    assert not np.allclose(leaning(turn(x)), turn(leaning(x)), atol=0.1)


@pytest.mark.parametrize("options", [{"strides": (1, 2)}, {"padding": (0, 1)}])
def test_axes_that_are_treated_differently_are_refused(options):
    with pytest.raises(InputError, match="treat both axes alike"):
        GroupConv(2, (3, 3), **options).init(KEY, normal(0, 1, 8, 8, 1))


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (GroupNet(4, 2), (29, 30)),
        pytest.param(HarmonicNet(4, 2), (9, 10), marks=pytest.mark.slow),
    ],
)
def test_whole_networks_are_invariant_at_odd_sizes(model, size):
    x = normal(1, 2, *size, 1)
    run = jax.jit(lambda *inputs: [model.init_with_output(KEY, x)[0] for x in inputs])
    plain, turned = run(x, turn(x))
    assert_close(np.diff(turned, axis=0), np.diff(plain, axis=0), 1e-2)
