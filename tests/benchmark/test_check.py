"""`nptn check` passes where the package is right, and fails where it is not."""

import json

import jax
import pytest

from nptn_jax._src.benchmark import agreement, check, shapes, steps
from nptn_jax._src.ops import blocked, cpu
from tests.helpers import cpu_only

SMALL = shapes.Shape(2, 5, 2, 3, 2, 3)


@pytest.mark.parametrize("values", agreement.TOLERANCES)
def test_a_right_implementation_passes(values):
    assert agreement.compare("blocked", SMALL, values)["passed"]


def test_rounding_in_the_devices_convolution_fails_no_right_code(monkeypatch):
    exact = jax.lax.conv_general_dilated

    def rounded(*arguments, **options):
        y = exact(*arguments, **options)
        return y * (1 + 1e-6 * jax.random.normal(jax.random.key(0), y.shape))

    monkeypatch.setattr(jax.lax, "conv_general_dilated", rounded)
    shape = shapes.Shape(3, 7, 2, 3, 4, 3, 2)
    for routine in ("blocked", "reference"):
        assert agreement.compare(routine, shape, agreement.values_for(routine)[0])["passed"]


def test_a_wrong_tie_rule_fails(monkeypatch):
    monkeypatch.setattr(blocked, "first_max", jax.numpy.max)
    result = agreement.compare("blocked", shapes.Shape(3, 6, 2, 3, 2, 1), "whole")
    assert result["output_error"] == 0
    assert not result["passed"]


@pytest.mark.slow
@cpu_only
def test_the_command_writes_its_record_and_skips_a_missing_kernel(tmp_path, nptn, monkeypatch):
    monkeypatch.setattr(agreement, "CASES", {"small": SMALL})
    monkeypatch.setattr(shapes, "MAIN", {"small": SMALL})
    monkeypatch.setitem(steps.NETWORKS, "cifar10", {"dataset": "mnist", "batch_size": 8})
    monkeypatch.setitem(check._TRAINING, "max_examples", 128)
    assert "All checks passed" in nptn("check", f"--output={tmp_path}/check.json")
    record = json.loads((tmp_path / "check.json").read_text())
    assert list(record["checks"]) == ["reference", "blocked", "cpu"]
    assert list(record["suites"]["layer"]["small"]) == ["conv", "reference", "blocked", "cpu"]

    monkeypatch.setattr(cpu, "why_unavailable", lambda: "no compiler")
    assert "Skipped cpu: no compiler" in nptn("check", f"--output={tmp_path}/check.json")
    assert json.loads((tmp_path / "check.json").read_text())["unavailable"] == {
        "cpu": "no compiler"
    }
