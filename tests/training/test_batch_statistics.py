"""BatchNorm's stored statistics are those of the network at test time."""

import jax
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx

import nptn_jax
from tests.helpers import assert_close, devices, normal

IMAGES = np.random.default_rng(0).integers(256, size=(40, 4, 4, 1), dtype=np.uint8)
DATA = nptn_jax.load_dataset((IMAGES, np.arange(40) % 2))
SETTINGS = {"dataset": DATA, "batch_size": 8, "epochs": 2, "progress": False}


class Noisy(nn.Module):
    """Its dropout is its own, its momentum never moves, and its last BatchNorm is frozen."""

    @nn.compact
    def __call__(self, x, train):
        x = x * jax.random.bernoulli(self.make_rng("dropout"), 0.5, x.shape) * 2 if train else x
        x = abs(nn.Dense(3)(x.reshape(x.shape[0], -1)))
        self.sow("intermediates", "x", x)
        x = nn.BatchNorm(not train, momentum=1.0, name="live")(x)
        return nn.Dense(2)(nn.BatchNorm(True, name="frozen")(x))


def assert_fits(run):
    x = run.normalize(DATA.train.images)
    (x,) = run.model.apply(run.variables, x, False, mutable="intermediates")[1]["intermediates"][
        "x"
    ]
    stats = run.variables["batch_stats"]
    assert_close(stats["live"], {"mean": x.mean(axis=0), "var": x.var(axis=0)})
    assert_close(stats["frozen"], {"mean": np.zeros(3), "var": np.ones(3)}, 0)


@pytest.mark.parametrize("count", [1, 4])
def test_each_epoch_is_scored_and_saved_with_statistics_that_fit(count, tmp_path):
    def check(metrics, run):
        assert_fits(run)
        assert nptn_jax.evaluate(run, DATA).loss == pytest.approx(metrics["test_loss"], 1e-5)

    with devices(count):
        assert_fits(nptn_jax.train(tmp_path, model=Noisy, callback=check, **SETTINGS))


def test_a_checkpoint_within_an_epoch_fits_too(tmp_path, monkeypatch):
    monkeypatch.setattr("nptn_jax._src.training.loop._row", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        nptn_jax.train(tmp_path, model=Noisy, checkpoint_seconds=0, **SETTINGS)
    with pytest.warns(UserWarning, match="weights of step"):
        assert_fits(nptn_jax.load_run(tmp_path, model=Noisy))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ({"model": "seven_layer", "max_examples": 2000, "epochs": 8, "batch_size": 32}, 45),
        ({"model": "scattering", "train_examples": 100, "max_examples": 200}, 25),
    ],
    ids=["seven_layer", "scattering"],
)
def test_networks_that_running_averages_ruin_score_well(settings, most, tmp_path):
    assert nptn_jax.train(tmp_path, progress=False, **settings).result["test_error"] < most


@pytest.mark.slow
def test_tigranet_learns_from_its_standardised_statistics(tmp_path):
    def error(standardize):
        options = {"kept": [60, 30], "maps": [4, 4], "order": 4, "standardize": standardize}
        small = {"image_size": 14, "max_examples": 1000, "model_options": options}
        run = nptn_jax.train(tmp_path / str(standardize), model="tigranet", progress=False, **small)
        return run.result["train_error"]

    assert error(True) < error(False) - 10


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return 3 * nn.BatchNorm(True, axis=1)(x) + 1, None


class Scanned(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        axes = {"variable_axes": {"params": 0, "batch_stats": 0}, "split_rngs": {"params": True}}
        return nn.scan(Block, length=2, **axes)(name="blocks")(x, None)[0]


def test_a_users_linen_loop_with_scanned_layers():
    model, x = Scanned(), 5 + 2 * normal(0, 64, 2, 3)
    variables = model.init(jax.random.key(0), x, False)
    stats = nptn_jax.estimate_batch_stats(model, variables, [x], train=False)["batch_stats"][
        "blocks"
    ]
    expected = {"mean": [x.mean(axis=(0, 2)), [1, 1]], "var": [x.var(axis=(0, 2)), [9, 9]]}
    assert_close(stats["BatchNorm_0"], {k: np.array(v) for k, v in expected.items()}, 1e-4)


def test_a_users_nnx_loop_with_uneven_batches():
    rngs, x = nnx.Rngs(0), normal(0, 50, 2)
    model = nnx.Sequential(nnx.Dropout(0.5, rngs=rngs), abs, nnx.BatchNorm(2, rngs=rngs))
    nptn_jax.nnx.estimate_batch_stats(model, iter([x[:7], x[7:]]))
    norm = model.layers[2]
    assert_close([norm.mean[...], norm.var[...]], [abs(x).mean(axis=0), abs(x).var(axis=0)])
    assert not norm.use_running_average and not model.layers[0].deterministic


def test_frozen_statistics_stay_those_of_the_first_weights(tiny_run, tmp_path):
    options = {"epochs": 1, "batch_size": 16, "batch_statistics": "frozen", "progress": False}
    run = nptn_jax.train(tmp_path, init_from=tiny_run, **options)
    assert_close(run.variables["batch_stats"], tiny_run.variables["batch_stats"], 0)
