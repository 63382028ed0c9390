"""`check_symmetry` names planted faults, and passes the ready networks."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx

import nptn_jax
from nptn_jax import TN, GroupConv, InputError, check_symmetry, symmetry
from nptn_jax._src.layers import orbit
from tests.helpers import TINY, assert_close, devices, normal


class Net(nn.Module):
    """Exact, unless `middle` or `end` is planted."""

    middle: object = symmetry.max_pool
    end: object = lambda x: symmetry.group_pool(x).mean(axis=(1, 2))

    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.remat(GroupConv)(2, (3, 3), name="first")(x))
        x = GroupConv(2, (3, 3), name="second")(self.middle(x))
        return nn.Dense(3, name="head")(self.end(x))


def norm_over_orientations(x):
    return nn.BatchNorm(True, name="planted")(jax.lax.collapse(x, 3)).reshape(x.shape)


def pooled_conv(*arguments, kind=nn.Conv, **options):
    return lambda x: kind(2, *arguments, **options, name="planted")(symmetry.group_pool(x))


@pytest.mark.parametrize(
    ("planted", "layer", "cause"),
    [
        ({"middle": pooled_conv((3, 3))}, "planted", "filters do not turn"),
        ({"middle": pooled_conv((1, 1), 2)}, "planted", "a stride of 2 on a side of 8, an even"),
        ({"middle": pooled_conv((2, 2), kind=TN, centered=False)}, "planted", "its padding"),
        ({"middle": lambda x: x[:, ::2, ::2]}, "second", "a stride or pooling"),
        ({"middle": lambda x: x[:, 1:, 1:]}, "second", "padding, cropping"),
        (
            {"middle": pooled_conv((2, 2), (2, 2), kind=nn.ConvTranspose)},
            "planted",
            "filters do not turn",
        ),
        (
            {"middle": pooled_conv((3, 3), kernel_init=nn.initializers.zeros)},
            "planted",
            "filters do not",
        ),
        ({"middle": norm_over_orientations}, "planted", "channels that hold orientations"),
        ({"end": lambda x: x[:, 1:].mean(axis=(1, 2, 3))}, "head", "crop before the mean"),
        ({"end": lambda x: x.reshape(len(x), -1)}, "head", "a flatten"),
        ({"end": lambda x: nn.max_pool(x, (2, 2), (2, 2))}, "head", "pooling the group's axis"),
    ],
)
def test_a_planted_fault_is_found_with_its_cause(planted, layer, cause):
    found = check_symmetry(Net(**planted), "p4", (8, 8, 1))
    assert (bool(found), found.layer) == (False, layer)
    assert cause in found.cause
    assert found.error > 1e-3


def test_a_network_has_the_subgroups_of_its_layers_and_no_more():
    assert check_symmetry(Net(), "c2", (7, 8, 1))
    for group in ("d4", "c8"):
        found = check_symmetry(Net(), group, (8, 8, 1))
        assert (found.layer, found.cause) == ("first", f"its group c4 does not contain {group}")
    with pytest.raises(InputError, match="no element of c3"):
        check_symmetry(Net(), "c3", (8, 8, 1))


@pytest.mark.parametrize(
    "end", [lambda x: x[..., 0], lambda x: x.argmax(-1), lambda x: x.sum((1, 2, 3))]
)
def test_a_mask_or_a_single_number_may_be_the_output(end):
    layers = [GroupConv(2, (3, 3), group="c8", pool=True), orbit.tn(2, (1, 1), group="c8"), end]
    assert check_symmetry(nn.Sequential(layers), "c8", np.ones((1, 6, 7, 1)))


def test_an_nnx_model_is_checked_and_left_as_it_was():
    rngs = nnx.Rngs(0)
    layers = [
        nptn_jax.nnx.GroupConv(1, 2, (3, 3), group="d8", rngs=rngs),
        nnx.BatchNorm(2, rngs=rngs),
    ]
    assert check_symmetry(nnx.Sequential(*layers, nnx.Dropout(0.5, rngs=rngs)), "d8", (6, 7, 1))
    model = nnx.Sequential(*layers, symmetry.group_pool, nnx.Conv(2, 2, (3, 3), rngs=rngs))
    assert check_symmetry(model, "d8", (6, 6, 1)).layer == "layers/3"
    assert type(layers[1]) is nnx.BatchNorm
    assert not layers[1].use_running_average


@pytest.mark.parametrize("size", [(8, 8), pytest.param((13, 10), marks=pytest.mark.slow)])
def test_the_resnet_of_tn_layers_is_invariant(size):
    model = nptn_jax.ResNet(functools.partial(TN, group="d4"), 3, depth=6, widths=(2, 3))
    assert check_symmetry(model, "d4", (*size, 2))


@pytest.fixture(scope="module")
def group_run(tmp_path_factory):
    settings = TINY | {"model": "group_resnet", "model_options": {"group": "d4"}, "epochs": 1}
    settings |= {"channels": None, "widths": (2, 3), "depth": 6, "image_size": 14}
    with devices(2):
        return nptn_jax.train(tmp_path_factory.mktemp("group"), progress=False, **settings)


@pytest.mark.slow
def test_a_group_resnet_trains_on_two_devices_and_its_export_is_invariant(group_run, tmp_path):
    assert check_symmetry(group_run, "d4")
    folder = nptn_jax.export(group_run, tmp_path / "exported")
    exported = jax.export.deserialize(bytearray((folder / "model.jaxexport").read_bytes()))
    x = np.uint8(255 * np.abs(normal(0, 2, 14, 14, 1)).clip(0, 1))
    plain, moved = jnp.split(exported.call(jnp.concatenate([x, symmetry.turn(x, flip=True)])), 2)
    assert_close([plain, moved], [group_run.predict(x)] * 2)


@pytest.mark.slow
def test_the_invariance_report_scores_an_exact_network_zero(group_run, tmp_path):
    report = nptn_jax.measure_invariance(
        group_run, output=tmp_path, num_images=8, transformations=["turns", "flip"]
    )
    for kind in ("turns", "flip"):
        layers = report.record["networks"][0][kind]["layers"]
        assert max(layer["aligned_variance"] or 0 for layer in layers.values()) < 1e-5
        assert (
            layers["stem"]["aligned_variance"] < 1e-5 < 0.1 < layers["stem"]["normalized_variance"]
        )
