"""Whole training steps, as the training loop runs them: augmentation and host work included."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from nptn_jax._src.benchmark import torch_peer
from nptn_jax._src.benchmark.timing import Candidate, temp_bytes
from nptn_jax._src.config import Config
from nptn_jax._src.data.dataset import Dataset, Part
from nptn_jax._src.names import TRANSFORMATIONS
from nptn_jax._src.ops.routines import ROUTINES
from nptn_jax._src.recipes.resolve import make_spec
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.training import calls, steps
from nptn_jax._src.training.feed import ACCELERATOR_STEPS, Feed, Images
from nptn_jax._src.training.placement import AXIS, Placement

# Each is an NPTN with G = 3, or the ConvNet with its filters.
NETWORKS: dict[str, dict[str, Any]] = {
    "mnist": {"dataset": "mnist", "rotation": 90},
    "cifar10": {"dataset": "cifar10"},
    "eth80": {"dataset": "eth80"},
    "capsules": {"dataset": "mnist", "model": "capsnet"},
    "resnet20": {"dataset": "cifar10", "model": "resnet"},
}
# Here the ConvNet has the same widths, and so a third of the filters.
FINE_TUNING: dict[str, dict[str, Any]] = {
    "resnet18, same widths": {
        "dataset": "cifar10",
        "model": "resnet18",
        "image_size": 128,
        "batch_size": 32,
        "optimizer": "adamw",
    }
}
_IMAGES = {"mnist": (28, 28, 1), "cifar10": (32, 32, 3), "eth80": (50, 50, 1)}


def on_noise(config: Config) -> tuple[RunSpec, Part]:
    """The run that `config` describes, with random images in place of its dataset's."""
    random = np.random.default_rng(0)
    classes = 8 if config.dataset == "eth80" else 10
    *sides, channels = _IMAGES[name := str(config.dataset)]
    shape = (*(config.image_size or side for side in sides), channels)
    images = random.integers(256, size=(1024, *shape), dtype=np.uint8)
    part = Part.of(images, random.integers(classes, size=len(images)))
    return make_spec(config, Dataset(name, tuple("0123456789"[:classes]), part, part)), part


def trace(config: Config, devices: Sequence[Any], members: int = 1) -> Any:
    """Traces the training loop's own program as an accelerator gets it, with many steps a call."""
    spec, part = on_noise(config)
    placement = Placement(tuple(devices), members)
    share = spec.config.batch_size // (len(devices) if members == 1 else 1)
    ids = jax.ShapeDtypeStruct((ACCELERATOR_STEPS, share), np.int32)
    sharding = jax.NamedSharding(jax.sharding.Mesh(devices, (AXIS,)), jax.P(AXIS))

    def placed(tree: Any, *axes: int) -> Any:
        return jax.tree.map(
            lambda a: jax.ShapeDtypeStruct((*axes, *a.shape), a.dtype, sharding=sharding), tree
        )

    of_a_member = (
        steps.initial_state(spec, spec.network.variable_shapes),
        steps.Recipe.of(spec),
        steps.Batch._make([ids] * 3),
        np.int32(0),
    )
    state, recipe, batches, request = placed(of_a_member, len(devices), placement.slots)
    images = placed(part.images.reshape(len(part), -1), len(devices))
    train = calls.training_call(steps.Program.of(spec), placement)
    return jax.jit(train, donate_argnums=0).trace(state, recipe, images, batches, request)


def training(spec: RunSpec, part: Part) -> Candidate:
    batch_size = spec.config.batch_size
    placement = Placement.of(1, batch_size)
    train: Any = calls.training_call(steps.Program.of(spec), placement)
    feed = Feed(Images(placement, [part]), placement, part, batch_size, num_batches=16)
    first = steps.initial_state(spec, spec.network.initial_variables(0))
    state, recipe, no_stop = placement.stack([(first, steps.Recipe.of(spec), np.int32(0))])
    ids = np.arange(feed.steps * batch_size, dtype=np.int32).reshape(1, -1, batch_size) % len(part)
    memory = temp_bytes(train.lower(state, recipe, *feed.batches([part], ids), no_stop).compile())

    def call() -> Any:
        nonlocal state
        state, output = train(state, recipe, *feed.batches([part], ids), no_stop)
        return output

    jax.block_until_ready(call())
    return Candidate(call, memory, 1 / feed.steps)


def settings_of(routine: str) -> dict[str, Any]:
    """The settings of a run whose NPTN layers use the routine of that name."""
    options = ROUTINES[routine].options
    return {"implementation": options.pop("implementation"), "layer_options": options}


def candidates(network: str, implementation: str) -> dict[str, Candidate]:
    """Where the NPTN's `implementation` is the CPU kernel, the ConvNet also runs without it."""
    config = Config(**(NETWORKS | FINE_TUNING)[network])
    spec, part = on_noise(dataclasses.replace(config, **settings_of(implementation)))
    found = {
        "nptn": training(spec, part),
        "conv": training(*on_noise(dataclasses.replace(config, layer="conv"))),
    }
    if implementation == "cpu":
        stock = dataclasses.replace(config, layer="conv", implementation="reference")
        found["xla_conv"] = training(*on_noise(stock))
    if spec.config.model == "two_layer" and torch_peer.available():
        found["pytorch"] = torch_peer.training_step(spec.config, spec.image_shape)
    return found


def with_every_transformation(layer: str, _: str) -> dict[str, Candidate]:
    resnet: dict[str, Any] = {"dataset": "cifar10", "model": "resnet", "depth": 8, "layer": layer}
    ranges = {
        "plain": {},
        "augmented": {name: 1 for name in TRANSFORMATIONS if name != "half_turns"},
    }
    return {k: training(*on_noise(Config(**resnet, augment=v))) for k, v in ranges.items()}
