import json

import jax
import numpy as np
import pytest

import nptn_jax
from nptn_jax._src.analysis import probe
from nptn_jax._src.benchmark.steps import on_noise
from tests.helpers import assert_close


def test_the_command_writes_json_and_figures_with_a_control(run_copy, nptn):
    printed = nptn("invariance", f"--workdir={run_copy}", "--num_images=32")
    assert "NPTN (2, 3), untrained" in printed
    folder = run_copy / "invariance"
    names = {"invariance", "predictions", "layers", "wins", "filters-1", "winners-1"}
    assert {path.stem for path in folder.iterdir()} == names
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
    with pytest.raises(nptn_jax.InputError, match="other classes or image sizes"):
        nptn_jax.measure_invariance(tiny_run, dataset=(np.zeros((9, 8, 8)), np.arange(9) % 2))


@pytest.mark.parametrize("settings", [{"layer": "tn_shifts"}, {"model": "resnet", "depth": 8}])
def test_the_probe_finds_each_layers_own_call(settings, tmp_path):
    spec, part = on_noise(nptn_jax.Config(dataset="mnist", channels=2, **settings))
    run = nptn_jax.Run(tmp_path, spec, None).untrained()

    @jax.jit
    def pairs(images):
        outputs = probe.activations(run, run.variables, images)
        calls = probe.layer_calls(run, images).items()
        return [
            (nptn_jax.nptn_conv(c.x, c.kernel, c.filter_bias, **c.geometry), outputs[n])
            for n, c in calls
        ]

    found = pairs(part.take(slice(2)))
    assert len(found) == (7 if "model" in settings else 2)
    for again, output in found:  # The difference of two images removes the output bias.
        assert_close(np.diff(again, axis=0), np.diff(output, axis=0), 1e-4)
