"""Compiles each model's training step for four TPU v5e chips, on a machine without any.

    pip install ".[tpu]"
    python -m scripts.compile_step

It prints the memory that XLA plans for each chip, and fails if the NPTN ResNet-20 needs more than
twice its ConvNet's. Nothing is run, so this says nothing of speed.
"""

import os
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from nptn_jax._src.benchmark.steps import on_noise
from nptn_jax._src.config import Config
from nptn_jax._src.text import markdown_table
from nptn_jax._src.training import feed, parallel, steps

# With these, libtpu opens no connection.
_OFFLINE_TPU = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
}
_RESNET: dict[str, Any] = {"dataset": "cifar10", "model": "resnet", "batch_size": 128}
_CONFIGS = {
    "two_layer": Config(dataset="mnist", rotation=90),
    "eth80": Config(dataset="eth80"),
    "capsnet": Config(dataset="mnist", model="capsnet"),
    "resnet, ConvNet": Config(**_RESNET, layer="conv"),
    "resnet, NPTN": Config(**_RESNET),
    "resnet, NPTN by reference": Config(**_RESNET, implementation="reference"),
}


def trace(config: Config, devices: Sequence[Any]) -> Any:
    """The training loop's own program, as an accelerator gets it: many steps a call."""
    spec, part = on_noise(config)
    assert spec.config.batch_size
    ids = jax.ShapeDtypeStruct(
        (feed.ACCELERATOR_STEPS, spec.config.batch_size // len(devices)), np.int32
    )
    state, number = jax.eval_shape(lambda: steps.initial_state(spec, 0)), np.int32(0)
    arguments = (
        state,
        number,
        steps.Batches(part.images.reshape(len(part), -1), ids, ids, ids),
        number,
    )
    sharding = jax.NamedSharding(jax.sharding.Mesh(devices, (steps.AXIS,)), jax.P(steps.AXIS))
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct((len(devices), *a.shape), a.dtype, sharding=sharding),
        arguments,
    )
    train, _ = parallel.programs(spec, parallel.Replicas(tuple(devices)))
    return jax.jit(train, donate_argnums=0).trace(*shapes)


def main() -> None:
    os.environ.update(_OFFLINE_TPU)
    jax.config.update("jax_platforms", "cpu")
    chips = topologies.get_topology_desc("v5e:2x2", "tpu").devices
    temporary, peak = {}, {}
    for name, config in _CONFIGS.items():
        memory = trace(config, chips).lower().compile().memory_analysis()
        temporary[name], peak[name] = memory.temp_size_in_bytes, memory.peak_memory_in_bytes
    rows = ([name, f"{temporary[name] / 2**20:.1f}", f"{peak[name] / 2**20:.1f}"] for name in peak)
    print(markdown_table([f"jax {jax.__version__}", "Temporary MiB", "Peak MiB"], rows))
    if peak["resnet, NPTN"] > 2 * peak["resnet, ConvNet"]:
        sys.exit("The NPTN ResNet-20 needs more than twice its ConvNet's memory.")


if __name__ == "__main__":
    main()
