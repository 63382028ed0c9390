"""Builds a kernel's shared library on first use, and registers its handlers with XLA.

A cached library is named `KEY-DIGEST.so`. The key covers all that the build depends on, so unlike
machines can share a cache. The digest exposes a damaged file before it is loaded, and an atomic
rename makes concurrent builds safe without a lock.
"""

import ctypes
import hashlib
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jaxlib

from nptn_jax._src.files import cache_dir
from nptn_jax._src.ops.fused.calls import HANDLERS


class BuildError(Exception):
    """Why there is no kernel."""


def output_of(command: list[str]) -> str:
    try:
        return subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout
    except OSError as error:
        raise BuildError(f"{command[0]} cannot be run ({error})") from error
    except subprocess.CalledProcessError as error:
        raise BuildError(f"{command[0]} failed: {error.stderr.strip()[-1000:]}") from error


def library(command: list[str], source: Path, toolchain: object, notice: str = "") -> ctypes.CDLL:
    """What `command` builds from `source` and its neighbours. `toolchain` names the compiler.

    A `notice` is printed if there is anything to build.
    """
    suffixes = (".h", ".cc", ".cu", ".cuh")
    sources = [p.read_text() for p in sorted(source.parent.iterdir()) if p.suffix in suffixes]
    needs = (command, toolchain, sources, jaxlib.__version__, platform.libc_ver())
    key = _digest(repr(needs).encode())
    command = [*command, "-shared", "-I", jax.ffi.include_dir(), str(source)]
    try:
        return _open(cache_dir() / "kernels", key, command, notice)
    except OSError:  # The cache is unwritable, full, or mounted without execute rights.
        try:
            with tempfile.TemporaryDirectory() as folder:
                return _open(Path(folder), key, command, notice)
        except OSError as error:
            raise BuildError(f"the built library cannot be loaded ({error})") from error


def register(built: ctypes.CDLL, prefix: str, platform: str) -> None:
    for name in (f"{prefix}_{handler}" for handler in HANDLERS.values()):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(built, name)), platform)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _open(folder: Path, key: str, command: list[str], notice: str) -> ctypes.CDLL:
    for path in folder.glob(f"{key}-*.so"):
        if path.stem == f"{key}-{_digest(path.read_bytes())}":
            return ctypes.CDLL(str(path))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = Path(scratch) / "kernel.so"
        if notice:
            print(notice, file=sys.stderr, flush=True)
        output_of([*command, "-o", str(built)])
        path = built.replace(folder / f"{key}-{_digest(built.read_bytes())}.so")
    return ctypes.CDLL(str(path))
