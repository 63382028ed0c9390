"""Fills in the settings that a run was not given. docs/study_settings.md has their sources."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from nptn_jax._src import files, references
from nptn_jax._src.config import Config, NetworkSettings, ResolvedConfig
from nptn_jax._src.data.dataset import Dataset, channel_statistics, fixed_order
from nptn_jax._src.data.preparation import Preparation
from nptn_jax._src.errors import InputError, check_choice, check_names
from nptn_jax._src.models.code_checksum import code_checksum
from nptn_jax._src.models.components import Component, Components, group_of
from nptn_jax._src.names import IMPLEMENTATIONS, RECIPE_DATASETS
from nptn_jax._src.recipes.origin import Origin
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.setting_rules import AUTO
from nptn_jax._src.transformations import augmentation, ladders
from nptn_jax._src.transformations.resampling import usual_fill

_PAPER = {"optimizer": "sgd", "batch_size": 64, "epochs": 300}
_DATASETS: dict[str, dict[str, Any]] = {
    "mnist_sample": _PAPER | {"epochs": 10},
    "mnist": _PAPER,
    "cifar10": _PAPER | {"train_shift": 4, "flip": True},
    "eth80": {"model": "eth80", "batch_size": 100, "epochs": 100, "split": "image"},
    "rotated_mnist": {"model": "seven_layer", "epochs": 100},
    "rotated_mnist_stand_in": {"model": "seven_layer", "epochs": 100},
}

OPTIMIZER_DEFAULTS = {
    "sgd": {"learning_rate": 0.1, "weight_decay": 1e-5, "clip_norm": 1.0},
    "adam": {"learning_rate": 1e-3, "weight_decay": 0.0, "clip_norm": 0.0},
    "adamw": {"learning_rate": 1e-3, "weight_decay": 0.05, "clip_norm": 0.0},
}

# These say how gradient steps are taken, so a frozen run has no use for them.
STEP_SETTINGS = (
    *("epochs", "batch_size", "optimizer", "learning_rate", "schedule", "warmup_epochs"),
    *("weight_decay", "label_smoothing", "clip_norm", "batch_statistics"),
    *("augment", "train_shift", "flip"),
)
OWN_DATA_MODEL = "small_resnet"
# A user's own dataset trains for about this many steps, within 10 to 100 epochs.
_STEPS = 2000


def has_recipe(config: Config) -> bool:
    """Says whether the config's dataset has published settings. Any other is a user's own."""
    return (config.dataset or "mnist_sample") in RECIPE_DATASETS


def components_of(config: Config) -> Components:
    dataset = config.dataset or "mnist_sample"
    model = _DATASETS[dataset].get("model", "two_layer") if has_recipe(config) else OWN_DATA_MODEL
    return Components.of(config, model, "conv" if config.pretrained else "nptn")


def _check_agreement(code: Component, given: dict[str, Any]) -> None:
    for name in code.options.keys() & given.keys() & set(NetworkSettings.names()):
        if references.plain(code.options[name]) != given[name]:
            raise InputError(
                f"{name}={given[name]} contradicts the {code.role}'s own {code.options[name]}"
            )


def _layer_settings(code: Components, given: dict[str, Any]) -> dict[str, Any]:
    """Returns `num_transforms` if the layer has it. Refuses settings that it does not take."""
    layer = code.layer or code.model
    fixed = layer.attribute("num_transforms")
    fixed = fixed(layer.options) if callable(fixed) else fixed
    if fixed and given.get("num_transforms", fixed) != fixed:
        raise InputError(
            f"num_transforms is {fixed} for the layer {layer.name}, got {given['num_transforms']}"
        )
    for name in given.keys() & set(NetworkSettings.names(reaches="layer")):
        taken = layer.takes(name) and (code.layer or name == "implementation")
        if not taken and not (fixed and name == "num_transforms"):
            raise InputError(f"{name} does not apply to the {layer.role} {layer.name}")
    if "implementation" in given:
        valid = layer.attribute("implementations", IMPLEMENTATIONS)
        what = f"implementation, for the {layer.role} {layer.name},"
        check_choice(what, given["implementation"], valid)
    if code.layer is None:
        return {}
    _check_agreement(layer, given)
    usual = layer.parameters["num_transforms"].default if layer.takes("num_transforms") else fixed
    count = layer.options.get("num_transforms", given.get("num_transforms", usual))
    return {"num_transforms": count} if isinstance(count, int) else {}


def _model_settings(
    model: Component, given: dict[str, Any], image_shape: Sequence[int]
) -> dict[str, Any]:
    """Returns the model's own defaults. Refuses the settings that it does not take."""
    _check_agreement(model, given)
    defaults = model.attribute("defaults", lambda *_: {})(
        {**given, **model.options}, tuple(image_shape)
    )
    check_names(f"setting in the defaults of {model.name}", defaults, Config.names())
    for name in given.keys() & set(NetworkSettings.names(reaches="model")):
        if not model.takes(name) and name not in defaults:
            raise InputError(f"{name} does not apply to the model {model.name}")
    if given.get("label_smoothing") and model.attribute("loss"):
        raise InputError(f"label_smoothing does not apply: {model.name} has a loss of its own")
    return {**defaults, **{name: model.options[name] for name in defaults & model.options.keys()}}


def _symmetry_settings(config: Config, code: Components) -> dict[str, Any]:
    """Returns the symmetry as a run stores it. Refuses what cannot go with it."""
    group = group_of(config)
    if config.symmetry == AUTO and not config.frozen:
        raise InputError("symmetry=auto needs frozen and pretrained; or name a group, such as d4")
    if config.frozen and (not config.pretrained or config.method):
        raise InputError("frozen needs pretrained weights, and takes no method")
    is_pooled = config.symmetry == AUTO or (group and not code.takes_group)
    if config.group_pooling and not is_pooled:
        raise InputError("group_pooling applies only where features are pooled over a symmetry")
    name = AUTO if config.symmetry == AUTO else group and str(group)
    return {"symmetry": name, "frozen": config.frozen or None}


def _of_a_frozen_run(config: Config, image_shape: Sequence[int], num_train: int) -> ResolvedConfig:
    """Resolves a run that takes no steps. It refuses settings that only steps would use."""
    fixed: dict[str, Any] = {"epochs": 1, "train_shift": 0, "flip": False, "augment": {}}
    resolved = _resolved(
        dataclasses.replace(config, **dict.fromkeys(STEP_SETTINGS) | fixed), image_shape, num_train
    )
    for name, value in config.changed().items():
        if name in STEP_SETTINGS and value and value != getattr(resolved, name):
            raise InputError(f"{name} does not apply with frozen, which fits only a head")
    return resolved


def resolve(config: Config, image_shape: Sequence[int], num_train: int) -> ResolvedConfig:
    """Fills in every setting. A given one comes first, then the model's, then the dataset's."""
    return (_of_a_frozen_run if config.frozen else _resolved)(config, image_shape, num_train)


def _resolved(config: Config, image_shape: Sequence[int], num_train: int) -> ResolvedConfig:
    code, dataset = components_of(config), config.dataset or "mnist_sample"
    changed = config.changed() | {"dataset": dataset}
    changed |= _layer_settings(code, changed)
    if code.layer:  # A model's recipe may depend on it.
        changed["layer"] = code.layer.name
    usual: dict[str, Any] = Config.usual() | {"optimizer": "adam", "schedule": "step"}
    usual |= {"batch_size": 2 ** min(6, max(3, num_train.bit_length() - 4))}
    usual |= _DATASETS.get(dataset, {})
    if config.rotation and dataset in ("mnist", "mnist_sample"):
        usual["train_shift"] = 2
    usual |= _model_settings(code.model, changed, image_shape)
    if code.method:
        usual |= code.method.attribute("defaults", lambda *_: {})(changed, tuple(image_shape))
    if config.augment is not None:  # It replaces the default shift and flip.
        usual |= {"train_shift": None, "flip": None}
    settings: dict[str, Any] = {"train_shift": 0, "flip": False}
    settings |= {k: v for k, v in (usual | config.given() | changed).items() if v is not None}
    settings = OPTIMIZER_DEFAULTS[settings["optimizer"]] | settings
    if settings.get("augment") != AUTO:
        settings["augment"] = augmentation.by_name(settings.get("augment"), image_shape) or None

    batch_size = settings["batch_size"] = min(settings["batch_size"], num_train)
    settings.setdefault("epochs", min(100, max(10, _STEPS // (num_train // batch_size))))
    if (limit := settings["translation"] + settings["train_shift"]) >= min(image_shape[:2]):
        raise InputError(
            f"translation and train_shift add up to {limit} pixels, which moves images of "
            f"{image_shape[0]}x{image_shape[1]} out of sight"
        )
    if settings.get("warmup_epochs", 0) >= settings["epochs"]:
        raise InputError(f"warmup_epochs must be below the {settings['epochs']} epochs")
    for role, part in vars(code).items():
        settings[role] = part and part.name
        options = {k: v for k, v in part.options.items() if k != "num_classes"} if part else {}
        settings[f"{role}_options"] = references.plain(options) or None
    if config.init_from:
        settings["init_from"] = str(files.absolute(config.init_from))
    return ResolvedConfig(**settings | _symmetry_settings(config, code))


def make_spec(config: Config, data: Dataset, origin: Origin | None = None) -> RunSpec:
    """Builds the spec of the run of `config` on `data`.

    A run with first weights normalises its images as their origin did, unless that is a run whose
    pixels had another scale.
    """
    config = dataclasses.replace(config, dataset=data.name, **data._settings)
    code, preparation = components_of(config), data.train.preparation
    checksums = code.checksums() | ({"weights": origin.checksum} if origin else {})
    if (count := code.model.options.get("num_classes")) not in (None, len(data.class_names)):
        raise InputError(
            f"the model has {count} classes, and {data.name} has {len(data.class_names)}"
        )
    if origin and (not origin.run or _same_scale(origin.run.spec.preparation, preparation)):
        repeats = preparation.shape[-1] // len(origin.mean)
        mean, deviation = origin.mean * repeats, origin.deviation * repeats
    else:
        mean, deviation = map(tuple, channel_statistics(data.train))
    resolved = resolve(config, preparation.shape, len(data.train))
    sample = data.train.take(fixed_order(len(data.train))[:64])
    pixels, own = preparation.pixels(sample), []
    for name, limit in augmentation.by_name(resolved.augment, preparation.shape).items():
        if isinstance(name, augmentation.UserTransformationName):
            name.transformation._check(
                pixels[:4],
                ladders.ladder(name.transformation, preparation.shape)[-1]
                if limit == AUTO
                else limit,
            )
            own.append(
                code_checksum(name.transformation.apply, {"amounts": name.transformation.amounts})
            )
    checksums |= {"augment": "".join(own)} if own else {}
    counts = np.bincount(data.train.labels, minlength=len(data.class_names))
    of_data = data.checksum, data.class_names, preparation, len(data.train), mean, deviation
    return RunSpec(
        resolved,
        *of_data,
        checksums,
        usual_fill(pixels),
        tuple(counts.tolist()),
        data.train.group_columns,
        components=code,
    )


def _same_scale(one: Preparation, other: Preparation) -> bool:
    if one.white and other.white:
        return True
    return (one.value_range, one.compression) == (other.value_range, other.compression)
