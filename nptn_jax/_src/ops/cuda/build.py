"""Builds the kernel with nvcc on first use, for this machine's GPUs or for $NPTN_CUDA_ARCH."""

import functools
import importlib.util
import os
import re
import shutil
from pathlib import Path

import jax

from nptn_jax._src.ops.fused import cache

SOURCE = Path(__file__).with_name("handlers.cu")
_AMPERE = 80


def gpus() -> list[jax.Device]:
    """This process's NVIDIA GPUs."""
    return [d for d in jax.local_devices() if "cuda" in d.client.platform_version.lower()]


def is_wanted() -> bool:
    """Whether a call may be lowered for an NVIDIA GPU that the kernel could be built for."""
    return bool(os.environ.get("NPTN_CUDA_ARCH") or gpus())


def load() -> Path:
    """Builds and registers the kernel, and returns its library. It may raise `BuildError`."""
    notice = "nptn_jax is building its CUDA kernel, once. That takes about a minute."
    library = cache.library(compile_command(architectures()), SOURCE, toolchain(), notice)
    cache.register(library, "nptn_cuda", "CUDA")
    return Path(library._name)


def architectures() -> list[int]:
    """Compute capabilities, as 90 for 9.0."""
    if given := os.environ.get("NPTN_CUDA_ARCH"):
        if not re.fullmatch(r"\d+(,\d+)*", given):
            raise cache.BuildError(f"NPTN_CUDA_ARCH must be like 90 or 80,90; got {given!r}")
        found = given.split(",")
    else:
        found = [gpu.compute_capability.replace(".", "") for gpu in gpus()]
    if not found:
        raise cache.BuildError(
            f"JAX sees no NVIDIA GPU, only the {jax.default_backend()} platform. Install the extra "
            "'cuda', or set NPTN_CUDA_ARCH=90 to build without a device"
        )
    numbers = sorted(set(map(int, found)))
    if numbers[0] < _AMPERE:
        raise cache.BuildError(f"it needs an Ampere GPU (sm_80) or later, got sm_{numbers[0]}")
    return numbers


def _nvcc() -> str | None:
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels.submodule_search_locations or []) if wheels else []
    folders = [*(str(Path(root, "cu13", "bin")) for root in roots), *os.get_exec_path()]
    return shutil.which("nvcc", path=os.pathsep.join(folders))


@functools.cache
def toolchain() -> str:
    """The compilers' versions, or why there are none."""
    try:
        return repr([cache.output_of([name or "nvcc", "--version"]) for name in (_nvcc(), "g++")])
    except cache.BuildError as error:
        return str(error)


def compile_command(architectures: list[int]) -> list[str]:
    """For machine code alone: a driver cannot load the PTX of a newer toolkit."""
    nvcc = _nvcc()
    if nvcc is None:
        raise cache.BuildError(
            "there is no nvcc; the extra 'cuda' installs it, and 'cuda12' does not"
        )
    return [
        *(nvcc, "-std=c++17", "-O2", "-w", "-Xcompiler=-fPIC"),
        f"-L{Path(nvcc).parent.parent / 'lib'}",  # where the wheel keeps the static runtime
        *(f"-gencode=arch=compute_{number},code=sm_{number}" for number in architectures),
    ]
