"""Optimisers, schedules, subsets, logging, and starting from another run."""

import dataclasses
import shutil

import jax
import numpy as np
import optax
import pytest

import nptn_jax
from examples.soft_nptn import SmallNet
from nptn_jax import Config, InputError
from nptn_jax._src import names
from nptn_jax._src.figures import curves
from nptn_jax._src.recipes.given_settings import given_config
from nptn_jax._src.recipes.jobs import make_job
from nptn_jax._src.recipes.origin import starting_variables
from nptn_jax._src.recipes.resolve import OPTIMIZER_DEFAULTS, resolve
from nptn_jax._src.training import optimizers
from tests.helpers import TINY, assert_close, normal, uncalibrated


def test_every_name_has_its_code():
    assert tuple(OPTIMIZER_DEFAULTS) == names.OPTIMIZERS
    assert tuple(optimizers.SCHEDULES) == names.SCHEDULES


def test_the_cosine_schedule_is_optaxs():
    rates = optimizers.Rates(0.3, 0, 0, total_steps=12, warmup_steps=4)
    optimizer = optimizers.Optimizer("sgd", "cosine", False)
    found = [optimizer.rate(rates, np.array(step)) for step in range(12)]
    expected = [0.075, 0.15, 0.225, 0.3, *map(optax.cosine_decay_schedule(0.3, 8), range(8))]
    assert_close(found, expected)


def test_three_steps_divide_the_rate_after_each_quarter():
    optimizer, rates = optimizers.Optimizer("adam", "three_steps"), optimizers.Rates(1, 0, 0, 8, 0)
    found = [optimizer.rate(rates, np.array(step)) for step in range(8)]
    assert found == pytest.approx([1, 1, 0.1, 0.1, 0.01, 0.01, 0.001, 0.001])


def test_adamw_decays_weights_alone_and_apart_from_the_gradient(tiny_run):
    params = {"kernel": normal(0, 2, 2), "filter_bias": normal(1, 1, 1, 2), "scale": normal(2, 2)}
    optimizer = optimizers.Optimizer("adamw", "constant", False).build(
        optimizers.Rates(0.1, 0.5, 0, 1, 0), tiny_run.predictor.network.parameter_options
    )
    zeros = jax.tree.map(np.zeros_like, params)
    updates, _ = optimizer.update(zeros, optimizer.init(params), params)
    assert_close(updates, zeros | {"kernel": -0.05 * params["kernel"]})


def test_label_smoothing_sets_the_probability_that_a_fit_reaches(tmp_path):
    from flax import linen as nn

    class Linear(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(2)(x.mean(axis=(1, 2)))

    labels = np.arange(10) % 2
    images = np.ones((10, 5, 5), np.uint8) * np.uint8(200 * labels)[:, None, None]
    images[:, 0, 0] += np.arange(10, dtype=np.uint8)
    config = Config(model=Linear, label_smoothing=0.4, optimizer="sgd", epochs=9, learning_rate=0.3)
    options = {"epochs": 80, "tensorboard": True, "progress": False}
    run = nptn_jax.train(tmp_path, config, dataset=(images, labels), **options)
    np.testing.assert_allclose(
        uncalibrated(run).predict(images[:2]), [[0.8, 0.2], [0.2, 0.8]], atol=0.02
    )
    (events,) = (tmp_path / "tensorboard").iterdir()
    assert events.read_bytes().count(b"error/test") == 80


def test_scoring_less_often_changes_no_result(tiny_run, tmp_path):
    run = nptn_jax.train(tmp_path, **TINY, eval_every=2, tensorboard=True)
    first, *others = tiny_run.metrics
    assert run.metrics == [{k: v for k, v in first.items() if "test" not in k}, *others]
    test_line = curves.learning_curves({"run": run.metrics}).axes[0].lines[-1]
    assert list(test_line.get_xdata()) == [2, 3]


def test_subsets_are_stratified_and_nested_and_leave_the_test_set_whole():
    labels = np.repeat([0, 1, 2], [200, 45, 5])
    data = np.arange(250, dtype=np.uint8)[:, None, None] * np.ones((2, 2), np.uint8), labels
    few, more, whole = (nptn_jax.load_dataset(data, train_examples=n) for n in (3, 50, None))
    assert np.bincount(few.train.labels).tolist() == [1, 1, 1]
    assert np.bincount(more.train.labels).tolist() == [40, 9, 1]
    assert set(few.train.images.flat) < set(more.train.images.flat) < set(whole.train.images.flat)
    assert np.array_equal(few.test.images, whole.test.images)
    with pytest.raises(InputError, match="from the 3 classes to the 200 training images"):
        nptn_jax.load_dataset(data, train_examples=201)


def test_draws_have_the_same_classes_and_share_no_image_while_there_are_enough():
    labels = np.repeat([0, 1, 2], [200, 45, 5])
    data = np.arange(250, dtype=np.uint8)[:, None, None] * np.ones((2, 2), np.uint8), labels
    usual, *draws = (
        nptn_jax.load_dataset(data, train_examples=50, draw=draw).train
        for draw in (None, *range(5))
    )
    assert np.array_equal(usual.images, draws[0].images)
    assert [np.bincount(draw.labels).tolist() for draw in draws] == 5 * [[40, 9, 1]]
    assert len({value for draw in draws[:4] for value in draw.images.flat}) == 200
    assert np.array_equal(draws[4].images, draws[0].images)
    with pytest.raises(InputError, match="draw applies only with train_examples"):
        nptn_jax.load_dataset(data, draw=1)


def started(origin, **settings):
    """The run that would begin, with its first weights."""
    config, source = given_config({"init_from": origin, **settings})
    spec, _, weights, _ = make_job(config, source, None)
    run = nptn_jax.Run(origin.workdir, spec, None)
    run.variables = starting_variables(weights, spec, spec.network.initial_variables(1))
    return run


def test_a_run_is_continued_with_its_own_network_and_data(tiny_run, tmp_path, nptn):
    more = ("--epochs=1", "--batch_size=16", "--learning_rate=0.01")
    nptn("train", f"--workdir={tmp_path}", f"--init_from={tiny_run.workdir}", *more)
    run = nptn_jax.load_run(tmp_path)
    changes = {"epochs": 1, "learning_rate": 0.01, "init_from": str(tiny_run.workdir)}
    assert run.config == dataclasses.replace(tiny_run.config, **changes)
    assert run.metrics[0]["train_loss"] < 0.8 * tiny_run.metrics[0]["train_loss"]


def test_new_classes_get_a_new_head_and_the_old_preprocessing(tiny_run):
    images = np.random.default_rng(0).integers(256, size=(50, 9, 12), dtype=np.uint8)
    run = started(tiny_run, dataset=(images, list("abcdefghij") * 5))
    new, old = run.variables["params"], tiny_run.variables["params"]
    assert_close(new["layer2"], old["layer2"], 0)
    assert not np.allclose(new["head"]["kernel"], old["head"]["kernel"], atol=0.01)
    assert (run.image_shape, run.spec.mean) == ((28, 28, 1), tiny_run.spec.mean)
    assert run.config.rotation == 0


def test_a_grey_run_is_widened_to_colour_and_computes_the_same_on_grey(tiny_run):
    test = nptn_jax.load_dataset("mnist_sample").test.subset(slice(100))
    run = started(tiny_run, dataset=(test.images * np.uint8([1, 0, 1]), test.labels))
    assert run.image_shape == (28, 28, 3)
    assert_close(run.predict(test.images), uncalibrated(tiny_run).predict(test.images), 1e-4)


def test_first_weights_are_known_by_their_content(run_copy, tmp_path):
    more = {"epochs": 1, "batch_size": 16, "learning_rate": 0.01, "progress": False}
    first = nptn_jax.train(tmp_path / "more", init_from=run_copy, **more)
    moved = run_copy.rename(tmp_path / "moved")
    assert nptn_jax.train(tmp_path / "more", init_from=moved, **more).result == first.result
    shutil.rmtree(moved)
    nptn_jax.train(moved, seed=1, progress=False, **TINY)
    with pytest.raises(InputError, match="weights that it starts from have changed"):
        nptn_jax.train(tmp_path / "more", init_from=moved, **more)


@pytest.fixture(scope="module")
def convnet(tmp_path_factory):
    settings = TINY | {"layer": "conv", "model": SmallNet, "channels": None, "epochs": 1}
    return nptn_jax.train(tmp_path_factory.mktemp("conv"), progress=False, **settings)


@pytest.mark.parametrize(
    "settings",
    [{}, {"layer": "nptn"}, {"layer": "nptn", "reduction": "mean"}, {"layer": "maxout"}],
)
def test_a_convnet_becomes_an_nptn_that_computes_the_same(settings, convnet):
    run, images = (
        started(convnet, **settings),
        nptn_jax.load_dataset("mnist_sample").test.images[:8],
    )
    assert run.config.layer == settings.get("layer", "conv")
    assert_close(run.predict(images), uncalibrated(convnet).predict(images), 1e-4)


def test_a_network_that_does_not_fit_is_refused_before_a_folder_is_made(tiny_run, tmp_path):
    with pytest.raises(InputError, match=r"does not fit this network: .* has shape"):
        nptn_jax.train(tmp_path / "run", init_from=tiny_run, channels=3)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ({}, 0.01),
        ({"layer": "tn"}, 0.01),
        ({"layer": "conv"}, 0.003),
        ({"model": "group_resnet"}, 0.001),
        ({"model": "two_layer"}, 0.0003),
        ({"model": "group_resnet", "optimizer": "sgd"}, 0.1),
    ],
)
def test_each_network_has_its_own_rate(settings, rate):
    config = nptn_jax.Config(dataset="mine.csv", **settings)
    assert resolve(config, (32, 32, 3), 500).learning_rate == rate
