"""`check`: whether the package is right on this machine's devices, and how fast."""

import dataclasses
import math
import tempfile
import time
from typing import Any

import jax

from nptn_jax._src import files
from nptn_jax._src.benchmark import agreement, layer, render, shapes, steps
from nptn_jax._src.benchmark.run import start_record
from nptn_jax._src.benchmark.timing import time_in_turns
from nptn_jax._src.ops.dispatch import available_on
from nptn_jax._src.progress import bar
from nptn_jax._src.runs import outputs
from nptn_jax._src.text import ShownAsMarkdown, markdown_table
from nptn_jax._src.training.train import train

_REPEATS = 5
_TRAINING: dict[str, Any] = {"max_examples": 512, "epochs": 2, "channels": 4, "progress": False}
_LOSS_TOLERANCE = 0.05


@dataclasses.dataclass(frozen=True, repr=False)
class Check(ShownAsMarkdown):
    """What `check` returns. A notebook shows it as tables.

    Attributes:
        record: A benchmark's record, with each implementation's comparisons under `checks`.
    """

    record: dict[str, Any]

    @property
    def passed(self) -> bool:
        """Whether every implementation for these devices could be built, and was right."""
        return not _failures(self.record)

    def __repr__(self) -> str:
        failures = _failures(self.record)
        verdict = "".join(f"FAILED {line}\n" for line in failures) or "All checks passed.\n"
        return f"{render.markdown(self.record)}\n{_table(self.record['checks'])}\n{verdict}"


def _failures(record: dict[str, Any]) -> list[str]:
    return [f"{name}: {reason}" for name, reason in record["unavailable"].items()] + [
        f"{name}, {case}: {result}"
        for name, cases in record["checks"].items()
        for case, result in cases.items()
        if not result["passed"]
    ]


def _table(checks: dict[str, Any]) -> str:
    def row(name: str, cases: dict[str, Any]) -> list[str]:
        def worst(key: str) -> str:
            return f"{max(case.get(key, 0) for case in cases.values()):.1e}"

        passed = sum(case["passed"] for case in cases.values())
        losses = " to ".join(f"{loss:.3f}" for loss in cases["training"]["losses"])
        errors = [worst("output_error"), worst("derivative_error")]
        return [name, f"{passed} of {len(cases)}", *errors, losses]

    header = ["", "Passed", "Worst output error", "Worst derivative error", "Training loss"]
    table = markdown_table(header, (row(name, cases) for name, cases in checks.items()))
    return f"**Against `reference`, at default precision**\n\n{table}"


def _training_losses(implementation: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        run = train(folder, implementation=implementation, **_TRAINING)
        return [row["train_loss"] for row in run.metrics]


def _checks(implementation: str, expected_losses: list[float]) -> dict[str, Any]:
    cases = bar(agreement.CASES.items(), implementation)
    results = {
        f"{case}, {values}": agreement.compare(implementation, shape, values)
        for case, shape in cases
        for values in agreement.TOLERANCES
    }
    losses = _training_losses(implementation)
    close = math.isclose(losses[-1], expected_losses[-1], rel_tol=_LOSS_TOLERANCE)
    passed = close and losses[-1] < losses[0]
    return results | {"training": {"losses": losses, "expected": expected_losses, "passed": passed}}


def check(output: files.PathLike | None = None) -> Check:
    """Checks and times each implementation on this machine's devices, as `nptn check` does.

    It compares outputs and derivatives with `reference` at default precision, trains a few steps,
    and times the layer and a CIFAR-10 step beside Conv. It needs no data.

    Args:
        output: A file for the JSON record, which is written whether or not the checks pass.
    """
    began = time.monotonic()
    if output is not None:
        outputs.check_record_path(files.absolute(output), "checks")
    record, lacks = start_record(_REPEATS), available_on(jax.default_backend())
    names = [name for name, lack in lacks.items() if name != "reference" and not lack]
    record["unavailable"] = {name: lack for name, lack in lacks.items() if lack}
    expected_losses = _training_losses("reference")
    record["checks"] = {name: _checks(name, expected_losses) for name in names}
    cases = bar(shapes.MAIN.items(), "timing")
    record["suites"] = {
        "layer": {
            case: time_in_turns(layer.candidates(s, ["conv", *names]), _REPEATS)
            for case, s in cases
        },
        "steps": {
            "cifar10": time_in_turns(
                steps.candidates("cifar10", record["implementation"]), _REPEATS
            )
        },
    }
    record["seconds"] = round(time.monotonic() - began)
    if output is not None:
        files.write_record(files.absolute(output), record)
    return Check(record)
