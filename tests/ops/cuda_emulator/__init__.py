"""Runs implementation="cuda" on the CPU: the kernel's own source, built against cuda_runtime.h."""

import contextlib
import functools
from pathlib import Path
from unittest import mock

from nptn_jax._src.ops import cuda
from nptn_jax._src.ops.cuda import build
from nptn_jax._src.ops.cuda.calls import CudaCalls
from nptn_jax._src.ops.fused import cache

FOLDER = Path(__file__).parent
COMMAND = [
    "g++",
    "-std=c++17",
    "-w",
    "-pthread",
    "-fno-strict-aliasing",
    f"-I{FOLDER}",
    "-x",
    "c++",
]


@functools.cache
def load():
    header = (FOLDER / "cuda_runtime.h").read_text()
    library = cache.library([*COMMAND, "-O1", "-fPIC"], build.SOURCE, header)
    cache.register(library, "nptn_cuda", "cpu")
    return Path(library._name)


@contextlib.contextmanager
def emulated():
    cuda._why_unusable.cache_clear()
    with mock.patch.object(build, "load", load), mock.patch.object(CudaCalls, "platform", "cpu"):
        yield
    cuda._why_unusable.cache_clear()
