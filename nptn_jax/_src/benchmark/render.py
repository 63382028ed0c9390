"""A benchmark record as Markdown tables."""

import statistics
from collections.abc import Mapping
from typing import Any

from nptn_jax._src.benchmark.timing import time_ratio
from nptn_jax._src.text import markdown_table

# By case and then by candidate, as `time_in_turns` gives them.
Suite = Mapping[str, Mapping[str, Mapping[str, Any]]]

_TITLES = {
    "layer": "One layer, forward and backward",
    "shapes": "Other shapes, forward and backward",
    "scaling": "Growth of one layer's cost",
    "steps": "Whole training steps, G = 3 against the ConvNet with as many filters",
    "one_image": "The forward pass alone, on one image",
    "resnet": "ResNet-18's layers at 128 pixels, with G = 3, forward and backward",
    "fine_tuning": "A fine-tuning step, G = 3 against the unconverted network",
    "rivals": "The other methods' training steps, against a ConvNet with as many multiply-adds",
    "augment": "A step of ResNet-8 with every built-in transformation",
}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _cost(result: Mapping[str, Any], scale: int) -> str:
    memory = "" if result["temp_mib"] is None else f" ({_number(result['temp_mib'])})"
    return _number(scale * statistics.median(result["ms"])) + memory


def _comparison(suite: Suite, ours: str, scale: int) -> str:
    names = list(dict.fromkeys(name for case in suite.values() for name in case))
    pairs = [(ours, "floor"), (ours, "conv"), (ours, "xla_conv"), ("pytorch", ours)]
    pairs += [("augmented", "plain")]
    pairs = [pair for pair in pairs if set(pair) <= set(names)]
    ratios = [
        {key: time_ratio(case[a], case[b]) for key, case in suite.items() if {a, b} <= set(case)}
        for a, b in pairs
    ]
    rows = [
        [key]
        + [_cost(case[name], scale) if name in case else "" for name in names]
        + [_number(column[key]) if key in column else "" for column in ratios]
        for key, case in suite.items()
    ]
    means = [_number(statistics.geometric_mean(column.values())) for column in ratios]
    rows.append(["geometric mean", *[""] * len(names), *means])
    return markdown_table(["", *names, *(f"{a} / {b}" for a, b in pairs)], rows)


def _growth(suite: Suite, scale: int) -> str:
    base = suite["base"]
    header = [f"{name}{column}" for name in base for column in ("", " time", " memory")]

    def cells(result: Mapping[str, Any], start: Mapping[str, Any]) -> list[str]:
        memory = f"x {result['temp_mib'] / start['temp_mib']:.1f}" if start["temp_mib"] else ""
        return [_cost(result, scale), f"x {time_ratio(result, start):.1f}", memory]

    rows = (
        [key, *(cell for name in base for cell in cells(case[name], base[name]))]
        for key, case in suite.items()
    )
    return markdown_table(["", *header], rows)


def _unit(record: Mapping[str, Any]) -> tuple[str, int]:
    """The name of the unit of time that suits the devices, and how many make a millisecond."""
    return ("Milliseconds", 1) if record["devices"]["platform"] == "cpu" else ("Microseconds", 1000)


def table(record: Mapping[str, Any], suite: str) -> str:
    cases, scale = record["suites"][suite], _unit(record)[1]
    if suite == "scaling":
        return _growth(cases, scale)
    ours = {"steps": "nptn", "fine_tuning": "nptn", "rivals": "method"}
    return _comparison(cases, ours.get(suite) or record["implementation"], scale)


def markdown(record: Mapping[str, Any]) -> str:
    devices, versions = record["devices"], record["versions"]
    peer = f", PyTorch {versions['torch']}" if "torch" in versions else ""
    parts = [
        f"{devices['kind']} ({devices['platform']}), jax {versions['jax']}{peer}. "
        f"{_unit(record)[0]}, and in brackets temporary MiB. Times and ratios are medians of up "
        f"to {record['repeats']} rounds.\n"
    ]
    parts += [f"**{_TITLES[name]}**\n\n{table(record, name)}" for name in record["suites"]]
    return "\n".join(parts)
