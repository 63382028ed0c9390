"""Builds the kernel for this CPU on first use."""

import dataclasses
import functools
import os
import platform
import shlex
import shutil
from pathlib import Path

from nptn_jax._src.ops.fused import cache

SOURCE_DIR = Path(__file__).parent


@dataclasses.dataclass(frozen=True)
class Kernel:
    """The loaded kernel's vector width, or the reason why there is none."""

    lanes: int = 0
    failure: str | None = None


def why_no_compiler() -> str | None:
    try:
        compiler = _compile_command()[0]
    except ValueError as error:
        return f"CXX or NPTN_CXXFLAGS cannot be read ({error})"
    return None if shutil.which(compiler) else f"there is no {compiler}; install g++ or set CXX"


@functools.cache
def load() -> Kernel:
    """Builds and registers the kernel, once a process."""
    if failure := why_no_compiler():
        return Kernel(failure=failure)
    command = _compile_command()
    try:
        # The predefined macros name the compiler's version and every instruction set it may use.
        macros = sorted(cache.output_of([*command, "-dM", "-E", "-x", "c++", "-"]).splitlines())
        library = cache.library(command, SOURCE_DIR / "handlers.cc", macros)
    except cache.BuildError as error:
        return Kernel(failure=str(error))
    cache.register(library, "nptn", "cpu")
    return Kernel(lanes=library.nptn_lanes())


def _compile_command() -> list[str]:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    flags = ["-std=c++17", "-O2", native, "-ffp-contract=fast", "-fPIC", "-pthread", "-w"]
    return compiler + flags + shlex.split(os.environ.get("NPTN_CXXFLAGS", ""))
