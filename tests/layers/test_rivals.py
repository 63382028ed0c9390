"""Each of the other methods has the property that defines it, and loses it when it is broken."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nptn_jax
from nptn_jax import PRC, Config, GroupConv, HarmonicConv, InputError, Scattering
from nptn_jax._src.benchmark.steps import on_noise
from nptn_jax._src.layers import harmonic, prc, scattering, spatial_transformer
from nptn_jax._src.models import tigranet
from nptn_jax._src.models.hnet import HarmonicNet
from nptn_jax._src.models.seven_layer import GroupNet, SevenLayerNet
from nptn_jax._src.ops import fourier, parts
from nptn_jax._src.transformations.groups import Group
from tests.helpers import ROOT, assert_close, normal

X = normal(0, 2, 10, 10, 2)


def turn(x):
    return jnp.rot90(x, axes=(1, 2))


def flip(x):
    return x[:, :, ::-1]


def outputs(layers, *inputs):
    """Of a chain of new layers, for each input."""

    def run(x):
        for layer in layers:
            x, _ = layer.init_with_output(jax.random.key(0), x)
        return x

    return np.split(jax.jit(run)(np.concatenate(inputs)), len(inputs))


def holds_until_broken(check, *patch):
    check()
    with pytest.MonkeyPatch.context() as patcher, pytest.raises(AssertionError):
        patcher.setattr(*patch)
        check()


@pytest.mark.parametrize(("name", "moves"), [("p4", [turn]), ("p4m", [turn, flip])])
def test_group_convolutions_are_equivariant(name, moves):
    def check():
        layers = [GroupConv(3, (3, 3), group=name, pool=pool) for pool in (False, False, True)]
        plain, *moved = outputs(layers, X, *(move(X) for move in moves))
        assert_close(moved, [move(plain) for move in moves])

    unmoved = property(lambda group: np.tile(np.arange(len(group)), (len(group), 1)))
    holds_until_broken(check, Group, "quotients", unmoved)


def test_a_turn_shifts_the_rotation_axis_by_one():
    plain, turned = outputs([GroupConv(3, (3, 3))] * 2, X, turn(X))
    assert_close(turned, np.roll(turn(plain), 1, axis=3))


def test_harmonic_phases_turn_with_the_image():
    def check():
        plain, turned = outputs([HarmonicConv(3)] * 2, X, turn(X))
        expected = turn(plain) * np.complex64([1, -1j]).reshape(1, 1, 1, 2, 1)
        assert_close([turned.real, turned.imag], [expected.real, expected.imag])

    rings = harmonic._rings
    holds_until_broken(check, harmonic, "_rings", lambda size, count, m: rings(size, count, abs(m)))


@pytest.mark.parametrize(("height", "width", "size"), [(7, 10, 5), (4, 3, 3), (1, 2, 7)])
def test_the_fourier_convolution_and_its_gradients_equal_the_direct_ones(height, width, size):
    shapes = [(2, height, width, 3), (size, size, 3, 4), (2, height, width, 4)]
    x, filters, cotangent = (normal(i, *s) + 1j * normal(i + 3, *s) for i, s in enumerate(shapes))

    def results(convolve):
        y, backward = jax.vjp(convolve, x, filters)
        return [(z.real, z.imag) for z in (y, *backward(cotangent))]

    both = jax.jit(results, static_argnums=0)
    assert_close(both(fourier.fourier_conv), both(harmonic._direct_conv))


@pytest.mark.parametrize(
    ("images", "channels", "platform", "expected"),
    [(8, 8, "cpu", True), (8, 8, "cuda", False), (1, 8, "cpu", False), (8, 2, "cpu", False)],
)
def test_only_wide_harmonic_batches_on_a_cpu_take_fourier_transforms(
    images, channels, platform, expected
):
    x = jax.ShapeDtypeStruct((images, 6, 6, 2, channels), np.complex64)
    traced = jax.jit(HarmonicConv(channels).init_with_output).trace(jax.random.key(0), x)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.fft" in text) == expected


@pytest.mark.parametrize(("model", "side"), [(HarmonicNet(4, 2), 10), (GroupNet(4, 2), 28)])
def test_whole_networks_are_invariant_to_quarter_turns(model, side):
    x = normal(1, 2, side, side, 1)
    plain, turned = outputs([model], x, turn(x))
    assert_close(np.diff(turned, axis=0), np.diff(plain, axis=0), 1e-2)


def test_tigranet_is_invariant_to_turns_and_flips():
    def check():
        plain, *moved = outputs([nptn_jax.TIGraNet(4, (3, 4), (30, 10), 3)], X, turn(X), flip(X))
        assert_close(moved, [plain, plain], 1e-4)

    holds_until_broken(check, tigranet, "_neighbours", lambda x: jnp.roll(x, 1, -1))


def test_tigranets_stencil_is_the_normalised_adjacency_matrix():
    points = np.indices((3, 4)).reshape(2, -1).T
    matrix = np.abs(points[:, None] - points).sum(axis=-1) == 1
    scale, x = matrix.sum(axis=1) ** -0.5, normal(0, 1, 1, 3, 4)
    assert_close(tigranet._adjacency(x).ravel(), scale * (matrix @ (scale * x.ravel())))


def test_a_transformer_starts_as_the_identity_and_can_turn_and_shift():
    def check():
        assert_close(outputs([nptn_jax.SpatialTransformer()], X), [X], 0)

    holds_until_broken(
        check, spatial_transformer.nn.initializers, "zeros", jax.nn.initializers.ones
    )
    affine = np.float32([[[0, 1, 0], [-1, 0, 0]], [[1, 0, 0], [0, 1, 0.5]]])
    halfway = (X[1] + np.pad(X[1, :, 1:], [(0, 0), (0, 1), (0, 0)])) / 2
    assert_close(spatial_transformer.resample(X, affine), np.stack([turn(X)[0], halfway]))


def test_scattering_is_kymatios():
    def check():
        with np.load(ROOT / "tests" / "fixtures" / "kymatio.npz") as known:
            (ours,) = outputs([Scattering(3, 6)], known["image"][None, ..., None])
            np.testing.assert_allclose(np.moveaxis(ours[0], -1, 0), known["features"], 1e-3)

    filters = scattering._filters
    holds_until_broken(
        check, scattering, "_filters", lambda *a: (filters(*a)[0][:, ::-1], filters(*a)[1])
    )


def test_scattering_takes_an_image_of_one_cell_as_kymatio_does():
    with np.load(ROOT / "tests" / "fixtures" / "kymatio.npz") as known:
        (ours,) = outputs([Scattering(3, 6)], known["image"][None, :8, :8, None])
        np.testing.assert_allclose(np.moveaxis(ours[0], -1, 0), known["smallest"], 1e-3)


@pytest.mark.parametrize(
    "layer",
    [
        *(
            kind(2, (3, 3))
            for kind in (nptn_jax.NPTN, nptn_jax.TN, nptn_jax.Maxout, GroupConv, PRC)
        ),
        *(nptn_jax.SpatialTransformer(), Scattering(1, 2), HarmonicConv(2)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_datasets_bytes_give_what_floats_do(layer):
    images = nptn_jax.load_dataset("mnist_sample").test.images[:2, 8:16, 8:16]
    shapes = jax.eval_shape(layer.init, jax.random.key(0), images)
    variables = jax.tree.map(lambda a: np.full(a.shape, 0.001, a.dtype), shapes)
    apply = jax.jit(lambda x: abs(layer.apply(variables, x)))
    assert_close(apply(images), apply(np.float32(images)))


def test_filtering_across_orientations_makes_the_second_order_blind_to_a_turn():
    def second_order(across):
        x = np.zeros((1, 33, 33, 1), np.float32)
        x[:, 12:21, 12:21] = normal(0, 1, 9, 9, 1).cumsum(axis=1)
        return [
            y[..., 9:].sum(axis=(1, 2)) for y in outputs([Scattering(2, 4, across)], x, turn(x))
        ]

    assert_close(*second_order(True), 0.03)
    with pytest.raises(AssertionError):
        assert_close(*second_order(False), 0.03)


def test_prc_is_a_plain_loop_over_its_saved_permutation():
    layer = PRC(
        2,
        (3, 3),
        padding="VALID",
        filters_per_channel=6,
        pool_size=3,
        bias_init=jax.nn.initializers.normal(1),
    )
    y, variables = layer.init_with_output(jax.random.key(0), X)
    kernel, bias = (np.asarray(variables["params"][name]) for name in ("kernel", "bias"))
    windows = np.lib.stride_tricks.sliding_window_view(X, (3, 3), (1, 2))
    maps = [
        (windows[..., m, :, :] * kernel[:, :, m, g]).sum((-2, -1)) + bias[m, g]
        for m, g in np.ndindex(2, 6)
    ]

    def loop(order):
        maxima = [np.max([maps[i] for i in order[at : at + 3]], axis=0) for at in range(0, 12, 3)]
        return np.stack([np.mean(maxima[at : at + 2], axis=0) for at in (0, 2)], axis=-1)

    assert_close(y, loop(variables["constants"]["permutation"].tolist()))
    with pytest.raises(AssertionError):
        assert_close(y, loop(range(12)))


@pytest.mark.parametrize("module", [PRC(2, (3, 3)), nptn_jax.TIGraNet(2, (3, 2), (30, 10), 2)])
@pytest.mark.slow
def test_parts_and_chosen_transposes_change_no_derivative(module, monkeypatch):
    images = normal(0, 2, 6, 10, 10, 2)
    variables = jax.jit(module.init)(jax.random.key(0), images[0])

    def derivatives():
        def loss(params, x):
            return jnp.square(module.apply(variables | {"params": params}, x)).sum()

        def both(x):
            arguments = variables["params"], x
            return jax.grad(loss, (0, 1))(*arguments), jax.jvp(loss, arguments, arguments)

        return jax.jit(jax.vmap(both))(images)

    with monkeypatch.context() as patch:
        patch.setattr(parts, "_CACHED_VALUES", 1600)
        ours = derivatives()
    for file in (prc, tigranet):
        monkeypatch.setattr(file, "apply_linear", lambda function, _, x: function(x))
    assert_close(ours, derivatives(), 1e-3)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [({"model": "seven_layer", "layer": "conv"}, 21_380), ({"model": "group_cnn"}, 24_490)],
)
def test_the_seven_layer_networks_have_the_known_weights(settings, weights):
    params = on_noise(Config(dataset="mnist", **settings))[0].network.variable_shapes["params"]
    assert sum(layer["kernel"].size for layer in params.values() if "kernel" in layer) == weights


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (PRC(3, (3, 3), filters_per_channel=4), "must divide the 8 maps"),
        (GroupConv(3, (3, 5)), "square"),
        (HarmonicConv(3, 4), "must be odd"),
        (Scattering(4), "at least 16 pixels"),
        (nptn_jax.TIGraNet(3), "kept="),
    ],
)
def test_sizes_that_do_not_fit_are_refused_by_name(layer, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(layer.init, jax.random.key(0), X)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"model": "stn", "layer": "conv"},
        {"model": "scattering", "model_options": {"scales": 2, "orientations": 4}},
        {"model": "hnet", "channels": 2},
        {"model": "tigranet", "model_options": {"order": 2}},
        {"model": "group_cnn", "channels": 2, "model_options": {"group": "p4m"}},
        {"layer": "p4", "channels": 2},
        {"layer": "prc", "channels": 2},
    ],
    ids=lambda settings: settings.get("model") or settings["layer"],
)
def test_each_resumes_exports_and_is_measured(settings, tmp_path):
    settings = settings | {"max_examples": 32, "batch_size": 16, "epochs": 2, "progress": False}
    with pytest.raises(ZeroDivisionError):
        nptn_jax.train(tmp_path / "run", callback=lambda *_: 1 / 0, **settings)
    run, whole = (nptn_jax.train(tmp_path / name, **settings) for name in ("run", "whole"))
    assert_close(run.variables, whole.variables, 0)
    content = (nptn_jax.export(run, tmp_path / "out") / "model.jaxexport").read_bytes()
    images = nptn_jax.load_dataset("mnist_sample").test.take(slice(3))
    assert_close(jax.export.deserialize(bytearray(content)).call(images), run.predict(images), 1e-4)
    report = nptn_jax.measure_invariance(tmp_path / "out", num_images=4, transformations=["shift"])
    assert len(report.record["networks"][0]["shift"]["layers"]) > 1


def test_the_seven_layer_network_draws_flat_dropout_masks(monkeypatch):
    shapes, draw = [], jax.random.bernoulli

    def noted(key, p, shape, **options):
        shapes.append(tuple(shape))
        return draw(key, p, shape, **options)

    monkeypatch.setattr(jax.random, "bernoulli", noted)
    model = SevenLayerNet(nptn_jax.NPTN, 10, 11)
    jax.eval_shape(lambda: model.init(jax.random.key(0), jnp.ones((2, 28, 28, 1)), train=True))
    assert shapes == [(2, 11 * side**2) for side in (26, 10, 8, 6, 4)]


def test_dynamic_pooling_keeps_the_union_of_the_largest_allowed_values():
    z, mask = normal(0, 2, 3, 5, 6) - 1, normal(1, 2, 1, 5, 6) > -0.5
    allowed = np.where(mask, z, -np.inf)
    fourth = np.sort(allowed.reshape(2, 3, -1))[..., -4, None, None]
    expected = (allowed >= fourth).any(axis=1, keepdims=True)
    np.testing.assert_array_equal(tigranet._dynamic_pool(z, mask, 4), expected)
