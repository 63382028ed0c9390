"""The paper's theory: Lemma 1, pooling as a special case, and the difference from Maxout."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from nptn_jax import NPTN, TN, InputError, Maxout, transformations
from tests.helpers import assert_close, cpu_only, normal

KEY = jax.random.key(0)
PATCHES = normal(0, 4, 5, 5, 3)
TURNED = [np.rot90(PATCHES, k, (1, 2)) for k in (1, 2, 3)]
FLIPPED = [patches[:, :, ::-1] for patches in (PATCHES, *TURNED)]


def changes(layer, transformed):
    y, variables = layer.init_with_output(KEY, PATCHES)
    return [float(abs(layer.apply(variables, x) - y).max()) for x in transformed]


def node(group):
    return TN(4, (5, 5), padding="VALID", transformations=group)


@pytest.mark.parametrize(
    ("group", "transformed"),
    [
        (transformations.quarter_turns(), TURNED),
        (transformations.flips_and_turns(), TURNED + FLIPPED),
        (transformations.rotations(8), TURNED),
        ((lambda w: w, lambda w: -w), [-PATCHES]),
    ],
)
def test_lemma_1_a_node_is_invariant_to_its_group(group, transformed):
    assert max(changes(node(group), transformed)) < 1e-4


def test_each_input_channel_may_be_transformed_on_its_own():
    mixed = np.stack([x[..., m] for m, x in enumerate(TURNED)], axis=-1)
    assert changes(node(transformations.quarter_turns()), [mixed])[0] < 1e-4


def test_lemma_1_fails_for_free_filters_other_groups_and_non_groups():
    free = NPTN(4, (5, 5), padding="VALID", num_transforms=4, filter_spread=1.0)
    assert min(changes(free, TURNED)) > 0.1
    assert min(changes(node(transformations.quarter_turns()), FLIPPED)) > 0.1
    assert min(changes(node(transformations.quarter_turns()[:3]), TURNED)) > 0.1


@pytest.mark.parametrize("size", [2, 3])
def test_shifts_are_convolution_and_then_max_pooling(size):
    x = normal(0, 2, 11, 11, 1)
    layer = TN(4, (3, 3), size, "VALID", transformations=transformations.shifts(size))
    y, variables = layer.init_with_output(KEY, x)
    params = {"kernel": variables["params"]["template"], "bias": variables["params"]["bias"]}
    convolved = nn.Conv(4, (3, 3), padding="VALID").apply({"params": params}, x)
    assert_close(y, nn.max_pool(convolved, (size, size), (size, size)))


@cpu_only
def test_a_tn_trains_its_template_on_the_kernel():
    layer = node(transformations.rotations(6))
    variables = layer.init(KEY, PATCHES)
    gradient = jax.jit(jax.grad(lambda v: layer.apply(v, PATCHES).sum()))
    assert "@nptn_weight_gradient" in gradient.lower(variables).as_text()
    assert gradient(variables)["params"]["template"].all()


def test_turns_need_a_square_window():
    with pytest.raises(InputError, match="square"):
        TN(2, (3, 2)).init(KEY, PATCHES)


@pytest.mark.parametrize("inputs", [1, 3])
def test_maxout_equals_an_nptn_only_for_one_input_channel(inputs):
    x, kernel = normal(0, 2, 6, 6, inputs), normal(1, 3, 3, inputs, 4, 3)
    maxout, nptn = (
        kind(4, (3, 3), use_bias=False).apply({"params": {"kernel": kernel}}, x)
        for kind in (Maxout, NPTN)
    )
    conv = nn.Conv(4, (3, 3), use_bias=False)
    pieces = [conv.apply({"params": {"kernel": kernel[..., g]}}, x) for g in range(3)]
    assert_close(maxout, jnp.stack(pieces).max(axis=0))
    assert (nptn >= maxout - 1e-4).all()
    share_above = (nptn > maxout + 1e-4).mean()
    assert share_above == 0 if inputs == 1 else share_above > 0.7


@pytest.mark.parametrize(("groups", "count"), [(1, 3), (2, 3), (2, 17), (4, 3)])
def test_maxout_is_the_best_of_its_convolutions_with_biases_and_groups(groups, count):
    x = normal(0, 2, 6, 6, 4)
    params = {"kernel": normal(1, 3, 3, 4 // groups, 8, count), "bias": normal(2, 8, count)}
    conv = nn.Conv(8, (3, 3), feature_group_count=groups)
    pieces = jax.vmap(lambda piece: conv.apply({"params": piece}, x), in_axes=-1)(params)
    maxout = Maxout(8, (3, 3), num_transforms=count, feature_group_count=groups)
    assert_close(maxout.apply({"params": params}, x), pieces.max(axis=0))


@pytest.mark.parametrize("inputs", [1, 2])
def test_maxout_gives_a_tie_to_the_first_piece_and_keeps_nans_and_infinities(inputs):
    def output(bias):
        params = {"kernel": jnp.zeros((1, inputs, 4, 3)), "bias": bias}
        return Maxout(4, 1).apply({"params": params}, jnp.ones((1, inputs)))[0]

    bias = jnp.array([[2, 2, 2], [0, 3, 3], [1, jnp.nan, 5], [-jnp.inf, -1, -2]])
    y, backward = jax.vjp(jax.jit(output), bias)
    np.testing.assert_array_equal(y, [2, 3, np.nan, -1])
    # With one input channel it runs as an NPTN, which leaves open who gets a NaN's gradient.
    nodes = np.array([0, 1, 3] if inputs == 1 else [0, 1, 2, 3])
    gradient = backward(jnp.ones(4))[0]
    np.testing.assert_array_equal(gradient[nodes], np.eye(3)[[0, 1, 1, 1]][nodes])
