"""Pretrained ResNets. Only the slow tests reach the model hub."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util

import nptn_jax
from nptn_jax import InputError
from nptn_jax._src.benchmark.steps import on_noise
from nptn_jax._src.data.account import account
from nptn_jax._src.heads.linear import Regression
from nptn_jax._src.recipes.given_settings import given_config
from nptn_jax._src.recipes.jobs import make_job
from tests.helpers import ROOT, finish, normal, start

DATA = np.random.default_rng(0).integers(256, size=(10, 5, 5), dtype=np.uint8), np.arange(10) % 2
CONFIG = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.2] * 3, "std": [0.4] * 3}}


@pytest.fixture(scope="module")
def tensors():
    """Weights with timm's names and axes."""
    spec, _ = on_noise(nptn_jax.Config(dataset="cifar10", model="resnet18", layer="conv"))
    names = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
    found = {"bn1.num_batches_tracked": np.zeros((), np.int64)}
    for (_, module, name), like in traverse_util.flatten_dict(spec.network.variable_shapes).items():
        shape = (*like.shape[:1:-1], *like.shape[:2]) if like.ndim == 4 else like.shape[::-1]
        key = f"{module.replace('_', '.').replace('head', 'fc')}.{names.get(name, name)}"
        found[key] = np.full(shape, 0.01, np.float16)
    return found


def saved(folder, tensors, config=CONFIG):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.slow
def test_it_fine_tunes_and_then_needs_no_weights_but_its_own(tensors, tmp_path):
    source = saved(tmp_path / "timm", tensors)
    options = {"image_size": 8, "epochs": 1, "num_transforms": 2, "learning_rate": 1e-6}
    options["layer"] = "nptn"
    nptn_jax.train(tmp_path / "run", dataset=DATA, pretrained=source, progress=False, **options)
    shutil.rmtree(source)
    run = nptn_jax.load_run(nptn_jax.export(tmp_path / "run", tmp_path / "export"))
    assert (run.config.model, run.config.optimizer) == ("resnet18", "adamw")
    assert (run.image_shape, run.spec.mean) == ((8, 8, 3), (51.0,) * 3)
    params = run.variables["params"]
    np.testing.assert_allclose(params["conv1"]["kernel"], np.full((7, 7, 3, 64, 2), 0.01), 1e-2)
    assert params["layer2_0_downsample_0"]["kernel"].shape == (1, 1, 64, 128)
    assert nptn_jax.evaluate(run, DATA).num_images == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bn1.bias": None}, "bn1.bias is missing there"),
        ({"conv1.weight": np.zeros((64, 3, 3, 3))}, r"conv1.kernel has shape \(3, 3, 3, 64\)"),
        ({"layer1.2.bn1.bias": np.zeros(64)}, "has no params.layer1_2_bn1"),
        ({"bn1.bias": np.full(64, np.nan)}, "bn1.bias is not finite"),
    ],
)
def test_weights_that_do_not_fit_are_named(change, message, tensors, tmp_path):
    source = saved(
        tmp_path / "timm", {k: v for k, v in (tensors | change).items() if v is not None}
    )
    with pytest.raises(InputError, match=message):
        nptn_jax.train(tmp_path / "run", dataset=DATA, pretrained=source, layer="conv")
    assert not (tmp_path / "run").exists()


def test_missing_damaged_or_other_weights_are_named(tmp_path):
    source = saved(tmp_path / "timm", {"a": np.zeros(9)})

    def refused(message, **settings):
        with pytest.raises(InputError, match=message):
            nptn_jax.train(tmp_path / "run", dataset=DATA, **{"pretrained": source} | settings)

    refused("holds a resnet18, not a resnet34", model="resnet34")
    refused("holds a resnet18, not a two_layer", model="two_layer")
    refused("the filters of the layer p4 are tied", layer="p4")
    refused("must be a folder, or a name such as", pretrained="./nowhere")
    (source / "model.safetensors").write_bytes(b"<html>")
    refused(r"model\.safetensors is damaged", layer="conv")
    (source / "model.safetensors").unlink()
    refused(r"has no model\.safetensors", layer="conv")
    (source / "config.json").write_text('{"architectures": ["ResNetForImageClassification"]}')
    refused("is not supported: .*ResNetFor.*Use DINOv2")
    for change, reason in (
        ({"architecture": "vit_base"}, "it holds a vit_base"),
        ({"pretrained_cfg": {"mean": [0.5], "std": [0.5]}}, "its images do not have three"),
    ):
        (source / "config.json").write_text(json.dumps(CONFIG | change))
        refused(f"is not supported: {reason}")


COMPARE = """
import sys, numpy as np, nptn_jax, jax
from nptn_jax._src.recipes import given_settings, jobs, origin
images = np.random.RandomState(0).randint(256, size=(2, 64, 64, 3), dtype=np.uint8)
part = {"x_train": images, "y_train": [0, 1], "x_test": ~images, "y_test": [0, 1]}
data = nptn_jax.load_dataset(part | {"class_names": np.arange(1000)})
given = given_settings.given_config({"pretrained": sys.argv[1], "dataset": data, "layer": "nptn"})
spec, _, weights, _ = jobs.make_job(*given, None)
zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), spec.network.variable_shapes)
variables = origin.starting_variables(weights, spec, zeros)
assert variables["params"]["conv1"]["kernel"].ndim == 5
np.save(sys.argv[2], jax.jit(spec.network.scores)(variables, spec.normalize(images)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50"])
def test_a_converted_resnet_gives_timms_scores(name, tmp_path):
    finish(start("-c", COMPARE, f"timm/{name}.a1_in1k", tmp_path / "scores.npy"))
    with np.load(ROOT / "tests" / "fixtures" / "timm_scores.npz") as expected:
        np.testing.assert_allclose(
            np.load(tmp_path / "scores.npy"), expected[name], atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("classes", [2, 3])
def test_the_fitted_head_separates_what_can_be_separated(classes):
    labels = np.arange(60) % classes
    features = 50 + normal(0, 60, 6) + 8 * np.eye(6)[labels]
    head = Regression(classes + 1, balanced=False).fit(features, labels)
    assert (head.logits(features).argmax(axis=1) == labels).all()


def test_images_are_cropped_as_the_weights_expect_only_on_request(tensors, tmp_path):
    own = {"input_size": [3, 10, 10], "crop_pct": 0.5, "interpolation": "bilinear"}
    source = saved(
        tmp_path / "timm", tensors, CONFIG | {"pretrained_cfg": CONFIG["pretrained_cfg"] | own}
    )
    images = np.random.default_rng(0).integers(200, size=(10, 20, 40, 3), dtype=np.uint8)
    images[:, :, :8] = 255
    settings = {"dataset": (images, DATA[1]), "pretrained": source}
    job = make_job(*given_config(settings), None)
    assert (job.spec.config.layer, job.spec.config.batch_statistics) == ("conv", "frozen")
    assert (job.data.train.images[:, :, 0] == 255).all()
    assert account(job.data).keys() == {"shrunk"}
    job = make_job(*given_config(settings | {"crop": True}), None)
    rows = [int(name.split()[1]) for name in job.data.train.names]
    assert (job.data.train.images == images[rows, 5:15, 15:25]).all()
    assert account(job.data) == {"cropped": "10 images, to as little as 12% of the area"}
