"""Lets a command reuse the programs that earlier ones compiled. Library calls leave JAX alone."""

import contextlib
import hashlib
import platform
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from nptn_jax._src import files

MAX_BYTES = 512 * 2**20  # for each kind of processor; the least recently used programs go first
_LEAST_SECONDS = 0.1  # of compilation, for a program to be kept


def _processor() -> str:
    """A CPU program holds machine code, and JAX's key does not cover all that it may use."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else platform.processor()
    lines = set(re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", text, re.MULTILINE))
    return hashlib.sha256(repr((platform.machine(), sorted(lines) or text)).encode()).hexdigest()[
        :16
    ]


def _folder() -> Path:
    folder = files.cache_dir() / "programs" / _processor()
    folder.mkdir(parents=True, exist_ok=True)
    # JAX writes under this lock, and an entry's time last. One without it is from a killed job.
    with files.lock(folder / ".lockfile").acquire(timeout=10):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink()
    return folder


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """A program names the fused kernel and does not hold it, so a rebuilt kernel is safe too."""
    settings = {}
    with contextlib.suppress(OSError):  # Without the cache, a command is only slower.
        if not jax.config.values["jax_compilation_cache_dir"]:
            settings = {
                "jax_compilation_cache_dir": str(_folder()),
                "jax_compilation_cache_max_size": MAX_BYTES,
                "jax_persistent_cache_min_compile_time_secs": _LEAST_SECONDS,
            }
            warnings.filterwarnings(
                "ignore", "Error (reading|writing) persistent compilation cache"
            )
    before = {name: jax.config.values[name] for name in settings}
    try:
        _apply(settings)
        yield
    finally:
        _apply(before)


def leave() -> None:
    """For a job of several hosts. One that found its program would leave the others waiting."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    if folder and Path(folder).parent == files.cache_dir() / "programs":
        _apply({"jax_compilation_cache_dir": None})


def _apply(settings: dict[str, object]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    if settings:
        compilation_cache.reset_cache()
