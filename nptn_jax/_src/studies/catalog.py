"""The paper's experiments as data: variants, conditions, schedules, published values and claims."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from nptn_jax._src.config import Config, label
from nptn_jax._src.errors import check_choice

PRESETS = ("smoke", "cpu", "paper")
BASELINE = "conv"


@dataclasses.dataclass(frozen=True)
class Choice:
    """A row (variant) or column (condition) of a study, and the settings that make it."""

    label: str
    settings: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Claim:
    """That each variant beats the ConvNet, or else the `quoted` method, under each condition."""

    text: str
    variants: Sequence[str]
    conditions: Sequence[str]
    quoted: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    name: str
    title: str
    metric: str  # "error", "accuracy" or "loss", on the test set after the last epoch
    settings: Mapping[str, Any]
    variants: Mapping[str, Choice]
    controls: Mapping[str, Choice]
    conditions: Mapping[str, Choice]
    condition_title: str = ""
    schedules: Mapping[str, tuple[int, int]]  # epochs and seeds, by preset
    published: Mapping[str, Sequence[float | None]]  # by variant, a value for each condition
    quoted: Mapping[str, float] = dataclasses.field(default_factory=dict)  # first condition
    claims: Sequence[Claim]
    note: str = ""

    @property
    def rows(self) -> dict[str, Choice]:
        return {**self.variants, **self.controls}

    @property
    def metric_title(self) -> str:
        return f"Test {self.metric}" + ("" if self.metric == "loss" else " (%)")

    def value(self, result: Mapping[str, Any]) -> float:
        accuracy = self.metric == "accuracy"
        return 100 - result["test_error"] if accuracy else result[f"test_{self.metric}"]

    def paper_value(self, variant: str, condition: str) -> float | None:
        values = self.published.get(variant)
        return values[list(self.conditions).index(condition)] if values else None


def _variant(layer: str, channels: int, transforms: int) -> dict[str, Choice]:
    settings: dict[str, Any] = {"layer": layer, "channels": channels, "num_transforms": transforms}
    key = BASELINE if layer == "conv" else f"{layer}_{channels}_{transforms}"
    return {key: Choice(label(Config(**settings)), settings)}


def _networks(conv_channels: int, *transforms: int) -> dict[str, Any]:
    """The ConvNet, and the NPTNs and controls that have at most its filters."""
    variants = _variant("conv", conv_channels, 1)
    for count in transforms:
        variants |= _variant("nptn", conv_channels // count, count)
    controls = _variant("maxout", conv_channels // 3, 3) | _variant(
        "tn_turns", conv_channels // 4, 4
    )
    return {"variants": variants, "controls": controls}


_MNIST_SCHEDULES = {"cpu": (8, 3), "paper": (300, 5)}
_MNIST_NPTNS = ("nptn_18_2", "nptn_12_3", "nptn_9_4")

_ALL = (
    Study(
        name="cifar10",
        title="CIFAR-10 (Figure 3)",
        metric="loss",
        settings={"dataset": "cifar10"},
        **_networks(48, 1, 2, 3, 4, 5),
        conditions={"standard": Choice("CIFAR-10", {})},
        schedules={"cpu": (20, 3), "paper": (300, 5)},
        published={
            "conv": [0.640],
            "nptn_48_1": [0.638],
            "nptn_24_2": [0.604],
            "nptn_16_3": [0.602],
            "nptn_12_4": [0.611],
            "nptn_9_5": [0.631],
        },
        claims=[
            Claim(
                "Every NPTN with G > 1 has a lower CIFAR-10 loss than the ConvNet",
                ("nptn_24_2", "nptn_16_3", "nptn_12_4", "nptn_9_5"),
                ("standard",),
            )
        ],
        note="The paper's values are read off its plot, to about 0.001.",
    ),
    Study(
        name="eth80",
        title="ETH-80 (Table 1)",
        metric="accuracy",
        settings={"dataset": "eth80"},
        **_networks(10, 3),
        conditions={s: Choice(f"by {s}", {"split": s}) for s in ("image", "object")},
        condition_title="Split",
        schedules={"cpu": (100, 5), "paper": (100, 5)},
        published={"conv": [80.1, None], "nptn_3_3": [96.2, None]},
        quoted={"STN": 45.1, "DeepScat": 87.3, "HarmNet": 94.0, "TIGraNet": 95.1},
        claims=[
            Claim("The NPTN beats the ConvNet on ETH-80", ("nptn_3_3",), ("image",)),
            Claim(
                "It beats TIGraNet, the best quoted method", ("nptn_3_3",), ("image",), "TIGraNet"
            ),
        ],
        note="The paper ran only the NPTN; its ConvNet value is quoted too. "
        "The split by object is ours.",
    ),
    Study(
        name="mnist_rotation",
        title="Rotated MNIST (Table 2a)",
        metric="error",
        settings={"dataset": "mnist", "train_shift": 2},
        **_networks(36, 1, 2, 3, 4),
        conditions={str(a): Choice(f"{a}°", {"rotation": a}) for a in (0, 30, 60, 90)},
        condition_title="Range of rotation",
        schedules=_MNIST_SCHEDULES,
        published={
            "conv": [0.75, 1.16, 2.05, 3.32],
            "nptn_36_1": [0.68, 1.27, 2.01, 3.36],
            "nptn_18_2": [0.66, 1.09, 1.72, 2.88],
            "nptn_12_3": [0.63, 1.08, 1.71, 2.76],
            "nptn_9_4": [0.66, 1.17, 1.83, 2.94],
        },
        claims=[
            Claim(
                f"NPTNs with G > 1 beat the ConvNet at rotations of {a}°", _MNIST_NPTNS, (str(a),)
            )
            for a in (60, 90)
        ],
    ),
    Study(
        name="mnist_translation",
        title="Shifted MNIST (Table 2b)",
        metric="error",
        settings={"dataset": "mnist"},
        **_networks(36, 1, 2, 3, 4),
        conditions={str(p): Choice(f"{p} px", {"translation": p}) for p in (0, 4, 8, 12)},
        condition_title="Range of shift",
        schedules=_MNIST_SCHEDULES,
        published={
            "conv": [0.62, 0.95, 1.97, 7.00],
            "nptn_36_1": [0.62, 0.88, 1.84, 7.22],
            "nptn_18_2": [0.74, 0.75, 1.70, 6.26],
            "nptn_12_3": [0.66, 0.70, 1.58, 6.20],
            "nptn_9_4": [0.64, 0.76, 1.59, 6.37],
        },
        claims=[
            Claim(f"NPTNs with G > 1 beat the ConvNet at shifts of {p} px", _MNIST_NPTNS, (str(p),))
            for p in (8, 12)
        ],
    ),
    Study(
        name="capsules",
        title="Capsule networks (Figure 4)",
        metric="error",
        settings={"dataset": "mnist", "model": "capsnet"},
        **_networks(128, 2, 3, 4),
        conditions={"standard": Choice("MNIST", {})},
        schedules={"cpu": (2, 1), "paper": (50, 5)},
        published={"conv": [1.90], "nptn_42_3": [0.78]},
        claims=[
            Claim("NPTN primary capsules beat convolutional ones", ("nptn_42_3",), ("standard",))
        ],
        note="Filters are counted in all eight branches; the paper counts one, C(1 + 32G).",
    ),
)
STUDIES = {study.name: study for study in _ALL}


def get(name: str) -> Study:
    check_choice("the study", name, STUDIES)
    return STUDIES[name]
