"""The package works for users who have turned JAX's implicit dtype promotion off."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nptn_jax
from nptn_jax import analysis
from nptn_jax._src import names
from nptn_jax._src.benchmark import steps
from tests.helpers import IMPLEMENTATIONS, normal


@pytest.fixture(autouse=True)
def _strict():
    with jax.numpy_dtype_promotion("strict"):
        yield


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("implementation", [name for name in IMPLEMENTATIONS if name != "cuda"])
def test_the_layer_and_its_derivatives(implementation, dtype):
    layer = functools.partial(nptn_jax.nptn_conv, reduction="mean", implementation=implementation)
    x, kernel = jnp.ones((2, 5, 5, 2), dtype), jnp.ones((3, 3, 2, 2, 3), dtype)
    assert jax.eval_shape(jax.hessian(lambda k: layer(x, k).sum()), kernel).dtype == dtype


@pytest.mark.parametrize(
    "settings",
    [
        *({"model": name} for name in ("two_layer", "eth80", "capsnet")),
        # Flax's own BatchNorm promotes bfloat16.
        *({"model": name, "dtype": "float32"} for name in ("resnet", "resnet18")),
        *({"layer": name} for name in names.LAYERS),
        {"optimizer": "adamw", "schedule": "cosine", "warmup_epochs": 1, "label_smoothing": 0.1},
    ],
    ids=str,
)
@pytest.mark.slow
def test_training_steps(settings):
    usual = {"dataset": "cifar10", "rotation": 9, "dtype": "bfloat16"}
    state, _ = steps.trace(nptn_jax.Config(**usual | settings), jax.devices()[:1]).out_info
    assert {leaf.dtype.name for leaf in jax.tree.leaves(state.variables["params"])} == {"float32"}


@pytest.mark.parametrize("kind", ["scale", "flip", "brightness"])
def test_measures(kind):
    variance = analysis.normalized_variance(jnp.abs, normal(0, 4, 8, 8, 1), kind=kind, align=True)
    assert np.isfinite(variance).all()
