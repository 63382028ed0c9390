"""The settings of a run. This module imports no JAX, so that `--help` is quick."""

import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

from nptn_jax._src import names
from nptn_jax._src.errors import InputError, check_choice, check_count

MAX_IMAGE_SIDE = 2048
MAX_CHANNELS = 8192

# Sets of transformations whose size is not a choice.
FIXED_TRANSFORMS = {"conv": 1, "tn_turns": 4, "tn_flips_turns": 8}


def _setting(default: Any, kind: type, help: str, **limits: Any) -> Any:
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help, **limits})


def _choice(default: str | None, choices: tuple[str, ...], help: str) -> Any:
    return _setting(default, str, help, choices=choices)


def _count(default: int | None, least: int, most: int, help: str) -> Any:
    return _setting(default, int, help, least=least, most=most)


def _number(default: float | None, most: float, help: str, zero: bool = True) -> Any:
    return _setting(default, float, help, most=most, zero=zero)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that decides a run's result. Each field is a flag of `nptn train`.

    None stands for the dataset's own setting, or for one that does not apply.
    """

    dataset: str = _setting(
        "mnist_sample",
        str,
        f"{', '.join(names.DATASETS)}, tfds:NAME, an .npz file, or a folder of class folders.",
    )
    split: str | None = _choice(None, ("image", "object"), "What eth80 holds out for the test.")
    train_split: str | None = _setting(None, str, "TFDS split to train on (train).")
    test_split: str | None = _setting(None, str, "TFDS split to test on (test, or validation).")
    image_key: str | None = _setting(None, str, "TFDS feature that holds the image.")
    label_key: str | None = _setting(None, str, "TFDS feature that holds the label.")
    image_size: int | None = _count(None, 1, MAX_IMAGE_SIDE, "Resize your images to this square.")
    validation_fraction: float = _number(0.0, 0.9, "Share of the training set held out for tuning.")
    max_examples: int | None = _count(None, 2, 10**10, "Use at most this many images of each part.")

    model: str | None = _choice(None, names.MODELS, "The network.")
    layer: str = _choice("nptn", names.LAYERS, "The layer that the network is built of.")
    num_transforms: int | None = _count(None, 1, 1024, "G, the filters of each node (3 for nptn).")
    channels: int | None = _count(
        None,
        1,
        MAX_CHANNELS,
        "Width of the first layer. The default matches the ConvNet's filters.",
    )
    reduction: str = _choice("sum", names.REDUCTIONS, "How input channels are combined.")
    pool: int | None = _count(None, 1, 16, "Pooling window of two_layer.")
    depth: int | None = _count(None, 4, 1202, "Depth of resnet, 6n + 2 (20).")
    widths: tuple[int, ...] | None = _setting(None, tuple, "Widths of resnet's stages, as 9,18,37.")

    rotation: float = _number(0.0, 180, "Rotate training and test images by up to these degrees.")
    translation: int = _count(0, 0, MAX_IMAGE_SIDE, "Shift training and test images by up to this.")
    train_shift: int | None = _count(
        None, 0, MAX_IMAGE_SIDE, "Random crop: shift in training only."
    )
    flip: bool | None = _setting(None, bool, "Mirror half of the training images.")

    epochs: int | None = _count(None, 1, 100_000, "Passes over the training set.")
    batch_size: int | None = _count(None, 1, 2**20, "Images a step, over all devices together.")
    optimizer: str | None = _choice(None, ("sgd", "adam"), "SGD has momentum 0.9.")
    learning_rate: float | None = _number(None, 1e30, "The initial rate.", zero=False)
    schedule: str | None = _choice(
        None, ("step", "constant"), "step divides the rate by 10 at 1/2 and 3/4 of the run."
    )
    weight_decay: float | None = _number(None, 1, "L2 penalty on all parameters.")
    clip_norm: float | None = _number(None, 1e30, "Limit of the gradient's norm; 0 for none.")
    seed: int = _count(0, 0, 2**31 - 1, "Decides the initial weights, order and augmentation.")
    dtype: str = _choice("float32", ("float32", "bfloat16"), "Of the computation, not the weights.")
    implementation: str | None = _choice(
        None, names.IMPLEMENTATIONS, "By default cpu on a CPU, else blocked. cpu also serves conv."
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _checked(field.name, value, field.metadata))
        self._check_combination()

    def _check_combination(self) -> None:
        def only(settings: str, applies: bool, what: str) -> None:
            for name in settings.split():
                if not applies and getattr(self, name) is not None:
                    raise InputError(f"{name} applies only to {what}")

        own_kernel = self.layer not in ("conv", "maxout")
        only("split", self.dataset == "eth80", "the dataset eth80")
        only(
            "train_split test_split image_key label_key",
            self.dataset.startswith("tfds:"),
            "tfds:NAME",
        )
        only("image_size", self.dataset not in names.DATASETS, "your own data")
        only("depth widths", self.model == "resnet", "the model resnet")
        only("pool", self.model in (None, "two_layer"), "the model two_layer")
        only(
            "implementation",
            own_kernel or (self.layer, self.implementation) == ("conv", "cpu"),
            "NPTN and TN layers, and as 'cpu' to the layer conv",
        )
        if self.reduction != "sum" and not own_kernel:
            raise InputError("reduction applies only to NPTN and TN layers")
        if self.widths and self.channels not in (None, self.widths[0]):
            raise InputError(f"channels={self.channels} contradicts widths={self.widths}")
        if (count := self.num_transforms) is not None:
            if count != FIXED_TRANSFORMS.get(self.layer, count):
                fixed = FIXED_TRANSFORMS[self.layer]
                raise InputError(
                    f"num_transforms is {fixed} for the layer {self.layer}, got {count}"
                )
            if self.layer == "tn_shifts" and math.isqrt(count) ** 2 != count:
                raise InputError(f"num_transforms must be a square for tn_shifts, got {count}")


def _checked(name: str, value: Any, rule: Mapping[str, Any]) -> Any:
    """The value in its plain Python type."""
    kind = rule["kind"]
    if kind is int:
        return check_count(name, value, rule["least"], rule["most"])
    if kind is tuple:
        if not isinstance(value, list | tuple) or not value:
            raise InputError(f"{name} must be a list of whole numbers, got {value!r}")
        return tuple(check_count(name, item, 1, MAX_CHANNELS) for item in value)
    if kind is float:
        number = float(value) if isinstance(value, numbers.Real) else math.nan
        if not 0 <= number <= rule["most"] or (number == 0 and not rule["zero"]):
            low = "at least 0" if rule["zero"] else "above 0"
            raise InputError(f"{name} must be {low} and at most {rule['most']:g}, got {value!r}")
        return number
    if "choices" in rule:
        check_choice(name, value, rule["choices"])
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, kind) or value == "":
        raise InputError(
            f"{name} must be a {'non-empty ' * (kind is str)}{kind.__name__}, got {value!r}"
        )
    return value


def make_config(settings: Mapping[str, Any]) -> Config:
    """`Config(**settings)`, with a helpful error for an unknown name."""
    known = [field.name for field in dataclasses.fields(Config)]
    for name in settings.keys() - known:
        close = difflib.get_close_matches(name, known) or known
        raise InputError(f"unknown setting {name!r}; valid ones include {', '.join(close)}")
    return Config(**settings)


def label(config: Config) -> str:
    """A resolved config's network as the paper writes it, such as NPTN (12, 3)."""
    if config.layer == "conv":
        return f"ConvNet ({config.channels})"
    kind = {"nptn": "NPTN", "maxout": "Maxout"}.get(config.layer) or f"TN {config.layer[3:]}"
    return f"{kind} ({config.channels}, {config.num_transforms})"
