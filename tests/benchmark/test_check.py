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


def test_a_wrong_tie_rule_fails(monkeypatch):
    monkeypatch.setattr(blocked, "first_max", jax.numpy.max)
    result = agreement.compare("blocked", shapes.Shape(3, 6, 2, 3, 2, 1), "whole")
    assert result["output_error"] == 0
    assert not result["passed"]


@pytest.mark.slow
@cpu_only
def test_the_command_writes_its_record_and_fails_without_the_kernel(tmp_path, nptn, monkeypatch):
    monkeypatch.setattr(agreement, "CASES", {"small": SMALL})
    monkeypatch.setattr(shapes, "MAIN", {"small": SMALL})
    monkeypatch.setitem(steps.NETWORKS, "cifar10", {"dataset": "mnist", "batch_size": 8})
    monkeypatch.setitem(check._TRAINING, "max_examples", 128)
    assert "All checks passed" in nptn("check", f"--output={tmp_path}/check.json")
    record = json.loads((tmp_path / "check.json").read_text())
    assert list(record["checks"]) == ["blocked", "cpu"]
    assert list(record["suites"]["layer"]["small"]) == ["conv", "blocked", "cpu"]

    monkeypatch.setattr(cpu, "why_unavailable", lambda: "no compiler")
    assert "a check failed" in nptn("check", f"--output={tmp_path}/check.json", status=1)
    assert json.loads((tmp_path / "check.json").read_text())["unavailable"] == {
        "cpu": "no compiler"
    }
