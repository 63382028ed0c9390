"""What the layer and whole steps would do on an H100, counted in code compiled for one."""

import dataclasses
import importlib.util
import json
import os
import subprocess
import sys
from typing import Any

import jax

from nptn_jax._src.benchmark import h100, layer, shapes, steps
from nptn_jax._src.config import Config
from nptn_jax._src.errors import InputError, NptnError
from nptn_jax._src.training.feed import ACCELERATOR_STEPS

Costs = dict[str, dict[str, float]]
_IMPLEMENTATIONS = ("cuda", "blocked")


def _costs(traced: Any, repeats: int = 1) -> dict[str, float]:
    compiled = traced.lower().compile()
    launches, moved = h100.count_work(compiled.as_text())
    return {
        "launches": round(launches / repeats, 1),
        "mb": round(moved / repeats / 1e6, 2),
        "temp_mib": round(compiled.memory_analysis().temp_size_in_bytes / 2**20, 2),
    }


def layer_costs(shape: shapes.Shape) -> Costs:
    """Forward and backward, for Conv and each implementation."""
    on_device = jax.NamedSharding(jax.sharding.Mesh(h100.devices(), ("device",)), jax.P())
    costs = {}
    for name in ("conv", *_IMPLEMENTATIONS):
        arrays = [
            jax.ShapeDtypeStruct(size, "float32", sharding=on_device)
            for size in layer.array_shapes(shape, name)
        ]
        costs[name] = _costs(jax.jit(layer.with_gradients(shape, name)).trace(*arrays))
    return costs


def step_costs(config: Config, num_devices: int = 1) -> Costs:
    """One step of the training loop on each device, for the ConvNet and each implementation."""
    configs = {"conv": dataclasses.replace(config, layer="conv")}
    configs |= {name: dataclasses.replace(config, implementation=name) for name in _IMPLEMENTATIONS}
    return {
        name: _costs(steps.trace(one, h100.devices(num_devices)), ACCELERATOR_STEPS)
        for name, one in configs.items()
    }


def run_suite() -> dict[str, Costs]:
    """Counts in a process of its own, so that this machine's devices play no part."""
    if importlib.util.find_spec("jax_cuda13_plugin") is None:
        raise InputError("the suite 'compiled' needs the extra 'cuda', though no GPU")
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "NPTN_CUDA_ARCH": h100.ARCHITECTURE}
    done = subprocess.run(
        [sys.executable, "-m", __name__], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise NptnError(f"compiling for an H100 failed: {done.stderr[-2000:]}")
    return json.loads(done.stdout)


if __name__ == "__main__":
    suite = {name: layer_costs(shape) for name, shape in shapes.MAIN.items()}
    suite |= {f"{name} step": step_costs(Config(**s)) for name, s in steps.NETWORKS.items()}
    print(json.dumps(suite))
