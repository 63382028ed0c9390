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
from nptn_jax._src.launch.train import train
from nptn_jax._src.ops import routines
from nptn_jax._src.ops.cuda.first_use import WRONG_VALUES
from nptn_jax._src.progress import bar
from nptn_jax._src.runs import outputs
from nptn_jax._src.text import ShownAsMarkdown, markdown_table
from nptn_jax._src.training.feed import device_memory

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
        """Whether every implementation that could be built was right."""
        return not _failures(self.record)

    def __repr__(self) -> str:
        failures = _failures(self.record)
        outcome = "".join(f"FAILED {line}\n" for line in failures) or "All checks passed.\n"
        lines = [f"Skipped {name}: {why}\n" for name, why in self.record["unavailable"].items()]
        tables = f"{render.markdown(self.record)}\n{_table(self.record['checks'])}"
        return f"{tables}\n{''.join(lines)}{outcome}"


def _failures(record: dict[str, Any]) -> list[str]:
    wrong = [why for why in record["unavailable"].values() if why.startswith(WRONG_VALUES)]
    return wrong + [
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
    return f"**Against the definition, computed on the CPU**\n\n{table}"


def _training_losses(routine: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        run = train(folder, **steps.settings_of(routine), **_TRAINING)
        return [row["train_loss"] for row in run.metrics]


def _checks(routine: str, expected_losses: list[float]) -> dict[str, Any]:
    results = {
        f"{case}, {values}": agreement.compare(routine, shape, values)
        for case, shape in bar(agreement.CASES.items(), routine)
        for values in agreement.values_for(routine)
    }
    losses = expected_losses if routine == "reference" else _training_losses(routine)
    close = math.isclose(losses[-1], expected_losses[-1], rel_tol=_LOSS_TOLERANCE)
    passed = close and losses[-1] < losses[0]
    return results | {"training": {"losses": losses, "expected": expected_losses, "passed": passed}}


def _times(shape: shapes.Shape, names: list[str]) -> dict[str, Any]:
    """Beside Conv. `reference` holds each response several times over, which a small GPU cannot."""
    memory = device_memory(jax.local_devices()[0])
    fits = memory is None or 64 * shape.multiply_adds / shape.window**2 < memory
    fitting = [name for name in names if fits or name != "reference"]
    return time_in_turns(layer.candidates(shape, ["conv", *fitting]), _REPEATS)


def check(output: files.PathLike | None = None) -> Check:
    """Checks and times each implementation on this machine's devices, as `nptn check` does.

    It compares outputs and derivatives with the layer's definition, trains a few steps, and times
    the layer and a CIFAR-10 step beside Conv. It needs no data, and changes no default.

    Args:
        output: A file for the JSON record, which is written whether or not the checks pass.
    """
    began = time.monotonic()
    if output is not None:
        outputs.check_record_path(files.absolute(output), "checks")
    record = start_record(_REPEATS)
    names, record["unavailable"] = routines.on_this_machine()
    expected_losses = _training_losses("reference")
    record["checks"] = {name: _checks(name, expected_losses) for name in names}
    times = {case: _times(shape, names) for case, shape in bar(shapes.MAIN.items(), "timing")}
    step = time_in_turns(steps.candidates("cifar10", record["implementation"]), _REPEATS)
    record["suites"] = {"layer": times, "steps": {"cifar10": step}}
    record["seconds"] = round(time.monotonic() - began)
    if output is not None:
        files.write_record(files.absolute(output), record)
    return Check(record)
