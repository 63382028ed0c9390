"""The other methods' training steps, each beside a ConvNet's with as many multiply-adds."""

import bisect
import dataclasses
from typing import Any

from nptn_jax._src.benchmark import steps
from nptn_jax._src.benchmark.timing import Candidate
from nptn_jax._src.config import Config
from nptn_jax._src.models.costs import count_costs

METHODS: dict[str, dict[str, Any]] = {
    "stn": {"dataset": "eth80", "model": "stn", "layer": "conv"},
    "scattering": {"dataset": "eth80", "model": "scattering"},
    "tigranet": {"dataset": "eth80", "model": "tigranet"},
    "hnet": {"dataset": "mnist", "model": "hnet"},
    "p4": {"dataset": "mnist", "model": "group_cnn"},
    "p4m": {"dataset": "mnist", "model": "group_cnn", "model_options": {"group": "p4m"}},
    "c8": {"dataset": "mnist", "model": "steerable_cnn"},
    "group_resnet": {"dataset": "cifar10", "model": "group_resnet"},
    "group_resnet, d8": {
        "dataset": "cifar10",
        "model": "group_resnet",
        "model_options": {"group": "d8"},
    },
    "TN resnet, c8": {"dataset": "cifar10", "model": "small_resnet", "layer": "tn_rotations"},
    "prc": {"dataset": "mnist", "model": "seven_layer", "layer": "prc"},
}


def _multiply_adds(config: Config) -> int:
    return count_costs(steps.on_noise(config)[0].network)["multiply_adds"]


def candidates(method: str) -> dict[str, Candidate]:
    """The ConvNet is the narrowest with as much work: a ResNet, or seven layers, no dropout."""
    config = Config(**METHODS[method])
    spec, part = steps.on_noise(config)
    shared: dict[str, Any] = {"dataset": config.dataset, "batch_size": spec.config.batch_size}
    plain = Config(model="seven_layer", layer="conv", model_options={"dropout": 0.0}, **shared)
    if "resnet" in str(config.model):
        plain = Config(model="small_resnet", layer="conv", **shared)
    convnets = [dataclasses.replace(plain, channels=width) for width in range(1, 256)]
    matched = convnets[bisect.bisect_left(convnets, _multiply_adds(config), key=_multiply_adds)]
    return {"method": steps.training(spec, part), "conv": steps.training(*steps.on_noise(matched))}
