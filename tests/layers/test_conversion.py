"""From Flax's convolutions to NPTNs, and the corners of the drop-in."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx

import nptn_jax
from nptn_jax import InputError
from tests.helpers import assert_close, normal

X = normal(0, 4, 8, 8, 4)
NAMES = (None, None, None, "model")


class Model(nnx.Module):
    def __init__(self):
        rngs, bias = nnx.Rngs(0), {"bias_init": nnx.initializers.normal(1)}
        self.first = self.again = nnx.Conv(4, 4, (3, 3), padding="CIRCULAR", rngs=rngs, **bias)
        self.tied = nnx.Conv(4, 4, (3, 3), 2, use_bias=False, rngs=rngs)
        self.tied.kernel = self.first.kernel
        mask = jnp.float32(normal(1, 2, 2, 2, 4) > 0)
        masked = nnx.Conv(4, 4, (2, 2), mask=mask, feature_group_count=2, rngs=rngs)
        pointwise, up = (
            nnx.Conv(4, 4, (1, 1), rngs=rngs),
            nnx.ConvTranspose(4, 4, (2, 2), rngs=rngs),
        )
        attention = nnx.MultiHeadAttention(2, 4, decode=False, rngs=rngs)
        self.rest = nnx.Sequential(masked, pointwise, up, attention)

    def __call__(self, x):
        return self.rest(self.tied(self.again(self.first(x))))


def kinds(model):
    return [type(layer).__name__ for layer in (model.first, model.tied, *model.rest.layers)]


def test_a_converted_model_computes_the_same_and_keeps_what_is_shared():
    model = Model()
    converted, call = nptn_jax.nnx.convert(model, num_transforms=2), nnx.jit(lambda m: m(X))
    assert kinds(converted) == [*["NPTN"] * 3, "Conv", "ConvTranspose", "MultiHeadAttention"]
    assert kinds(model)[0] == "Conv"
    assert converted.first is converted.again
    assert converted.tied.kernel is converted.first.kernel
    assert_close(call(converted), call(model))


def test_where_chooses_layers_and_a_broken_tie_is_refused():
    chosen = nptn_jax.nnx.convert(Model(), where=lambda path: path[0] == "rest")
    assert kinds(chosen)[:4] == ["Conv", "Conv", "NPTN", "NPTN"]
    with pytest.raises(InputError, match="is shared with a Conv"):
        nptn_jax.nnx.convert(Model(), where=lambda path: path == ("tied",))


def test_dtypes_and_sharding_are_kept():
    init, types = nnx.with_partitioning(nnx.initializers.normal(), NAMES), {"dtype": jnp.bfloat16}
    mesh = jax.sharding.Mesh(jax.devices(), ("model",))
    with jax.set_mesh(mesh):
        conv = nnx.Conv(4, 8, (3, 3), kernel_init=init, rngs=nnx.Rngs(0), **types)
        layers = [
            nptn_jax.nnx.convert(conv),
            nptn_jax.nnx.NPTN(4, 8, (3, 3), kernel_init=init, rngs=nnx.Rngs(0), **types),
            nptn_jax.nnx.NPTN(
                4, 8, (3, 3), kernel_metadata={"out_sharding": NAMES}, rngs=nnx.Rngs(0), **types
            ),
        ]
        for layer in layers:
            assert layer.kernel.out_sharding == (*NAMES, None)
            assert layer.kernel[...].addressable_data(0).shape == (3, 3, 4, 8 // mesh.size, 3)
            assert layer(X).dtype == jnp.bfloat16
        assert_close(layers[0](X), conv(X), 1e-2)


@pytest.mark.parametrize("layer", [nptn_jax.NPTN, nptn_jax.Maxout])
def test_a_partitioned_initialiser_leaves_g_unsharded(layer):
    init = nn.with_partitioning(nn.initializers.lecun_normal(), NAMES)
    boxed, plain = (
        m.init(jax.random.key(0), X) for m in (layer(4, (3, 3), kernel_init=init), layer(4, (3, 3)))
    )
    assert nn.get_partition_spec(boxed)["params"]["kernel"] == jax.P(*NAMES, None)
    assert_close(nn.meta.unbox(boxed), plain, 0)


def test_parameters_convert_when_partitioned_or_rematerialised():
    class Net(nn.Module):
        layer: type

        @nn.compact
        def __call__(self, x):
            init = nn.with_partitioning(nn.initializers.lecun_normal(), NAMES)
            return nn.remat(self.layer)(2, (3, 3))(self.layer(4, (3, 3), kernel_init=init)(x))

    y, trained = Net(nn.Conv).init_with_output(jax.random.key(0), X)
    converted = nptn_jax.params_from_conv(trained)
    assert converted["params"]["NPTN_0"]["kernel"].names == (*NAMES, None)
    assert_close(Net(nptn_jax.NPTN).apply(converted, X), y)
    with pytest.raises(InputError, match=r"use nptn_jax\.nnx\.convert"):
        nptn_jax.params_from_conv(Model())


def test_the_output_takes_its_preferred_type_and_sharding():
    options = {"dtype": jnp.bfloat16, "preferred_element_type": jnp.float32, "rngs": nnx.Rngs(0)}
    conv = nnx.Conv(4, 4, (3, 3), **options)
    layer = nptn_jax.nnx.convert(conv)
    assert layer(X).dtype == jnp.float32
    assert_close(layer(X), conv(X))
    with jax.set_mesh(
        jax.make_mesh((len(jax.devices()),), ("data",), (jax.sharding.AxisType.Explicit,))
    ):
        assert jax.typeof(layer(X, out_sharding=jax.P("data"))).sharding.spec[0] == "data"


def test_the_nnx_tn_is_the_linen_one():
    layer = nptn_jax.nnx.TN(4, 2, (3, 3), 2, bias_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
    params = {"template": layer.template[...], "bias": layer.bias[...]}
    assert_close(layer(X), nptn_jax.TN(2, (3, 3), 2).apply({"params": params}, X))


@pytest.mark.parametrize("shape", ["b,h,w,4", "1,h,w,4"])
@pytest.mark.parametrize("options", [{}, {"strides": 2}, {"padding": "VALID"}], ids=str)
def test_it_exports_for_images_of_any_size(shape, options):
    layer = nptn_jax.NPTN(2, (3, 3), **options)
    bound = layer.bind(layer.init(jax.random.key(0), X))
    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)
    exported = jax.export.export(jax.jit(lambda x: bound(x)))(images)
    assert_close(exported.call(X[:1, 1:]), bound(X[:1, 1:]))


def test_weight_norm_with_the_manuals_axes_is_a_convs():
    def normed(layer, **options):
        return nn.WeightNorm(layer, **options).init_with_output(jax.random.key(0), X)[0]

    nptn = nptn_jax.NPTN(2, (3, 3), filter_spread=0.0)
    assert_close(normed(nptn, feature_axes=(-2, -1)), normed(nn.Conv(2, (3, 3))))


def test_attention_and_converted_layers_are_not_convolutions():
    class Net(nn.Module):
        layer: type

        @nn.compact
        def __call__(self, x):
            x = self.layer(4, (3,), name="named", use_bias=False)(self.layer(4, (3,))(x))
            return nn.ConvTranspose(4, (3,))(nn.MultiHeadAttention(2, name="look")(x))

    x = normal(0, 2, 5, 3)
    y, variables = Net(nn.Conv).init_with_output(jax.random.key(0), x)
    converted = nptn_jax.params_from_conv(variables)
    assert_close(Net(nptn_jax.NPTN).apply(converted, x), y)
    with pytest.raises(nptn_jax.InputError, match="no convolution"):
        nptn_jax.params_from_conv(converted)
