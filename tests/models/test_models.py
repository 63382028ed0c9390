import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import nptn_jax
from nptn_jax import Config, InputError
from nptn_jax._src import names
from nptn_jax._src.config import NetworkSettings
from nptn_jax._src.layers import conv as baseline_conv
from nptn_jax._src.models import capsnet, pooling
from nptn_jax._src.models.costs import count_costs
from nptn_jax._src.models.network import Network
from nptn_jax._src.recipes.resolve import components_of, resolve
from nptn_jax._src.studies import catalog, plan
from tests.helpers import LAYERED_MODELS, assert_close, cpu_only, normal

SHAPES = {"mnist": (28, 28, 1), "cifar10": (32, 32, 3), "eth80": (50, 50, 1)}


def network_of(config, shape, classes):
    return Network(
        components_of(config), resolve(config, shape, 1000).only(NetworkSettings), classes, shape
    )


def counts(config):
    classes = 8 if config.dataset == "eth80" else 10
    return count_costs(network_of(config, SHAPES[config.dataset], classes))


def study_counts(name):
    study = catalog.get(name)
    runs = plan.plan(
        study, preset="paper", seeds=1, conditions=list(study.conditions)[:1], controls=True
    )
    return {run.variant: counts(run.config) for run in runs}


@pytest.mark.parametrize(
    ("study", "filters"),
    [
        ("cifar10", [912, 912, 912, 912, 912, 855, 912, 912]),
        ("mnist_rotation", [612] * 7),
        ("eth80", [210, 189, 189, 168]),
    ],
)
def test_filter_counts_of_the_protocol(study, filters):
    assert [c["num_filters"] for c in study_counts(study).values()] == filters


def test_parameter_counts():
    assert counts(Config(dataset="eth80", layer="conv"))["num_params"] == 1_393_628
    assert counts(Config(dataset="eth80"))["num_params"] == 1_393_628 - 1920 + 189 * 10
    norms, head = 2 * (12 + 16) + 2, 144 * 10 + 10
    assert counts(Config(dataset="mnist"))["num_params"] == 612 * 26 + norms + head


def test_capsule_filters_are_the_papers_in_one_branch_of_eight():
    found = list(study_counts("capsules").values())
    one_branch = [
        c + (n["num_filters"] - c) // 8 for c, n in zip((128, 64, 42, 32), found, strict=False)
    ]
    assert one_branch == [4224, 4160, 4074, 4128]


def test_an_nptn_resnet_matches_its_convnets_filters():
    conv, nptn = (
        counts(Config(dataset="cifar10", model="resnet", layer=k)) for k in ("conv", "nptn")
    )
    assert conv["num_params"] == 269_722  # ResNet-20 with parameter-free shortcuts
    assert nptn["num_filters"] == pytest.approx(conv["num_filters"], rel=0.02)


@pytest.mark.parametrize("layer", names.LAYERS)
@pytest.mark.parametrize("model", ["two_layer", "eth80", "capsnet", "resnet", "seven_layer"])
@pytest.mark.slow
def test_every_model_takes_every_layer(model, layer):
    network = network_of(Config(model=model, layer=layer, dtype="bfloat16"), (28, 31, 2), 7)
    scores = jax.eval_shape(network.scores, network.variable_shapes, np.ones((3, 28, 31, 2)))
    assert (scores.shape, scores.dtype) == ((3, 7), jnp.float32)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "capsnet", "channels": 8192, "num_transforms": 1024}, "the limit is"),
        ({"model": "resnet", "depth": 21}, r"6n \+ 2"),
        ({"pool": 6}, "at least 36 pixels"),
    ],
)
def test_impossible_models_are_refused_before_they_are_built(settings, message):
    with pytest.raises(InputError, match=message):
        counts(Config(dataset="mnist", **settings))


@pytest.mark.parametrize(("size", "slope"), [(2, 0.25), (3, -0.7)])
def test_the_fused_block_is_batchnorm_prelu_and_pooling(size, slope):
    x = normal(0, 4, 7, 8, 5)
    params = {"scale": normal(1, 5), "bias": normal(2, 5), "slope": jnp.float32(slope)}
    stats = {"mean": jnp.zeros(5), "var": jnp.ones(5)}

    def fused(params, x):
        variables = {"params": params, "batch_stats": stats}
        y, new = pooling.NormPReLUPool(size).apply(variables, x, True, mutable="batch_stats")
        return jnp.sin(y).sum(), new

    def stock(params, x):
        variables = {"params": {k: params[k] for k in ("scale", "bias")}, "batch_stats": stats}
        y, new = nn.BatchNorm(False, momentum=0.9).apply(variables, x, mutable="batch_stats")
        y = nn.max_pool(jnp.where(y >= 0, y, params["slope"] * y), (size, size), (size, size))
        return jnp.sin(y).sum(), new

    results = (
        jax.jit(jax.value_and_grad(f, (0, 1), has_aux=True))(params, x) for f in (fused, stock)
    )
    assert_close(*results, 1e-4)


@cpu_only
def test_the_compiled_step_does_not_repeat_the_search_for_winners():
    x, block = jnp.ones((8, 28, 28, 12)), pooling.NormPReLUPool(3)
    variables = jax.eval_shape(lambda: block.init(jax.random.key(0), x, True))

    def loss(variables, x):
        return (block.apply(variables, x, True, mutable="batch_stats")[0] ** 2).sum()

    program = jax.jit(jax.value_and_grad(loss, (0, 1))).lower(variables, x).compile().as_text()
    # A search is eight comparisons. One finds the winner's value, and one its place.
    assert 1 <= program.count("direction=GT") // 8 <= 2


@pytest.mark.parametrize(
    ("shape", "stride", "padding"),
    [
        *[((10, 11, 1), 2, "VALID"), ((10, 11, 3), 1, 2), ((10, 11, 3), 2, 1)],
        *[((10, 11, 4), 2, 1), ((10, 11, 5), (3, 2), "VALID")],
        *[((2, 3, 4), 1, "SAME"), ((5, 4, 4), 1, "VALID")],
    ],
)
def test_the_baselines_convolution_is_flaxs(shape, stride, padding):
    x = normal(0, 2, *shape)
    stock = nn.Conv(4, (5, 3), stride, padding)
    ours = stock.clone(conv_general_dilated=baseline_conv.convolution)
    variables = stock.init(jax.random.key(0), x)

    def results(layer):
        return jax.jit(jax.value_and_grad(lambda *a: jnp.sin(layer.apply(*a)).sum(), (0, 1)))(
            variables, x
        )

    assert_close(results(ours), results(stock), 1e-4)
    lowered = jax.jit(ours.apply).trace(variables, x).lower(lowering_platforms=("cpu",))
    assert "stablehlo.convolution" not in lowered.as_text()


@cpu_only
@pytest.mark.parametrize(
    ("stride", "padding", "use_bias"), [(1, 2, True), (2, "VALID", True), (2, 1, False)]
)
def test_the_fused_convolution_is_flaxs(stride, padding, use_bias):
    x, options = normal(0, 2, 10, 11, 3), {"use_bias": use_bias, "bias_init": nn.initializers.ones}

    def results(kind):
        layer = kind(4, (5, 3), stride, padding, **options)
        variables = layer.init(jax.random.key(0), x)
        both = jax.value_and_grad(lambda *a: jnp.sin(layer.apply(*a)).sum(), (0, 1))
        return variables, both(variables, x)

    ours, stock = (jax.jit(results, static_argnums=0)(k) for k in (baseline_conv.Conv, nn.Conv))
    assert_close(ours, stock, 1e-4)


@cpu_only
@pytest.mark.parametrize(
    ("window", "channels", "platform", "fused"),
    [
        (3, 16, "cpu", True),
        (5, 256, "cpu", True),
        (3, 256, "cpu", False),
        (1, 16, "cpu", False),
        (3, 16, "cuda", False),
    ],
)
def test_a_convolution_takes_the_kernel_where_that_pays(window, channels, platform, fused):
    layer, x = baseline_conv.conv(channels, (window, window)), normal(0, 1, 6, 6, channels)
    traced = jax.jit(layer.apply).trace(jax.eval_shape(layer.init, jax.random.key(0), x), x)
    assert ("@nptn_forward" in traced.lower(lowering_platforms=(platform,)).as_text()) == fused


@cpu_only
@pytest.mark.parametrize("model", LAYERED_MODELS)
def test_every_convnet_can_run_on_the_kernel_with_the_same_variables(model):
    def traced(implementation):
        config = Config(model=model, layer="conv", implementation=implementation)
        network = network_of(config, (28, 31, 2), 7)
        return network.variable_shapes, count_costs(network)["implementation"] == "cpu"

    assert traced("cpu") == (traced("reference")[0], True)


@cpu_only
@pytest.mark.parametrize("settings", [{"layer": "maxout"}, {"layer": "p4"}, {"model": "group_cnn"}])
@pytest.mark.slow
def test_maxout_and_group_networks_give_the_same_scores_on_the_kernel(settings):
    stock, fused = (
        network_of(Config(channels=2, implementation=name, **settings), (28, 28, 1), 3)
        for name in ("reference", None)
    )
    assert [count_costs(network)["implementation"] for network in (stock, fused)] == [
        "lax.conv",
        "cpu",
    ]
    variables, images = stock.initial_variables(0), normal(0, 2, 28, 28, 1)
    assert_close(*(jax.jit(network.scores)(variables, images) for network in (fused, stock)))
    with pytest.raises(InputError, match="implementation, for the"):
        network_of(Config(implementation="blocked", **settings), (28, 28, 1), 3)


def test_the_ablations_networks_have_about_the_convnets_filters():
    runs = plan.plan(catalog.get("ablation"), preset="cpu", seeds=1)
    filters = {run.variant: counts(run.config)["num_filters"] for run in runs}
    names = ("conv", "nptn_16_3", "maxout_16_3", "first_only", "second_only", "conv_16")
    assert [filters[name] for name in names] == [912, 912, 912, 900, 918, 304]


@pytest.mark.parametrize("settings", [{"layer": "conv"}, {"layer": "tn_turns"}, {}])
def test_single_filter_layers_must_exist_and_have_a_free_g(settings):
    options = {"single_filter_layers": [1 if settings else 3]}
    with pytest.raises(InputError, match="single_filter_layers"):
        counts(Config(dataset="mnist", model_options=options, **settings))


def test_routing_is_that_of_sabour_et_al():
    def squash(s):
        square = np.square(s).sum(axis=-1, keepdims=True)
        return square / (1 + square) * s / np.sqrt(square)

    votes = normal(0, 2, 3, 7, 4)
    logits = np.zeros((2, 3, 7))
    for _ in range(3):
        couplings = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        capsules = squash((couplings[..., None] * votes).sum(axis=2))
        logits += (votes * capsules[:, :, None]).sum(axis=-1)
    assert_close(capsnet.route(votes), capsules)


def test_the_margin_loss():
    loss = capsnet.CapsNet.loss(jnp.array([[0.5, 0.3, 0.05]]), jnp.array([0]))
    assert loss.item() == pytest.approx(0.4**2 + 0.5 * 0.2**2)


def test_capsules_of_zero_length_have_finite_gradients():
    gradient = jax.grad(lambda v: capsnet.length(capsnet.route(capsnet.squash(v))).sum())
    assert jnp.isfinite(jax.jit(gradient)(jnp.zeros((2, 3, 5, 4)))).all()


def test_a_capsule_prediction_does_not_depend_on_its_batch():
    network = network_of(Config(model="capsnet", channels=2), (18, 18, 1), 4)
    variables, x = network.initial_variables(0), normal(0, 3, 18, 18, 1)
    apply = jax.jit(network.scores)
    assert_close(
        apply(variables, x[:1]), apply(variables, x * np.float32([1, 9, 9]).reshape(3, 1, 1, 1))[:1]
    )


@pytest.mark.parametrize(
    ("depth", "params"), [(18, 11_689_512), (34, 21_797_672), (50, 25_557_032)]
)
def test_the_imagenet_resnets_have_the_known_parameters(depth, params):
    network = network_of(Config(model=f"resnet{depth}", layer="conv"), (32, 32, 3), 1000)
    assert count_costs(network)["num_params"] == params


@pytest.mark.slow
def test_the_steerable_network_is_invariant():
    model = network_of(
        Config(model="steerable_cnn", widths=(1, 1, 1, 1, 2)), (28, 29, 1), 3
    ).module()
    assert nptn_jax.check_symmetry(model, "c8", (28, 29, 1))
