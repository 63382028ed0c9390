"""`benchmark`: runs the chosen suites on this machine's devices."""

import dataclasses
import importlib.metadata
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from nptn_jax._src import files
from nptn_jax._src.benchmark import (
    layer,
    render,
    rivals,
    shapes,
    steps,
    torch_peer,
)
from nptn_jax._src.benchmark.timing import time_in_turns
from nptn_jax._src.errors import check_choice, check_count
from nptn_jax._src.names import BENCHMARK_SUITES
from nptn_jax._src.ops import routines
from nptn_jax._src.progress import bar
from nptn_jax._src.runs import environment, outputs
from nptn_jax._src.text import ShownAsMarkdown

_STEPS: dict[str, Any] = {
    "steps": (steps.NETWORKS, steps.candidates),
    "fine_tuning": (steps.FINE_TUNING, steps.candidates),
    "augment": (("conv", "nptn"), steps.with_every_transformation),
    "rivals": (rivals.METHODS, lambda name, _: rivals.candidates(name)),
}


@dataclasses.dataclass(frozen=True, repr=False)
class Benchmark(ShownAsMarkdown):
    """What `benchmark` returns. A notebook shows it as tables.

    Attributes:
        record: The devices, the versions, and each candidate's times and temporary memory.
    """

    record: dict[str, Any]

    def __repr__(self) -> str:
        return render.markdown(self.record)


def run_suite(suite: str, kernel: str, repeats: int) -> dict[str, Any]:
    """`kernel` is the implementation that is compared with the others."""

    def progress(cases: Iterable[str]) -> Iterable[str]:
        return bar(cases, suite)

    ours = list(dict.fromkeys(["blocked", kernel]))
    if suite in _STEPS:
        networks, of = _STEPS[suite]
        return {name: time_in_turns(of(name, kernel), repeats) for name in progress(networks)}
    if suite == "scaling":  # The shapes are compared with each other, so all are timed together.
        candidates = {
            f"{case}/{name}": candidate
            for case in progress(shapes.SCALING)
            for name, candidate in layer.candidates(shapes.SCALING[case], ours).items()
        }
        results = time_in_turns(candidates, repeats)
        return {case: {name: results[f"{case}/{name}"] for name in ours} for case in shapes.SCALING}
    if suite == "one_image":
        return {
            case: time_in_turns(
                layer.candidates(shapes.ONE_IMAGE[case], ["conv", kernel], layer.forward), repeats
            )
            for case in progress(shapes.ONE_IMAGE)
        }
    cases, names = shapes.OTHERS, ["floor", "conv", *ours]
    if suite == "resnet":
        cases, names = shapes.RESNET, [*names[:2], *["pytorch"] * torch_peer.available(), kernel]
    if suite == "layer":
        cases = shapes.MAIN
        names[2:] = ["pytorch"] * torch_peer.available() + routines.on_this_machine()[0]
    return {
        case: time_in_turns(layer.candidates(cases[case], names), repeats)
        for case in progress(cases)
    }


def start_record(repeats: int) -> dict[str, Any]:
    """This machine, and as `implementation` its fused kernel, or `blocked` if it has none."""
    record = environment.describe(jax.local_devices())
    if torch_peer.available():
        record["versions"]["torch"] = importlib.metadata.version("torch")
    usable, _ = routines.on_this_machine()
    record["precision"] = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return record | {"implementation": usable[-1], "repeats": repeats}


def benchmark(
    suites: str | Sequence[str] = "layer",
    *,
    repeats: int = 9,
    output: files.PathLike | None = None,
) -> Benchmark:
    """Measures time and temporary memory beside Conv, as `nptn benchmark` does.

    Args:
        suites: Any of "layer" (the five main shapes, with every implementation), "shapes" (other
            shapes), "scaling" (ten times each size), "steps" (whole training steps), "resnet"
            (ResNet-18's layers), "fine_tuning" (its step), "one_image" (the forward pass of all
            those layers), "rivals" (the other methods' steps) and "augment" (a step with every
            transformation).
        repeats: Rounds in which the candidates take turns. A slow one sits out the later rounds.
        output: A file for the JSON record.
    """
    chosen = [suites] if isinstance(suites, str) else list(suites)
    for suite in chosen or [""]:
        check_choice("suites", suite, BENCHMARK_SUITES)
    check_count("repeats", repeats, 1, 10_000)
    if output is not None:
        outputs.check_record_path(files.absolute(output), "suites")
    record = start_record(repeats)
    record["suites"] = {s: run_suite(s, record["implementation"], repeats) for s in chosen}
    if output is not None:
        files.write_record(files.absolute(output), record)
    return Benchmark(record)
