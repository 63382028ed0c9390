"""Compiles each model's training step for four TPU v5e chips, on a machine without any.

    pip install ".[tpu]"
    python -m scripts.compile_step

It prints the memory that XLA plans for each chip. Nothing is run, so this says nothing of speed.
"""

import os
from typing import Any

import jax
from jax.experimental import topologies

from nptn_jax._src.benchmark.steps import trace
from nptn_jax._src.config import Config
from nptn_jax._src.text import markdown_table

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


if __name__ == "__main__":
    main()
