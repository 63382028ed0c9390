"""What `nptn check` found on a GPU: the routines that passed, the fastest first.

A verdict holds for one GPU model, one build of these sources, and one version of JAX.
"""

import contextlib
import contextvars
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jaxlib

from nptn_jax._src import files
from nptn_jax._src.errors import InputError
from nptn_jax._src.ops.cuda import build

KERNELS = ("cuda", "cuda_tf32")
ROUTINES = ("reference", "blocked", *KERNELS)
MOST_NARROW_NODES = 32 * 32  # M * N


class Verdict(NamedTuple):
    narrow: tuple[str, ...] = ()
    wide: tuple[str, ...] = ()

    @classmethod
    def from_record(cls, record: Any) -> "Verdict":
        return cls(*(tuple(r for r in record[width] if r in ROUTINES) for width in cls._fields))

    def ranking(self, nodes: tuple[int, ...]) -> tuple[str, ...]:
        return self.narrow if nodes[0] * nodes[1] <= MOST_NARROW_NODES else self.wide


PLAIN = Verdict()  # It leaves `blocked`.
_FIXED = contextvars.ContextVar[Verdict | None]("verdict", default=None)


def options_of(routine: str) -> dict[str, Any]:
    """The arguments of `nptn_conv` that run a routine, or any other implementation."""
    precision = {"cuda": "highest", "cuda_tf32": "default"}.get(routine)
    return {"implementation": routine.removesuffix("_tf32"), "precision": precision}


def gpu() -> str | None:
    """The model of this process's NVIDIA GPUs."""
    device = jax.local_devices()[0]
    return device.device_kind if "cuda" in device.client.platform_version.lower() else None


@functools.cache
def _sources() -> str:
    paths = sorted(Path(__file__).parent.rglob("*"))
    code = (path.read_bytes() for path in paths if path.suffix in (".py", ".cu", ".cuh"))
    return hashlib.sha256(b"".join(code)).hexdigest()


def key() -> str:
    needs = (gpu(), _sources(), build.toolchain(), jax.__version__, jaxlib.__version__)
    return hashlib.sha256(repr(needs).encode()).hexdigest()[:16]


def path() -> Path:
    return files.cache_dir() / "verdicts" / f"{key()}.json"


def stored() -> Verdict | None:
    """A damaged one counts as none."""
    with contextlib.suppress(OSError, InputError, KeyError, TypeError):
        return Verdict.from_record(files.read_record(path())) if gpu() else None
    return None


def current() -> Verdict:
    return _FIXED.get() or stored() or PLAIN


@contextlib.contextmanager
def fixed(verdict: Verdict | None) -> Iterator[None]:
    """Calls that are traced in here follow this verdict, and not the stored one."""
    token = _FIXED.set(verdict)
    try:
        yield
    finally:
        _FIXED.reset(token)
