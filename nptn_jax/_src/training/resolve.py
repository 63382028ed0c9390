"""Fills in the settings that a config leaves open. docs/experiments.md gives their sources."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from nptn_jax._src.config import FIXED_TRANSFORMS, Config
from nptn_jax._src.errors import InputError
from nptn_jax._src.layers.convert import matched_widths

_SGD = {"optimizer": "sgd", "learning_rate": 0.1, "weight_decay": 1e-5, "clip_norm": 1.0}
_ADAM = {"optimizer": "adam", "learning_rate": 1e-3, "weight_decay": 0.0, "clip_norm": 0.0}

_DATASETS: dict[str, dict[str, Any]] = {
    "mnist_sample": {"optimizer": "sgd", "batch_size": 64, "epochs": 10, "pool": 3},
    "mnist": {"optimizer": "sgd", "batch_size": 64, "epochs": 300, "pool": 3},
    "cifar10": {
        "optimizer": "sgd",
        "batch_size": 64,
        "epochs": 300,
        "train_shift": 4,
        "flip": True,
    },
    "eth80": {"model": "eth80", "batch_size": 100, "epochs": 100, "split": "image"},
}
_CAPSULES = {"optimizer": "adam", "batch_size": 100, "schedule": "constant", "train_shift": 2}
_USUAL_TRANSFORMS = {"nptn": 3, "maxout": 3, "tn_shifts": 4, "tn_rotations": 8, **FIXED_TRANSFORMS}

# A set of one's own trains for about this many steps, within 10 to 100 epochs.
_STEPS = 2000


def _network(given: dict[str, Any], model: str, image_shape: Sequence[int]) -> dict[str, Any]:
    transforms = given.get("num_transforms", _USUAL_TRANSFORMS[given["layer"]])
    network: dict[str, Any] = {"model": model, "num_transforms": transforms}
    if model == "resnet":
        widths = matched_widths((16, 32, 64), num_transforms=transforms)
        if channels := given.get("channels"):
            widths = (channels, 2 * channels, 4 * channels)
        widths = given.get("widths", widths)
        return network | {"depth": 20, "widths": widths, "channels": widths[0], "pool": None}
    two_layer = 36 if image_shape[-1] == 1 else 48
    conv_channels = {"two_layer": two_layer, "eth80": 10, "capsnet": 128}[model]
    network["channels"] = max(1, conv_channels // transforms)
    return network if model == "two_layer" else network | {"pool": None}


def _pool(image_shape: Sequence[int]) -> int:
    """The window that leaves at most 8 x 8 positions after two poolings, if the image allows it."""
    wanted = max(2, math.ceil(math.sqrt(max(image_shape[:2]) / 8)))
    return min(wanted, math.isqrt(min(image_shape[:2])))


def resolve(config: Config, image_shape: Sequence[int], num_train: int) -> Config:
    """The config with every setting that applies to it."""
    given = {name: value for name, value in dataclasses.asdict(config).items() if value is not None}
    usual = {"optimizer": "adam", "schedule": "step", "train_shift": 0, "flip": False}
    usual |= {
        "pool": _pool(image_shape),
        "batch_size": 2 ** min(6, max(3, num_train.bit_length() - 4)),
    }
    usual |= _DATASETS.get(config.dataset, {})
    model = config.model or str(usual.get("model", "two_layer"))
    usual |= _network(given, model, image_shape)
    if model == "capsnet":
        usual |= _CAPSULES | ({"epochs": 50} if config.dataset == "mnist" else {})
    if config.rotation and config.dataset in ("mnist", "mnist_sample"):
        usual["train_shift"] = 2

    recipe = _SGD if (usual | given)["optimizer"] == "sgd" else _ADAM
    settings: dict[str, Any] = {**recipe, **usual, **given}
    batch_size = settings["batch_size"] = min(settings["batch_size"], num_train)
    settings.setdefault("epochs", min(100, max(10, _STEPS // (num_train // batch_size))))
    if (limit := settings["translation"] + settings["train_shift"]) >= min(image_shape[:2]):
        raise InputError(
            f"translation and train_shift add up to {limit} pixels, which moves images of "
            f"{image_shape[0]}x{image_shape[1]} out of sight"
        )
    return Config(**settings)
