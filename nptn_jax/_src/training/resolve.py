"""From the settings that were given to those of a run. docs/experiments.md gives their sources."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from nptn_jax._src import files, references
from nptn_jax._src.config import (
    DEFAULTS,
    LAYER_SETTINGS,
    MODEL_SETTINGS,
    Config,
    Resolved,
    changed_settings,
)
from nptn_jax._src.data.dataset import Dataset, channel_statistics
from nptn_jax._src.data.preparation import Preparation
from nptn_jax._src.errors import InputError, check_choice, check_names
from nptn_jax._src.models.code import Code, NetworkCode
from nptn_jax._src.names import IMPLEMENTATIONS
from nptn_jax._src.runs import migrate
from nptn_jax._src.runs.spec import Spec
from nptn_jax._src.training.optimizers import OPTIMIZERS
from nptn_jax._src.training.origin import Origin

_PAPER = {"optimizer": "sgd", "batch_size": 64, "epochs": 300}
_DATASETS: dict[str, dict[str, Any]] = {
    "mnist_sample": _PAPER | {"epochs": 10},
    "mnist": _PAPER,
    "cifar10": _PAPER | {"train_shift": 4, "flip": True},
    "eth80": {"model": "eth80", "batch_size": 100, "epochs": 100, "split": "image"},
    "rotated_mnist": {"model": "seven_layer", "epochs": 100},
    "rotated_mnist_stand_in": {"model": "seven_layer", "epochs": 100},
}

# A set of one's own trains for about this many steps, within 10 to 100 epochs.
_STEPS = 2000


def network_code(config: Config) -> NetworkCode:
    return NetworkCode.of(config, _DATASETS.get(config.dataset, {}).get("model", "two_layer"))


def _check_agreement(code: Code, given: dict[str, Any]) -> None:
    for name in code.options.keys() & given.keys() & {*MODEL_SETTINGS, *LAYER_SETTINGS}:
        if references.plain(code.options[name]) != given[name]:
            raise InputError(
                f"{name}={given[name]} contradicts the {code.role}'s own {code.options[name]}"
            )


def _layer_settings(code: NetworkCode, given: dict[str, Any]) -> dict[str, Any]:
    """G, if the layer has one. Refuses the settings that it does not take."""
    layer = code.layer or code.model
    fixed = layer.fact("num_transforms")
    if fixed and given.get("num_transforms", fixed) != fixed:
        raise InputError(
            f"num_transforms is {fixed} for the layer {layer.name}, got {given['num_transforms']}"
        )
    for name in given.keys() & set(LAYER_SETTINGS):
        taken = layer.takes(name) and (code.layer or name == "implementation")
        if not taken and not (fixed and name == "num_transforms"):
            raise InputError(f"{name} does not apply to the {layer.role} {layer.name}")
    if "implementation" in given:
        valid = layer.fact("implementations", IMPLEMENTATIONS)
        what = f"implementation, for the {layer.role} {layer.name},"
        check_choice(what, given["implementation"], valid)
    if code.layer is None:
        return {}
    _check_agreement(layer, given)
    usual = layer.parameters["num_transforms"].default if layer.takes("num_transforms") else fixed
    count = layer.options.get("num_transforms", given.get("num_transforms", usual))
    return {"num_transforms": count} if isinstance(count, int) else {}


def _model_settings(
    model: Code, given: dict[str, Any], image_shape: Sequence[int]
) -> dict[str, Any]:
    """The model's own defaults. Refuses the settings that it does not take."""
    _check_agreement(model, given)
    defaults = model.fact("defaults", lambda *_: {})({**given, **model.options}, tuple(image_shape))
    check_names(f"setting in the defaults of {model.name}", defaults, DEFAULTS)
    for name in given.keys() & set(MODEL_SETTINGS):
        if not model.takes(name) and name not in defaults:
            raise InputError(f"{name} does not apply to the model {model.name}")
    if given.get("label_smoothing") and model.fact("loss"):
        raise InputError(f"label_smoothing does not apply: {model.name} has a loss of its own")
    return {**defaults, **{name: model.options[name] for name in defaults & model.options.keys()}}


def resolve(config: Config, image_shape: Sequence[int], num_train: int) -> Resolved:
    """A given setting comes before the model's default, and that before the dataset's."""
    code = network_code(config)
    given = changed_settings(config) | {"dataset": config.dataset}
    given |= _layer_settings(code, given)
    usual = {"optimizer": "adam", "schedule": "step", "train_shift": 0, "flip": False}
    usual |= {"batch_size": 2 ** min(6, max(3, num_train.bit_length() - 4))}
    usual |= _DATASETS.get(config.dataset, {})
    if config.rotation and config.dataset in ("mnist", "mnist_sample"):
        usual["train_shift"] = 2
    settings: dict[str, Any] = usual | _model_settings(code.model, given, image_shape) | given
    settings = OPTIMIZERS[settings["optimizer"]].defaults | settings

    batch_size = settings["batch_size"] = min(settings["batch_size"], num_train)
    settings.setdefault("epochs", min(100, max(10, _STEPS // (num_train // batch_size))))
    if (limit := config.translation + settings["train_shift"]) >= min(image_shape[:2]):
        raise InputError(
            f"translation and train_shift add up to {limit} pixels, which moves images of "
            f"{image_shape[0]}x{image_shape[1]} out of sight"
        )
    if settings.get("warmup_epochs", 0) >= settings["epochs"]:
        raise InputError(f"warmup_epochs must be below the {settings['epochs']} epochs")
    for role, part in (("model", code.model), ("layer", code.layer)):
        settings[role] = part and part.name
        options = {k: v for k, v in part.options.items() if k != "num_classes"} if part else {}
        settings[f"{role}_options"] = references.plain(options) or None
    if config.init_from:
        settings["init_from"] = str(files.absolute(config.init_from))
    return Resolved(**settings)


def make_spec(
    config: Config,
    data: Dataset,
    origin: Origin | None = None,
    first_format: int = files.FORMAT_VERSION,
) -> Spec:
    """The run of `config` on `data`. One that continues another normalises as that one did."""
    config = dataclasses.replace(config, dataset=data.name, **data._settings)
    code, preparation = network_code(config), data.train.preparation
    checksums = code.checksums() | ({"weights": origin.checksum} if origin else {})
    if first_format == 1:
        config = migrate.format_1_config(config, code, preparation.shape)
        code, checksums = network_code(config), migrate.format_1_checksums(code)
    if (count := code.model.options.get("num_classes")) not in (None, len(data.class_names)):
        raise InputError(
            f"the model has {count} classes, and {data.name} has {len(data.class_names)}"
        )
    if origin and (not origin.run or _same_scale(origin.run._spec.preparation, preparation)):
        repeats = preparation.shape[-1] // len(origin.mean)
        mean, deviation = origin.mean * repeats, origin.deviation * repeats
    else:
        mean, deviation = map(tuple, channel_statistics(data.train))
    resolved = resolve(config, preparation.shape, len(data.train))
    facts = data.checksum, data.class_names, preparation, len(data.train), mean, deviation
    return Spec(resolved, *facts, checksums, first_format, code)


def _same_scale(one: Preparation, other: Preparation) -> bool:
    return bool(one.white and other.white) or one.value_range == other.value_range
