"""The settings of a run. This module imports no JAX, so that `--help` is quick."""

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

from nptn_jax._src import names, references
from nptn_jax._src.errors import InputError, check_choice, check_count, check_names

MAX_IMAGE_SIDE = 2048
MAX_CHANNELS = 8192

TFDS_SETTINGS = ("train_split", "test_split", "image_key", "label_key")
# The settings that decide which images a run sees.
DATA_SETTINGS = (
    *("split", *TFDS_SETTINGS, "image_size"),
    *("validation_fraction", "max_examples", "train_examples"),
)
AUGMENTATION_SETTINGS = ("rotation", "translation", "train_shift", "flip")
# A model or layer is given those of these that it has an argument for.
MODEL_SETTINGS = ("channels", "pool", "depth", "widths", "dtype")
LAYER_SETTINGS = ("num_transforms", "reduction", "implementation")


def _setting(default: Any, kind: type, help: str, **limits: Any) -> Any:
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help, **limits})


def _choice(default: str | None, choices: tuple[str, ...], help: str) -> Any:
    return _setting(default, str, help, choices=choices)


def _code(default: str | None, builtin: Mapping[str, str], help: str) -> Any:
    return _setting(default, str, help, builtin=builtin)


def _options(help: str) -> Any:
    return dataclasses.field(default=None, hash=False, metadata={"kind": dict, "help": help})


def _count(default: int | None, least: int, most: int, help: str) -> Any:
    return _setting(default, int, help, least=least, most=most)


def _number(default: float | None, most: float, help: str, zero: bool = True) -> Any:
    return _setting(default, float, help, most=most, zero=zero)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that decides a run's result. Each field is a flag of `nptn train`.

    None stands for the dataset's or the network's own setting, or for one that does not apply.
    `model` and `layer` are the name of a built-in, your own as "module:name", or the object.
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
    image_size: int | None = _count(None, 1, MAX_IMAGE_SIDE, "Resize the images to this square.")
    validation_fraction: float = _number(0.0, 0.9, "Share of the training set held out for tuning.")
    max_examples: int | None = _count(None, 2, 10**10, "Use at most this many images of each part.")
    train_examples: int | None = _count(
        None, 2, 10**10, "Train on this many images, from all classes, and test on all."
    )

    model: Any = _code(None, names.MODELS, "The network.")
    layer: Any = _code(None, names.LAYERS, "The layer that the network is built of (nptn).")
    model_options: Mapping[str, Any] | None = _options("More arguments of the network, as JSON.")
    layer_options: Mapping[str, Any] | None = _options("More arguments of the layer, as JSON.")
    init_from: str | None = _setting(None, str, "A run whose weights to start from.")
    pretrained: str | None = _setting(
        None, str, "timm's weights for resnet18, 34 or 50: a name on the model hub, or a folder."
    )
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
    eval_every: int = _count(
        1, 1, 100_000, "Score the held-out images once in this many epochs, and after the last."
    )
    batch_size: int | None = _count(None, 1, 2**20, "Images a step, over all devices together.")
    optimizer: str | None = _choice(None, names.OPTIMIZERS, "SGD has momentum 0.9.")
    learning_rate: float | None = _number(None, 1e30, "The highest rate.", zero=False)
    schedule: str | None = _choice(
        None, names.SCHEDULES, "step divides the rate by 10 at 1/2 and 3/4 of the run."
    )
    warmup_epochs: float = _number(0.0, 100_000, "The rate first rises from 0 for this long.")
    weight_decay: float | None = _number(
        None, 1, "L2 penalty on all parameters; for adamw, decoupled decay of the weights."
    )
    label_smoothing: float = _number(0.0, 0.99, "Share of each label spread over all classes.")
    clip_norm: float | None = _number(None, 1e30, "Limit of the gradient's norm; 0 for none.")
    batch_statistics: str = _choice(
        "estimated",
        ("estimated", "running"),
        "BatchNorm's, for scoring: from training images as at test time, or the running averages.",
    )
    seed: int = _count(0, 0, 2**31 - 1, "Decides the initial weights, order and augmentation.")
    dtype: str = _choice("float32", ("float32", "bfloat16"), "Of the computation, not the weights.")
    implementation: str | None = _choice(
        None,
        names.IMPLEMENTATIONS,
        "By default cpu on a CPU, else blocked. cpu also serves conv, maxout and the group layers.",
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _checked(field.name, value, field.metadata))
        if self.pretrained and self.init_from:
            raise InputError("pretrained and init_from both give the first weights; choose one")
        if self.split and self.dataset != "eth80":
            raise InputError("split applies only to the dataset eth80")
        for name in TFDS_SETTINGS:
            if getattr(self, name) and not self.dataset.startswith("tfds:"):
                raise InputError(f"{name} applies only to tfds:NAME")


DEFAULTS = {field.name: field.default for field in dataclasses.fields(Config)}


def changed_settings(config: Config) -> dict[str, Any]:
    """The settings that are not at their defaults."""
    return {name: value for name, value in vars(config).items() if value != DEFAULTS[name]}


class Resolved(Config):
    """A config as a run stores it: plain values, with every setting that applies filled in."""

    model: str
    layer: str | None
    train_shift: int
    flip: bool
    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float
    schedule: str
    weight_decay: float
    clip_norm: float

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in Resolved.__annotations__.keys() - {"layer"}:
            if getattr(self, name) is None:
                raise InputError(f"its config has no {name}")


def _checked(name: str, value: Any, rule: Mapping[str, Any]) -> Any:
    """The value in its plain Python type."""
    kind = rule["kind"]
    if kind is int:
        return check_count(name, value, rule["least"], rule["most"])
    if "builtin" in rule and callable(value):
        return value
    if kind is dict:
        if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
            raise InputError(f'{name} must be a dict such as {{"width": 8}}, got {value!r}')
        return dict(value) or None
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
    if "builtin" in rule:
        references.check_reference(name, str(value), rule["builtin"])
    return value


def make_config(settings: Mapping[str, Any]) -> Config:
    """`Config(**settings)`, with a helpful error for an unknown name."""
    check_names("setting", settings, DEFAULTS)
    return Config(**settings)
