"""The hardware and libraries that a record was made with."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax
import jax
import jaxlib
import numpy as np
import optax

from nptn_jax._src.names import VERSION


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{models[0] if models else platform.machine()}, {cores} core{'s' * (cores != 1)}"


def describe(devices: Sequence[Any]) -> dict[str, Any]:
    kind = _processor() if devices[0].platform == "cpu" else devices[0].device_kind
    hosts = len({device.process_index for device in devices})
    return {
        "devices": {
            "platform": devices[0].platform,
            "kind": kind,
            "count": len(devices),
            "hosts": hosts,
        },
        "versions": {
            "nptn_jax": VERSION,
            "python": platform.python_version(),
            **{module.__name__: module.__version__ for module in (jax, jaxlib, flax, optax, np)},
            "orbax-checkpoint": importlib.metadata.version("orbax-checkpoint"),
        },
    }
