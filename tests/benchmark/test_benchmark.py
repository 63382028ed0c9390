"""What the benchmark computes. Nothing here depends on a speed."""

import json

import jax
import pytest

from nptn_jax._src.benchmark import layer, render, shapes, steps, timing
from tests.helpers import assert_close, normal


def test_multiply_adds():
    assert shapes.MAIN["cifar1"].multiply_adds == 64 * 32 * 32 * 3 * 16 * 3 * 25
    assert shapes.MAIN["capsule"].multiply_adds == 32 * 6 * 6 * 42 * 256 * 3 * 81


def test_ratios_are_medians_of_paired_rounds_and_their_mean_is_geometric():
    assert timing.time_ratio({"ms": [1, 20, 9, 5]}, {"ms": [1, 10, 3]}) == 2
    suite = {
        case: {"conv": {"ms": [1], "temp_mib": 2}, "cpu": {"ms": [ms], "temp_mib": None}}
        for case, ms in (("a", 2), ("b", 8))
    }
    record = {"devices": {"kind": "X", "platform": "cpu"}, "versions": {"jax": "0"}, "repeats": 1}
    text = render.markdown(record | {"implementation": "cpu", "suites": {"layer": suite}})
    assert "| b | 1.00 (2.00) | 8.00 | 8.00 | | geometric mean | | | 4.00 |" in " ".join(
        text.split()
    )


def test_a_step_is_compared_with_both_convnets():
    times = {"nptn": 3, "conv": 6, "xla_conv": 4}
    suite = {"net": {name: {"ms": [ms], "temp_mib": None} for name, ms in times.items()}}
    record = {"devices": {"kind": "X", "platform": "cpu"}, "versions": {"jax": "0"}, "repeats": 1}
    text = " ".join(render.markdown(record | {"suites": {"steps": suite}}).split())
    assert "| nptn / conv | nptn / xla_conv |" in text
    assert "| net | 3.00 | 6.00 | 4.00 | 0.50 | 0.75 |" in text


def test_a_repeated_layer_gives_the_result_of_one_call():
    shape = shapes.Shape(2, 5, 2, 3, 2, 3)
    arrays = [normal(0, *size) for size in layer.array_shapes(shape, "blocked")]
    once = layer.with_gradients(shape, "blocked")
    assert_close(jax.jit(layer.repeated(once, 3))(*arrays), jax.jit(once)(*arrays))


def test_the_command_records_every_candidate(tmp_path, nptn, monkeypatch):
    small = shapes.Shape(4, 8, 2, 3, 2, 3)
    monkeypatch.setattr(shapes, "MAIN", {"small": small})
    monkeypatch.setattr(shapes, "SCALING", {"base": small})
    printed = nptn(
        "benchmark", "--suites=layer,scaling", "--repeats=2", f"--output={tmp_path}/b.json"
    )
    record = json.loads((tmp_path / "b.json").read_text())
    case = record["suites"]["layer"]["small"]
    assert case.keys() - {"pytorch"} == {"floor", "conv", "reference", "blocked", "cpu"}
    assert case["reference"]["temp_mib"] > 0
    assert record["devices"]["kind"] in printed


@pytest.mark.slow
def test_whole_steps_are_timed(monkeypatch):
    monkeypatch.setitem(steps.NETWORKS, "small", {"dataset": "mnist", "batch_size": 8})
    results = timing.time_in_turns(steps.candidates("small", "cpu"), 1)
    assert len({results[name]["temp_mib"] for name in ("nptn", "conv", "xla_conv")}) == 3
