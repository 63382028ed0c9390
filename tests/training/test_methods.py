"""Loss terms, figures and parameter options of a model, and methods around any network."""

import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import nptn_jax
from examples.canonicalize import Canonicalize
from tests.helpers import TINY, assert_close, devices

SHORT = {"max_examples": 64, "batch_size": 16, "epochs": 2, "progress": False}


class Pulled(nn.Module):
    network: nn.Module

    @staticmethod
    def parameter_options(path):
        return {"still": {"rate": 0}, "kept": {"decay": False}}.get(path[0])

    @nn.compact
    def __call__(self, x, train):
        names = ("pulled", "still", "kept", "decayed")
        pulled, still, *_ = (self.param(name, nn.initializers.ones, ()) for name in names)
        self.sow("losses", "pull", (pulled - 3) ** 2)
        self.sow("losses", "pull", (still - 3) ** 2)
        self.sow("metrics", "seven", jnp.full(len(x), 7))
        return self.network(x, train)


def test_a_method_adds_losses_reports_figures_and_sets_rates(tmp_path, tiny_run):
    recipe = {"optimizer": "sgd", "weight_decay": 0.1, "learning_rate": 0.02, "clip_norm": 0}
    run = nptn_jax.train(tmp_path, method=Pulled, init_from=tiny_run, **SHORT, **recipe)
    params, (first, second) = run.variables["params"], run.metrics
    assert params["pulled"] > 1.3
    assert params["decayed"] < params["still"] == params["kept"] == 1
    assert 8 > first["losses/pull"] > second["losses/pull"] > 4
    assert second["metrics/seven"] == 7
    with pytest.raises(nptn_jax.InputError, match="method=Pulled"):
        nptn_jax.load_run(tmp_path)
    opened = nptn_jax.load_run(tmp_path, method=Pulled)
    assert nptn_jax.evaluate(opened).loss == pytest.approx(run.result["test_loss"], rel=1e-4)


def test_the_wrapped_network_starts_from_the_other_runs_weights(tmp_path, tiny_run):
    run = nptn_jax.train(tmp_path, method=Pulled, init_from=tiny_run, learning_rate=1e-20, **SHORT)
    assert_close(run.variables["params"]["network"], tiny_run.variables["params"])


def test_the_canonicalizer_makes_any_network_invariant(tmp_path):
    settings = TINY | {"epochs": 1, "method_options": {"angles": 4}, "layer": "conv"}
    run = nptn_jax.train(tmp_path, method=Canonicalize, progress=False, **settings)
    images = nptn_jax.load_dataset("mnist_sample").test.images[:8]
    assert_close(run.predict(np.rot90(images, 1, (1, 2))), run.predict(images))
    assert 0.25 < run.metrics[0]["metrics/confidence"] <= 1


class Dropping(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train)(nn.Dense(8, use_bias=False)(x.reshape(len(x), -1)))
        return nn.Dense(self.num_classes)(nn.Dropout(0.5, deterministic=not train)(x))


def test_dropout_does_not_depend_on_the_devices(tmp_path):
    runs = []
    for count in (1, 4):
        with devices(count):
            runs.append(nptn_jax.train(tmp_path / str(count), model=Dropping, **SHORT))
    assert_close(runs[0].metrics, runs[1].metrics, 1e-4)
