"""Initial weights, and weights taken from a ConvNet."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx

import nptn_jax
from nptn_jax import NPTN, params_from_conv
from tests.helpers import assert_close, normal

KEY = jax.random.key(0)
PAIRS = [(0, 1), (0, 2), (1, 2)]


class Stack(nn.Module):
    layers: tuple

    @nn.compact
    def __call__(self, x):
        sizes = []
        for i, layer in enumerate(self.layers):
            x = nn.relu(layer(16, (3, 3), strides=2 if i in (0, 2) else 1)(x))
            sizes.append(jnp.sqrt(jnp.square(x).mean()))
        return nn.Dense(10)(x.reshape(len(x), -1)), jnp.stack(sizes)


@pytest.fixture(scope="module")
def digits():
    part = nptn_jax.load_dataset("mnist_sample").train
    return (part.images.astype(np.float32) - 33) / 78, part.labels


def fit(model, variables, digits, steps):
    optimizer = optax.adam(2e-3)

    @jax.jit
    def step(variables, state, x, labels):
        def loss(variables):
            scores = model.apply(variables, x)[0]
            return optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()

        updates, state = optimizer.update(jax.grad(loss)(variables), state)
        return optax.apply_updates(variables, updates), state

    state = optimizer.init(variables)
    for i in range(steps):
        variables, state = step(variables, state, *(a[32 * i : 32 * i + 32] for a in digits))
    return variables


def test_the_fan_in_is_a_convolutions():
    layer = NPTN(8, (3, 3), filter_spread=1.0)
    kernel = layer.init(KEY, jnp.ones((1, 4, 4, 16)))["params"]["kernel"]
    assert float(kernel.var()) == pytest.approx(1 / 144, rel=0.1)


@pytest.mark.parametrize(("inputs", "transforms"), [(3, 3), (48, 2), (256, 8)])
def test_the_output_is_nearly_centred_at_any_width(inputs, transforms):
    layer = NPTN(32, (3, 3), padding="VALID", num_transforms=transforms)
    y, _ = jax.jit(layer.init_with_output)(KEY, normal(0, 8, 8, 8, inputs))
    assert abs(y.mean()) < 0.3
    assert 0.7 < y.std() < 1.2


@pytest.mark.slow
def test_eight_layers_without_batchnorm_stay_bounded_and_learn(digits):
    images, labels = digits
    layer = functools.partial(NPTN, kernel_init=nn.initializers.he_normal())
    model = Stack((layer,) * 8)
    (_, sizes), variables = jax.jit(model.init_with_output)(KEY, images[:64])
    assert sizes.min() > 0.2
    assert sizes.max() < 5
    scores, _ = jax.jit(model.apply)(fit(model, variables, digits, 100), images[-500:])
    assert (scores.argmax(axis=-1) == labels[-500:]).mean() > 0.85

    independent = Stack((functools.partial(layer, filter_spread=1.0),) * 8)
    assert jax.jit(independent.init_with_output)(KEY, images[:64])[0][1].max() > 100


def test_a_converted_convnet_is_the_same_function_and_its_filters_separate(digits):
    convnet, nptn = Stack((nn.Conv,) * 2), Stack((NPTN,) * 2)
    x = digits[0][-8:]
    trained = fit(convnet, jax.jit(convnet.init)(KEY, x), digits, 5)
    converted = params_from_conv(trained)
    assert_close(nptn.apply(converted, x), convnet.apply(trained, x))
    kernel = fit(nptn, converted, digits, 10)["params"]["NPTN_1"]["kernel"]
    differ = [(kernel[..., g] != kernel[..., h]).any(axis=(0, 1)) for g, h in PAIRS]
    assert differ[0].all()
    # The later copies part only once the second has won somewhere.
    assert np.all(differ, axis=0).mean() > 0.6


def test_converting_some_layers_renumbers_the_rest():
    x = normal(0, 2, 8, 8, 1)
    convnet = Stack((nn.Conv,) * 3)
    mixed = Stack(
        (nn.Conv, functools.partial(NPTN, num_transforms=2, use_filter_bias=True), nn.Conv)
    )
    variables = jax.jit(convnet.init)(KEY, x)
    converted = params_from_conv(
        variables, num_transforms=2, use_filter_bias=True, where=lambda path: path[-1] == "Conv_1"
    )
    assert_close(jax.jit(mixed.apply)(converted, x), jax.jit(convnet.apply)(variables, x))


def test_converting_nnx():
    conv = nnx.Conv(2, 4, (3, 3), rngs=nnx.Rngs(0))
    layer = nptn_jax.nnx.NPTN(2, 4, (3, 3), rngs=nnx.Rngs(1))
    nnx.update(layer, params_from_conv(nnx.to_pure_dict(nnx.state(conv))))
    assert_close(layer(normal(0, 2, 5, 5, 2)), conv(normal(0, 2, 5, 5, 2)))
    with pytest.raises(nptn_jax.InputError, match="no convolution"):
        params_from_conv({"Dense_0": {"kernel": np.ones((2, 2))}})
