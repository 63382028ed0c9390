"""An export, used without the package."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

import nptn_jax
from nptn_jax._src.benchmark.steps import on_noise
from tests.helpers import TINY_DINOV2, assert_close, encoded, moved_at_random, write_files


def test_the_recorded_preprocessing_can_be_repeated(tiny_run, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
    path = write_files(tmp_path, {"photo.png": encoded(pixels)}) / "photo.png"
    folder = nptn_jax.export(tiny_run, tmp_path / "export")
    recipe = json.loads((folder / "preprocessing.json").read_text())
    method = Image.Resampling[recipe["filter"].upper()]
    image = Image.open(path).resize(recipe["shape"][1::-1], method).convert("L")
    model = jax.export.deserialize(bytearray((folder / "model.jaxexport").read_bytes()))
    found = model.call(np.asarray(image, recipe["dtype"]).reshape(1, *recipe["shape"]))[0]
    _, label, probability = nptn_jax.predict_files(tiny_run, path)[0]
    assert (recipe["class_names"][found.argmax()], found.max()) == (
        label,
        pytest.approx(probability),
    )


@pytest.mark.parametrize(
    ("model", "layer", "average"),
    [
        *(("small_resnet", layer, None) for layer in ("nptn", "conv", "tn_turns", "p4")),
        *(("two_layer", "nptn", average) for average in (None, "p4m", 2)),
        *((model, None, None) for model in ("group_cnn", "group_resnet")),
        ("resnet18", "conv", None),
    ],
)
@pytest.mark.slow
def test_onnxruntime_gives_the_runs_probabilities(model, layer, average, tmp_path):
    pytest.importorskip("jax2onnx", reason="the onnx extra is not installed")
    import onnxruntime

    spec, part = on_noise(nptn_jax.Config(dataset="cifar10", model=model, layer=layer))
    images = part.images[:5] // np.uint8([1, 2, 3, 5, 9])[:, None, None, None]
    run = nptn_jax.Run(tmp_path, spec, None).untrained(images).averaged(average)
    folder = nptn_jax.export(run, tmp_path / "export", format="onnx")
    found = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"images": images})
    assert_close(found[0], run.predict(images), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_a_pooled_pretrained_network_is_invariant_in_onnx(pooling, tmp_path):
    pytest.importorskip("jax2onnx", reason="the onnx extra is not installed")
    import onnxruntime

    images, labels = moved_at_random("d4", lying=False)
    options = {"pretrained": TINY_DINOV2, "frozen": True, "image_size": 6, "progress": False}
    run = nptn_jax.train(
        tmp_path / "run", dataset=(images, labels), symmetry="d4", group_pooling=pooling, **options
    )
    folder = nptn_jax.export(run, tmp_path / "export", format="onnx")
    turned = np.rot90(images[:5], axes=(1, 2))[..., None].repeat(3, -1)
    found = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"images": turned})
    assert_close(found[0], run.predict(images[:5]), 1e-4)
