"""With one filter a node, both layers equal Flax's Conv in everything that Conv takes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx

import nptn_jax
from tests.helpers import assert_close, normal

# The input's shape, the window, and Conv's further arguments.
GRID = [
    ((2, 9, 4), 3, {}),
    ((2, 9, 4), (3,), {"padding": "CAUSAL", "kernel_dilation": 2}),
    ((2, 9, 4), (4,), {"padding": "CIRCULAR", "strides": 2}),
    ((2, 7, 6, 4), (3, 2), {"padding": "SAME", "strides": (2, 1)}),
    ((2, 7, 6, 4), (2, 2), {"padding": "SAME_LOWER", "use_bias": False}),
    ((2, 7, 6, 4), (3, 3), {"padding": "VALID", "kernel_dilation": (2, 1)}),
    ((2, 7, 6, 4), (3, 2), {"padding": "REFLECT", "kernel_dilation": 2}),
    ((2, 7, 6, 4), (3, 3), {"padding": 2, "strides": 3}),
    ((2, 7, 6, 4), (3, 3), {"padding": (1, 0), "feature_group_count": 2}),
    ((2, 7, 6, 6), (3, 3), {"feature_group_count": 6}),
    ((2, 7, 6, 4), (3, 3), {"padding": ((-1, 2), (0, -2))}),
    ((2, 4, 5, 4), (3, 3), {"padding": ((2, 1), (0, 2)), "input_dilation": (2, 3), "strides": 2}),
    ((2, 7, 6, 4), (3, 3), {"mask": normal(5, 3, 3, 4, 6) > 0}),
    ((2, 5, 4, 5, 4), (2, 3, 1), {"strides": (1, 2, 2), "precision": "highest"}),
    ((7, 6, 4), (3, 3), {}),
    ((2, 3, 7, 6, 4), (1, 1), {"strides": None}),
    ((0, 7, 6, 4), (3, 3), {}),
    ((2, 2, 2, 4), (3, 3), {"padding": "VALID"}),
]
BIAS = {"bias_init": nn.initializers.normal(1.0)}


def with_gradients(apply, params, x):
    def loss(params, x):
        y = apply(params, x)
        return jnp.sin(y).sum(), y

    (dparams, dx), y = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(params, x)
    return y, dx, [leaf.ravel() for leaf in jax.tree.leaves(dparams)]


@pytest.mark.parametrize(("shape", "window", "options"), GRID)
def test_linen(shape, window, options):
    x = normal(0, *shape)
    layers = (
        nptn_jax.NPTN(6, window, num_transforms=1, **options, **BIAS),
        nn.Conv(6, window, **options, **BIAS),
    )
    assert_close(
        *(with_gradients(f.apply, jax.jit(f.init)(jax.random.key(0), x), x) for f in layers)
    )


@pytest.mark.parametrize(("shape", "window", "options"), GRID)
def test_nnx(shape, window, options):
    def run(kind, **more):
        layer = kind(shape[-1], 6, window, rngs=nnx.Rngs(0), **options, **BIAS, **more)
        graph, params, rest = nnx.split(layer, nnx.Param, ...)
        return with_gradients(lambda p, x: nnx.merge(graph, p, rest)(x), params, normal(0, *shape))

    assert_close(run(nptn_jax.nnx.NPTN, num_transforms=1), run(nnx.Conv))


@pytest.mark.parametrize(
    ("given", "options"),
    [
        (jnp.bfloat16, {}),
        (jnp.uint8, {}),
        (jnp.float32, {"dtype": jnp.bfloat16}),
        (jnp.bfloat16, {"param_dtype": jnp.bfloat16}),
        (jnp.float16, {"param_dtype": jnp.float16}),
    ],
)
def test_dtypes_promote_as_in_conv(given, options):
    x = jnp.asarray(3 * abs(normal(0, 2, 5, 5, 3)), given)
    layers = (nptn_jax.NPTN(4, (3, 3), num_transforms=1, **options), nn.Conv(4, (3, 3), **options))
    outputs = [jax.jit(f.init_with_output)(jax.random.key(0), x)[0] for f in layers]
    for kind, more in ((nptn_jax.nnx.NPTN, {"num_transforms": 1}), (nnx.Conv, {})):
        outputs.append(kind(3, 4, (3, 3), rngs=nnx.Rngs(0), **options, **more)(x))
    for ours, theirs in (outputs[:2], outputs[2:]):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, 1e-2)


def test_linen_and_nnx_agree_with_several_filters_and_lists_from_json():
    x = normal(0, 2, 6, 6, 4)
    options = {"strides": [1, 2], "padding": [[1, 0], [2, 1]], "feature_group_count": 2}
    options |= {"use_filter_bias": True, "filter_bias_init": BIAS["bias_init"], "reduction": "mean"}
    layer = nptn_jax.nnx.NPTN(4, 6, [3, 3], rngs=nnx.Rngs(0), **options)
    params = nnx.to_pure_dict(nnx.state(layer))
    shapes = {"kernel": (3, 3, 2, 6, 3), "bias": (6,), "filter_bias": (2, 6, 3)}
    assert jax.tree.map(np.shape, params) == shapes
    y = nnx.jit(lambda layer: layer(x))(layer)
    assert_close(y, nptn_jax.NPTN(6, [3, 3], **options).apply({"params": params}, x))
    second_group = nptn_jax.nptn_conv(
        x[..., 2:],
        params["kernel"][..., 3:, :],
        params["filter_bias"][:, 3:],
        strides=(1, 2),
        padding=options["padding"],
    )
    assert_close(y[..., 3:], second_group / 2)


@pytest.mark.parametrize(
    ("options", "dtype", "message"),
    [
        ({"dtype": jnp.float32}, jnp.complex64, "complex"),
        ({"num_transforms": 0}, float, "num_transforms"),
        ({"feature_group_count": 3}, float, "feature_group_count=3"),
        ({"mask": np.ones((3, 3))}, float, "mask must have shape"),
        ({"filter_spread": 2.0}, float, "filter_spread"),
        ({"input_dilation": 2}, float, "input_dilation needs explicit padding"),
    ],
)
def test_what_is_unsupported_is_named(options, dtype, message):
    x = jnp.ones((1, 5, 5, 4), dtype)
    with pytest.raises(nptn_jax.InputError, match=message):
        nptn_jax.NPTN(6, (3, 3), **options).init(jax.random.key(0), x)
    with pytest.raises(nptn_jax.InputError, match=message):
        nptn_jax.nnx.NPTN(4, 6, (3, 3), rngs=nnx.Rngs(0), **options)(x)


@pytest.mark.parametrize(
    "options", [{}, {"strides": 2, "feature_group_count": 2, "use_bias": False}]
)
def test_maxout_is_the_same_in_nnx_and_linen(options):
    x = normal(0, 2, 7, 7, 4)
    layer = nptn_jax.nnx.Maxout(4, 6, (3, 3), **options, rngs=nnx.Rngs(0))
    params = {"kernel": layer.kernel[...]}
    if layer.bias is not None:
        layer.bias[...] = params["bias"] = normal(1, 6, 3)
    assert_close(layer(x), nptn_jax.Maxout(6, (3, 3), **options).apply({"params": params}, x))
