"""Builds the kernel for this CPU and jaxlib on first use, and registers it with XLA.

A cached library is named `KEY-DIGEST.so`. The key covers all that the build depends on, so unlike
machines can share a cache. The digest exposes a damaged file before it is loaded, and an atomic
rename makes concurrent builds safe without a lock.
"""

import ctypes
import dataclasses
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

import jax
import jaxlib

from nptn_jax._src.files import cache_dir

SOURCE_DIR = Path(__file__).parent
HANDLERS = ("nptn_forward", "nptn_replay", "nptn_input_gradient", "nptn_weight_gradient")


@dataclasses.dataclass(frozen=True)
class Kernel:
    """The loaded kernel's vector width, or the reason why there is none."""

    lanes: int = 0
    failure: str | None = None


@functools.cache
def load() -> Kernel:
    """Builds and registers the kernel, once a process."""
    try:
        command = _compile_command()
        key = _cache_key(command)
        try:
            library = _open(cache_dir() / "kernels", key, command)
        except OSError:  # The cache is unwritable, full, or mounted without execute rights.
            with tempfile.TemporaryDirectory() as folder:
                library = _open(Path(folder), key, command)
    except (OSError, ValueError) as error:
        return Kernel(failure=f"no usable C++ compiler ({error}); install g++ or set CXX")
    except subprocess.CalledProcessError as error:
        return Kernel(failure=f"{error.cmd[0]} failed: {error.stderr.strip()[-1000:]}")
    for name in HANDLERS:
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), platform="cpu")
    return Kernel(lanes=library.nptn_lanes())


def _compile_command() -> list[str]:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    flags = ["-std=c++17", "-O2", native, "-ffp-contract=fast", "-fPIC", "-pthread", "-w"]
    return compiler + flags + shlex.split(os.environ.get("NPTN_CXXFLAGS", ""))


def _run(command: list[str]) -> str:
    return subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _cache_key(command: list[str]) -> str:
    # The predefined macros name the compiler's version and every instruction set that it may use.
    macros = sorted(_run([*command, "-dM", "-E", "-x", "c++", "-"]).splitlines())
    sources = [p.read_text() for p in sorted(SOURCE_DIR.iterdir()) if p.suffix in (".h", ".cc")]
    return _digest(
        repr((command, macros, sources, jaxlib.__version__, platform.libc_ver())).encode()
    )


def _open(folder: Path, key: str, command: list[str]) -> ctypes.CDLL:
    for path in folder.glob(f"{key}-*.so"):
        if path.stem == f"{key}-{_digest(path.read_bytes())}":
            return ctypes.CDLL(str(path))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = Path(scratch) / "kernel.so"
        source = SOURCE_DIR / "handlers.cc"
        _run([*command, "-shared", "-I", jax.ffi.include_dir(), str(source), "-o", str(built)])
        path = built.replace(folder / f"{key}-{_digest(built.read_bytes())}.so")
    return ctypes.CDLL(str(path))
