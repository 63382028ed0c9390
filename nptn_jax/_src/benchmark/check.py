"""`check`: whether the package is right on this machine's devices, and how fast."""

import dataclasses
import math
import tempfile
import time
from typing import Any

from nptn_jax._src import files
from nptn_jax._src.benchmark import agreement, render, routines, shapes, steps
from nptn_jax._src.benchmark.run import start_record
from nptn_jax._src.benchmark.timing import time_in_turns
from nptn_jax._src.ops import verdicts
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
        """Whether every implementation that could be built was right."""
        return not _failures(self.record)

    def __repr__(self) -> str:
        failures = _failures(self.record)
        verdict = "".join(f"FAILED {line}\n" for line in failures) or "All checks passed.\n"
        lines = [f"Skipped {name}: {why}\n" for name, why in self.record["unavailable"].items()]
        for width, ranking in self.record.get("verdict", {}).items():
            lines.append(
                f"The default for {width} layers on this GPU: {[*ranking, 'blocked'][0]}\n"
            )
        tables = f"{render.markdown(self.record)}\n{_table(self.record['checks'])}"
        return f"{tables}\n{''.join(lines)}{verdict}"


def _failures(record: dict[str, Any]) -> list[str]:
    return [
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


def check(output: files.PathLike | None = None) -> Check:
    """Checks and times each implementation on this machine's devices, as `nptn check` does.

    It compares outputs and derivatives with the layer's definition, trains a few steps, and times
    the layer and a CIFAR-10 step beside Conv. It needs no data. On an NVIDIA GPU it stores a
    verdict, and from then on the default there is the fastest that passed.

    Args:
        output: A file for the JSON record, which is written whether or not the checks pass.
    """
    began = time.monotonic()
    if output is not None:
        outputs.check_record_path(files.absolute(output), "checks")
    record = start_record(_REPEATS)
    names, record["unavailable"] = routines.on_this_machine()
    expected_losses = _training_losses("reference")
    checks = record["checks"] = {name: _checks(name, expected_losses) for name in names}
    times = routines.timed(shapes.MAIN, names, _REPEATS)
    if verdicts.gpu():
        passed = [name for name in names if all(case["passed"] for case in checks[name].values())]
        routines.store(verdict := routines.ranked(times, passed))
        record["verdict"] = verdict._asdict()
    step = time_in_turns(steps.candidates("cifar10", record["implementation"]), _REPEATS)
    record["suites"] = {"layer": times, "steps": {"cifar10": step}}
    record["seconds"] = round(time.monotonic() - began)
    if output is not None:
        files.write_record(files.absolute(output), record)
    return Check(record)
