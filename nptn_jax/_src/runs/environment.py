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
from nptn_jax._src.text import counted


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    cores = core_count()
    return f"{models[0] if models else platform.machine()}, {counted(cores, 'core')}"


def _kind(device: Any) -> str:
    return _processor() if device.platform == "cpu" else device.device_kind


def summary(devices: Sequence[Any]) -> str:
    """Such as "4 GPU devices (NVIDIA H100)"."""
    count, first = len(devices), devices[0]
    return f"{counted(count, first.platform.upper() + ' device')} ({_kind(first)})"


def describe(devices: Sequence[Any]) -> dict[str, Any]:
    hosts = len({device.process_index for device in devices})
    return {
        "devices": {
            "platform": devices[0].platform,
            "kind": _kind(devices[0]),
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
