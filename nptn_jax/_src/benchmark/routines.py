"""The routines that this machine's devices can run, and their order in a verdict."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from nptn_jax._src import files
from nptn_jax._src.benchmark import layer, shapes
from nptn_jax._src.benchmark.timing import time_in_turns, time_ratio
from nptn_jax._src.ops import verdicts
from nptn_jax._src.ops.dispatch import available_on
from nptn_jax._src.progress import bar
from nptn_jax._src.training.feed import device_memory


def on_this_machine() -> tuple[list[str], dict[str, str]]:
    """Those that can run, and why the others cannot."""
    lacks = available_on("gpu" if verdicts.gpu() else jax.default_backend())
    names = [name for name, lack in lacks.items() if not lack]
    return names + ["cuda_tf32"] * ("cuda" in names), {k: v for k, v in lacks.items() if v}


def _fitting(shape: shapes.Shape, names: Sequence[str]) -> list[str]:
    """`reference` holds every response several times over, which a small GPU cannot."""
    memory = device_memory(jax.local_devices()[0])
    fits = memory is None or 64 * shape.multiply_adds / shape.window**2 < memory
    return [name for name in names if fits or name != "reference"]


def timed(cases: Mapping[str, shapes.Shape], names: Sequence[str], repeats: int) -> dict[str, Any]:
    """Beside Conv."""
    return {
        case: time_in_turns(layer.candidates(shape, ["conv", *_fitting(shape, names)]), repeats)
        for case, shape in bar(cases.items(), "timing")
    }


def ranked(times: Mapping[str, Any], passed: Sequence[str]) -> verdicts.Verdict:
    """`times` are of main shapes. Each width's go by the geometric mean of their ratios to Conv."""

    def ranking(narrow: bool) -> tuple[str, ...]:
        nodes = {case: shapes.MAIN[case].inputs * shapes.MAIN[case].outputs for case in times}
        cases = [
            times[case] for case in times if (nodes[case] <= verdicts.MOST_NARROW_NODES) == narrow
        ]
        means = {
            name: statistics.geometric_mean(time_ratio(case[name], case["conv"]) for case in cases)
            for name in passed
            if cases and all(name in case for case in cases)
        }
        return tuple(sorted(means, key=means.__getitem__))

    return verdicts.Verdict(ranking(True), ranking(False))


def store(verdict: verdicts.Verdict, failure: str | None = None) -> None:
    about = {"gpu": verdicts.gpu(), "jax": jax.__version__, "failure": failure}
    with files.writing_to_cache():
        verdicts.path().parent.mkdir(parents=True, exist_ok=True)
        files.write_record(verdicts.path(), about | verdict._asdict())
