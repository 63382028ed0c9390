"""A user's layer and network train, resume, open, export and are measured."""

import functools
import shutil
import sys

import jax
import numpy as np
import pytest
from flax import linen as nn

import nptn_jax
from examples.soft_nptn import SmallNet, SoftNPTN
from nptn_jax import Config, InputError
from nptn_jax._src.benchmark.steps import on_noise
from nptn_jax._src.models.costs import count_costs
from tests.helpers import LAYERED_MODELS, ROOT, assert_close, devices, normal

SHORT = {"max_examples": 32, "batch_size": 16, "epochs": 2, "progress": False}
OWN = {"model": SmallNet, "layer": SoftNPTN, "model_options": {"width": 2}, "num_transforms": 2}


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    return nptn_jax.train(tmp_path_factory.mktemp("own"), **OWN, **SHORT)


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """The current folder, in which `my_file` is the example."""
    shutil.copy(ROOT / "examples" / "soft_nptn.py", tmp_path / "my_file.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("my_file", None)


def test_its_record_names_and_counts_it(own_run):
    config, result = own_run.config, own_run.result
    assert (config.model, config.model_options) == ("examples.soft_nptn:SmallNet", {"width": 2})
    assert (result["label"], result["num_filters"]) == (
        "SoftNPTN (2 filters a node)",
        2 * (2 + 2 * 16),
    )
    assert result["multiply_adds"] == 25 * 2 * (14**2 * 2 + 7**2 * 2 * 16) + 7**2 * 16 * 10
    assert own_run.variables["batch_stats"]["BatchNorm_0"]["mean"].any()


def test_a_run_with_dropout_resumes_to_the_same_bits_after_its_callback_fails(own_run, tmp_path):
    def fail(metrics, run):
        assert (metrics["epoch"], run.metrics) == (1, own_run.metrics[:1])
        assert run.predict(np.zeros((1, 28, 28), np.uint8)).shape == (1, 10)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        nptn_jax.train(tmp_path, callback=fail, **OWN, **SHORT)
    epochs = []
    run = nptn_jax.train(
        tmp_path, callback=lambda row, _: epochs.append(row["epoch"]), **OWN, **SHORT
    )
    assert epochs == [2]
    assert_close(run.variables, own_run.variables, 0)


def test_opening_never_imports_what_the_run_names(own_run, own_folder, nptn):
    folder = shutil.copytree(own_run.workdir, own_folder / "run")
    text = (folder / "run.json").read_text()
    (folder / "run.json").write_text(text.replace("examples.soft_nptn", "my_file"))
    assert "--model=my_file:SmallNet" in nptn("export", "--workdir=run", "--output=out", status=2)
    with pytest.raises(InputError, match=r"load_run\(\.\.\., layer=SoftNPTN\)"):
        nptn_jax.load_run(folder, model=SmallNet)
    with pytest.raises(InputError, match="never imports"):
        nptn_jax.train("next", init_from=folder)
    assert "my_file" not in sys.modules

    code = ("--model=my_file:SmallNet", "--layer=my_file.py:SoftNPTN")
    nptn("export", "--workdir=run", "--output=out", *code)
    exported = jax.export.deserialize(bytearray((own_folder / "out/model.jaxexport").read_bytes()))
    images = nptn_jax.load_dataset("mnist_sample").test.take(slice(3))
    assert_close(exported.call(images), own_run.predict(images))


def test_edited_or_other_code_is_noticed(own_run, own_folder):
    path = own_folder / "my_file.py"
    path.write_text(path.read_text().replace("temperature: float = 1.0", "temperature: float = 2."))
    with pytest.warns(UserWarning, match="layer .*SoftNPTN has been edited"):
        nptn_jax.load_run(own_run.workdir, model="my_file:SmallNet", layer="my_file:SoftNPTN")
    with pytest.warns(UserWarning), pytest.raises(InputError, match="does not fit"):
        nptn_jax.load_run(own_run.workdir, model=SmallNet, layer=nptn_jax.NPTN)


@pytest.mark.slow
def test_it_gets_the_invariance_report(own_run, tmp_path):
    report = nptn_jax.measure_invariance(
        own_run, output=tmp_path, num_images=8, transformations=["flip"]
    )
    layers = report.record["networks"][0]["flip"]["layers"]
    assert list(layers) == ["SoftNPTN_0", "SoftNPTN_1", "Dense_0", "scores"]


def test_a_built_resnet_trains_and_opens_by_itself(tmp_path):
    model = nptn_jax.ResNet(nptn_jax.NPTN, 10, depth=4, widths=(2,))
    run = nptn_jax.train(tmp_path, model=model, **SHORT)
    assert (run.config.model, run.config.layer) == ("resnet", "nptn_jax:NPTN")
    kernel = nptn_jax.load_run(tmp_path).variables["params"]["stage1_block1_b"]["kernel"]
    assert kernel.shape == (3, 3, 2, 2, 3)


class Plain(nn.Module):
    """It takes no layer, and its BatchNorm names no axis."""

    activation: object = nn.relu

    @nn.compact
    def __call__(self, x, training=False):
        x = nn.BatchNorm(not training)(nn.Dense(4)(x.reshape(x.shape[0], -1)))
        return nn.Dense(10)(self.activation(x))


def test_batchnorm_is_shared_by_devices_and_objects_must_be_given_again(tmp_path):
    one = nptn_jax.train(tmp_path / "one", model=Plain(nn.tanh), **SHORT)
    with devices(4):
        four = nptn_jax.train(tmp_path / "four", model=Plain(nn.tanh), **SHORT)
    assert_close(four.metrics, one.metrics, 1e-4)
    assert (one.config.layer, one.result["label"]) == (None, "Plain")
    with pytest.raises(InputError, match="given an object as activation"):
        nptn_jax.load_run(one.workdir, model=Plain)
    again = nptn_jax.load_run(one.workdir, model=functools.partial(Plain, activation=nn.tanh))
    assert again.model.activation is nn.tanh
    with pytest.raises(InputError, match="model_options"):
        nptn_jax.train(one.workdir, model=Plain(nn.gelu), **SHORT)


class SetUp(nn.Module):
    layer: object
    num_classes: int

    def setup(self):
        self.first = self.layer(4, (3, 3), 2)
        self.second = self.layer(
            features=self.num_classes, kernel_size=(3, 3), feature_group_count=2, kernel_dilation=2
        )

    def __call__(self, x):
        return self.second(self.first(x)).mean(axis=(1, 2))


@pytest.mark.parametrize(
    ("settings", "transforms"),
    [
        ({"layer": "conv"}, 1),
        ({"layer": "conv", "implementation": "cpu"}, 1),
        ({"layer": "nptn"}, 3),
        ({"layer": "maxout"}, 3),
        ({"layer": "tn_shifts"}, 4),
        ({"layer": nn.Conv}, 1),
        ({"layer": functools.partial(nptn_jax.NPTN, num_transforms=5)}, 5),
    ],
)
def test_any_layer_serves_a_users_model_and_its_filters_are_counted(settings, transforms):
    spec, _ = on_noise(Config(dataset="mnist", model=SetUp, **settings))
    assert count_costs(spec.network)["num_filters"] == (4 + 2 * 10) * transforms


class Normed(nn.Module):
    wrapper: object

    @nn.compact
    def __call__(self, x):
        options = {"update_stats": False} if self.wrapper is nn.SpectralNorm else {}
        return self.wrapper(nptn_jax.NPTN(10, (3, 3)))(x, **options).mean(axis=(1, 2))


class Sized(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(10)(nptn_jax.NPTN(2, (3, 3), 4)(x).reshape(len(x), -1))


def test_a_model_that_needs_its_batchs_length_exports(tmp_path):
    run = nptn_jax.Run(
        tmp_path, on_noise(Config(dataset="mnist", model=Sized))[0], None
    ).untrained()
    content = (nptn_jax.export(run, tmp_path / "out") / "model.jaxexport").read_bytes()
    images = nptn_jax.load_dataset("mnist_sample").test.take(slice(3))
    assert_close(jax.export.deserialize(bytearray(content)).call(images), run.predict(images))


class Reversed(nn.Module):
    def __call__(self, x, deterministic):
        return x


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "no_file:Net"}, "there is no module no_file"),
        ({"model": "my_file:Net"}, "has no 'Net', only .*SmallNet"),
        ({"model": "my_file:study"}, "must be a class or a function"),
        ({"model": SmallNet, "model_options": {"widht": 2}}, "'widht'; valid ones include width"),
        ({"layer_options": {"spread": 1}}, "layer nptn cannot be built.*'spread'"),
        ({"layer": nn.Dense}, "Dense cannot be built.*'padding'"),
        ({"layer": nptn_jax.NPTN(2, 3)}, "already built"),
        ({"model": SmallNet, "channels": 3}, "channels does not apply"),
        ({"model": Plain, "layer": "conv"}, "takes no layer"),
        ({"model": nptn_jax.ResNet(nn.Conv, 10), "layer": "nptn"}, "already has a layer"),
        ({"model": "resnet18", "batch_size": 1, "layer": "conv"}, "sees one value of each channel"),
        ({"model": Normed(nn.WeightNorm)}, "WeightNorm would take the G axis"),
        ({"model": Normed(nn.SpectralNorm)}, "SpectralNorm would take the G axis"),
        ({"model": nn.Dense(3)}, r"must give scores \(B, 10\)"),
        ({"model": Reversed}, "name it train"),
        ({"model": nptn_jax.ResNet(nn.Conv, 7)}, "has 7 classes"),
        ({"layer_options": {"num_transforms": 2}, "num_transforms": 3}, "contradicts"),
    ],
)
def test_mistakes_are_named_before_a_folder_is_made(settings, message, own_folder):
    with pytest.raises(InputError, match=message):
        nptn_jax.train("run", max_examples=16, **settings)
    assert not (own_folder / "run").exists()


def test_options_that_are_not_json_are_named(nptn):
    assert "must be JSON" in nptn("train", "--workdir=w", "--model_options={width: 8}", status=2)


def test_responses_are_the_layer_before_its_maximum():
    x, kernel, bias = normal(0, 2, 3, 7, 6, 2), normal(1, 3, 2, 2, 4, 3), normal(2, 2, 4, 3)
    options = {"strides": (2, 1), "padding": "REFLECT", "kernel_dilation": (1, 2)}
    responses = nptn_jax.nptn_responses(x, kernel, bias, **options)
    assert responses.shape == (2, 3, 4, 6, 2, 4, 3)
    assert_close(responses.max(-1).sum(-2), nptn_jax.nptn_conv(x, kernel, bias, **options))


@pytest.mark.parametrize("model", ["small_resnet", *LAYERED_MODELS])
def test_the_manuals_layer_fits_every_network_that_takes_a_layer(model):
    config = nptn_jax.Config(dataset="eth80", model=model, layer=SoftNPTN)
    spec, _ = on_noise(config)
    assert spec.network.training_shapes[0].shape == (1, len(spec.class_names))
