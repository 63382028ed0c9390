import json
import shutil

import jax
import numpy as np
import pytest

import nptn_jax
from nptn_jax._src.analysis import layer_outputs
from nptn_jax._src.benchmark.steps import on_noise
from nptn_jax._src.transformations.resampling import usual_fill
from tests.helpers import assert_close


def test_the_command_writes_json_and_figures_with_a_control(run_copy, nptn):
    printed = nptn("invariance", f"--workdir={run_copy}", "--num_images=32")
    assert "NPTN (2 channels, 3 filters a node), untrained" in printed
    folder = run_copy / "invariance"
    names = {"invariance", "predictions", "layers", "wins", "filters-1", "winners-1"}
    assert {path.stem for path in folder.glob("[!.]*")} == names
    assert (folder / "layers.pdf").exists()
    text = (folder / "invariance.json").read_text()
    trained, control = json.loads(text, parse_constant=pytest.fail)["networks"]
    assert (trained["trained"], control["trained"]) == (True, False)
    assert list(trained["scale"]["layers"]) == ["layer1", "pool1", "layer2", "pool2", "scores"]
    assert trained["shift"]["layers"] != control["shift"]["layers"]
    assert trained["shift"]["layers"]["layer1"]["aligned_variance"] < 0.01
    assert trained["rotation"]["agreement"][trained["rotation"]["amounts"].index(0)] == 100
    np.testing.assert_allclose(np.sum(trained["wins"]["layer2"]["shares"], axis=-1), 1, atol=1e-5)


def test_data_that_has_changed_is_refused(run_copy):
    spec = json.loads((run_copy / "run.json").read_text())
    (run_copy / "run.json").write_text(json.dumps(spec | {"data_checksum": "0"}))
    with pytest.raises(nptn_jax.InputError, match="name it as dataset"):
        nptn_jax.measure_invariance(run_copy)


def test_other_data_is_refused(tiny_run):
    with pytest.raises(nptn_jax.InputError, match=r"classes that .* does not know"):
        nptn_jax.measure_invariance(tiny_run, dataset=(np.zeros((9, 8, 8)), list("ababababa")))


@pytest.mark.parametrize("settings", [{"layer": "tn_shifts"}, {"model": "resnet", "depth": 8}])
def test_the_probe_finds_each_layers_own_call(settings, tmp_path):
    spec, part = on_noise(nptn_jax.Config(dataset="mnist", channels=2, **settings))
    run = nptn_jax.Run(tmp_path, spec, None).untrained()

    @jax.jit
    def pairs(images):
        outputs = layer_outputs.activations(run, None, run.variables, images)
        calls = layer_outputs.layer_calls(run, images).items()
        return [
            (nptn_jax.nptn_conv(c.x, c.kernel, c.filter_bias, **c.geometry), outputs[n])
            for n, c in calls
        ]

    found = pairs(part.take(slice(2)))
    assert len(found) == (7 if "model" in settings else 2)
    for again, output in found:  # The difference of two images removes the output bias.
        assert_close(np.diff(again, axis=0), np.diff(output, axis=0), 1e-4)


@pytest.mark.slow
def test_seeds_make_a_band_for_any_transformation(tiny_run, tmp_path):
    other = nptn_jax.Run(tiny_run.workdir, tiny_run.spec.with_settings(seed=1), None).untrained()
    darken = nptn_jax.analysis.Transformation(lambda x, a: x * (1 - a), [0, 1], name="darken")
    report = nptn_jax.measure_invariance(
        [tiny_run, other], output=tmp_path, num_images=16, transformations=[darken]
    )
    assert [network["group"] for network in report.record["networks"]] == [1] * 4
    assert "| NPTN (2 channels, 3 filters a node) | 2 | 16 |" in " ".join(report.markdown.split())
    assert report.figures["predictions"].axes[0].collections
    assert report.record["networks"][0]["darken"]["layers"]["layer1"]["aligned_variance"] is None
    assert report.record["networks"][0]["darken"]["agreement"][0] == 100
    assert report.record["networks"][0]["darken"]["agreement"][1] < 100


def test_the_control_gets_the_statistics_of_the_data(tiny_run):
    images = nptn_jax.load_dataset("mnist_sample").train.take(slice(32))
    control = tiny_run.untrained(images)
    outputs = layer_outputs.activations(control, None, control.variables, images)["layer2"]
    expected = {"mean": outputs.mean(axis=(0, 1, 2)), "var": outputs.var(axis=(0, 1, 2))}
    assert_close(control.variables["batch_stats"]["norm2"], expected, 1e-3)


def test_the_fill_suits_the_images():
    digits = nptn_jax.load_dataset("mnist_sample").test.images
    assert (usual_fill(digits), usual_fill(255 - digits)) == ("black", "reflect")
    touching_the_border = digits[:, 8:-8, 4:-4]  # A reflection would add pieces of a second object.
    assert usual_fill(touching_the_border) == "black"


@pytest.mark.slow
def test_a_converted_run_is_compared_with_its_own_start(tmp_path):
    options = {"max_examples": 32, "batch_size": 16, "epochs": 1, "progress": False}
    conv = nptn_jax.train(tmp_path / "conv", layer="conv", channels=2, **options)
    run = nptn_jax.train(tmp_path / "run", init_from=conv, layer="nptn", **options)
    kernel = run.untrained().variables["params"]["layer2"]["kernel"]
    assert (kernel == conv.variables["params"]["layer2"]["kernel"][..., None]).all()

    def start_in_report(measured):
        record = nptn_jax.measure_invariance(measured, num_images=4, transformations="flip").record
        return record["networks"][1]["wins"]

    wins = start_in_report(run)
    assert wins["layer2"]["collapsed_nodes"] == wins["layer2"]["nodes"]  # Its filters were equal.
    export = nptn_jax.export(run, tmp_path / "export")
    assert start_in_report(export) == wins
    shutil.rmtree(conv.workdir)
    with pytest.raises(nptn_jax.InputError, match="does not hold them"):
        start_in_report(export)
