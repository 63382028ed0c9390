"""Each measure on cases whose answers are known."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from scipy import ndimage

import nptn_jax
from nptn_jax import TN, GroupConv, InputError, analysis, nptn_conv, transformations
from nptn_jax._src.analysis import wins
from tests.helpers import assert_close, normal

NOISE = normal(0, 40, 9, 9, 1)
TURNS = {"kind": "rotation", "amounts": [0, 90, 180, 270]}
# Smooth, and blank near the border.
BLOBS = ndimage.gaussian_filter(
    np.pad(normal(1, 6, 9, 9, 1), [(0, 0), (16, 16), (16, 16), (0, 0)]), (0, 3, 3, 0)
)


def bound(layer):
    return functools.partial(layer.apply, layer.init(jax.random.key(0), NOISE))


@pytest.fixture(scope="module")
def layers():
    return {"tn": bound(TN(6, (3, 3))), "conv": bound(nn.Conv(6, (3, 3)))}


def test_a_quarter_turn_tn_is_invariant_and_a_convolution_is_not(layers):
    def maps(x):
        return {name: layer(x) for name, layer in layers.items()}

    def pooled(x):
        return jax.tree.map(lambda y: y.max(axis=(1, 2)), maps(x))

    aligned = analysis.normalized_variance(maps, NOISE, align=True, **TURNS)
    for variance in (aligned, analysis.normalized_variance(pooled, NOISE, **TURNS)):
        assert variance["tn"].max() < 1e-8
        assert variance["conv"].min() > 0.1
    assert analysis.normalized_variance(maps, NOISE, **TURNS)["tn"].min() > 0.8  # The map turns.

    def scores(name, x):
        return layers[name](x).max(axis=(1, 2)) - layers[name](NOISE).max(axis=(1, 2)).mean(0)[None]

    labels = scores("tn", NOISE).argmax(axis=1)
    tn, conv = (
        analysis.prediction_curve(functools.partial(scores, n), NOISE, labels, **TURNS)
        for n in layers
    )
    assert tn["agreement"].tolist() == tn["accuracy"].tolist() == [100] * 4
    assert conv["agreement"][0] == 100
    assert conv["agreement"][1:].max() < 80


def test_normalized_variance_is_its_definition_and_dead_units_are_nan():
    def corner(x):
        return jnp.stack([1000 + x[:, 1, 2, 0], jnp.full(len(x), 0.1), jnp.zeros(len(x))], axis=1)

    values = np.stack([np.rot90(NOISE, k, (1, 2))[:, 1, 2, 0] for k in range(4)])
    expected = values.var(axis=0, ddof=1).mean() / values.var(axis=1, ddof=1).mean()
    actual = analysis.normalized_variance(corner, NOISE, **TURNS)
    np.testing.assert_allclose(actual, [expected, np.nan, np.nan], rtol=1e-3)
    assert np.isnan(analysis.equivariance_error(lambda x: 0 * x + 3, NOISE))


def test_an_aligned_convolution_is_invariant_to_shifts(layers):
    options = {"kind": "shift", "amounts": [-3, 0, 2]}
    assert analysis.normalized_variance(layers["conv"], BLOBS, align=True, **options).max() < 1e-8
    assert analysis.normalized_variance(layers["conv"], BLOBS, **options).min() > 0.05


def test_a_map_that_unpadded_layers_have_shrunk_is_aligned_by_its_true_stride():
    network = nn.Sequential([nn.Conv(3, (9, 9), s, "VALID") for s in (1, 2)])  # as in capsnet
    digits = nptn_jax.load_dataset("mnist_sample").test.images[:8] / 255
    function = network.bind(network.init(jax.random.key(0), digits))
    assert analysis.normalized_variance(function, digits, kind="shift", align=True).max() < 1e-8
    with pytest.raises(InputError, match="align does not apply"):
        analysis.normalized_variance(function, digits, kind=jnp.add, amounts=[0, 1], align=True)


@pytest.mark.parametrize("kind", ["rotation", "shift", "scale", "shear"])
def test_the_derivative_is_that_of_the_transformation(kind):
    change = transformations.builtin(kind)
    slope = (change.apply(BLOBS, 0.1) - change.apply(BLOBS, -0.1)) / 0.2
    assert_close(change._derivative(BLOBS), slope, 0.02)
    assert_close(change._move(change._move(BLOBS, 5, 1), 5, 1, undo=True), BLOBS, 0.05)


def test_the_equivariance_error_of_known_functions(layers):
    def filtered(weights):
        return lambda x: nptn_conv(x, np.float32(weights).reshape(3, 3, 1, 1, 1))

    assert analysis.equivariance_error(layers["conv"], BLOBS, kind="shift") < 1e-5
    blur, edge = np.outer([1, 2, 1], [1, 2, 1]), np.outer([1, 2, 1], [-1, 0, 1])
    assert analysis.equivariance_error(filtered(blur), BLOBS) < 1e-3
    # Turning the image mixes in the derivative along the other axis, at one radian a radian.
    assert analysis.equivariance_error(filtered(edge), BLOBS) == pytest.approx(
        np.pi / 180, rel=0.25
    )
    mass = BLOBS.sum(axis=(1, 2, 3))  # It grows by 2% when the image does by 1%.
    expected = 0.02 * np.sqrt(np.square(mass).mean() / mass.var(ddof=1))
    error = analysis.equivariance_error(lambda x: x.sum(axis=(1, 2, 3)), BLOBS, kind="scale")
    assert error == pytest.approx(expected, rel=1e-3)


def test_win_shares_show_collapsed_and_dead_nodes():
    x = np.concatenate([NOISE, np.ones_like(NOISE)], axis=-1)
    w = normal(2, 3, 3, 2, 1)
    kernel = np.stack([np.concatenate([w, w], axis=-1), np.concatenate([-w, w], axis=-1)], axis=-1)
    shares = analysis.win_shares(x, kernel)
    np.testing.assert_allclose(shares[0], [[0.5, 0.5], [1, 0]], atol=0.03)
    assert np.isnan(shares[1]).all()


def test_the_winner_map_names_the_filter_whose_response_is_the_output():
    kernel, bias = normal(2, 3, 3, 1, 4, 3), normal(3, 1, 4, 3)
    geometry = {"strides": 2, "padding": 1}
    winners = analysis.winner_map(NOISE, kernel, bias, **geometry)[..., 0, :]
    singles = [
        nptn_conv(NOISE, kernel[..., g : g + 1], bias[..., g : g + 1], **geometry) for g in range(3)
    ]
    assert_close(np.choose(winners, singles), nptn_conv(NOISE, kernel, bias, **geometry))


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (NOISE[0], {}, "images must be"),
        (NOISE, {"kind": "swirl"}, "rotation, shift"),
        (NOISE, {"amounts": [0]}, "at least 2 amounts"),
        (NOISE, {"kind": "scale", "amounts": [0, -100]}, "above -100"),
    ],
)
def test_bad_arguments_are_named(images, options, message):
    with pytest.raises(InputError, match=message):
        analysis.normalized_variance(lambda x: x, images, **options)


def test_black_corners_alone_can_change_a_prediction():
    def is_dark(x):
        return jnp.stack([x.mean(axis=(1, 2, 3)), jnp.full(len(x), 0.9)], axis=1)

    curve = functools.partial(
        analysis.prediction_curve, is_dark, np.ones((2, 9, 9, 1)), amounts=[45]
    )
    assert [curve(fill=f)["agreement"][0] for f in ("black", "reflect", "edge")] == [0, 100, 100]


def test_flips_brightness_and_a_users_function():
    variance = functools.partial(analysis.normalized_variance, images=normal(0, 6, 5, 5, 1))
    assert variance(jnp.abs, kind="flip", align=True) == 0 < variance(jnp.abs, kind="flip")
    assert variance(jnp.sign, kind="brightness") == 0 < variance(jnp.abs, kind="brightness")
    negate = {"kind": lambda x, amount: x * (1 - 2 * amount), "amounts": [0, 1]}
    assert variance(jnp.abs, **negate) == 0 < variance(jnp.sign, **negate)
    with pytest.raises(InputError, match="no derivative"):
        analysis.equivariance_error(jnp.abs, BLOBS, kind="flip")


@pytest.mark.parametrize(
    ("name", "elements"),
    [
        ("turn", transformations.quarter_turns()),
        ("flip", transformations.flips_and_turns()),
        ("shift", transformations.shifts(2)),
    ],
)
def test_a_tns_filters_map_onto_each_other_and_free_ones_do_not(name, elements):
    filters = np.stack([element(normal(0, 5, 5, 3, 4)) for element in elements], axis=-1)
    assert wins.orbit_scores(filters)[name] == pytest.approx(1)
    assert wins.orbit_scores(normal(1, *filters.shape))[name] < 0.5


def test_the_lie_derivative_lets_a_group_maps_orientations_move():
    noise = np.random.default_rng(0).standard_normal((8, 4, 4, 1))
    images = jax.image.resize(noise, (8, 24, 24, 1), "lanczos5")
    layer = GroupConv(2, (5, 5), padding="VALID", group="d16")
    variables = layer.init(jax.random.key(0), images)
    kept = analysis.equivariance_error(lambda x: layer.apply(variables, x), images, group="d16")
    fixed = analysis.equivariance_error(
        lambda x: jax.lax.collapse(layer.apply(variables, x), 3), images
    )
    assert kept < 0.3 * fixed
