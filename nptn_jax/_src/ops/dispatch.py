"""Chooses an implementation for a call, and for the platform that it is lowered for."""

import contextlib
import contextvars
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax

from nptn_jax._src.errors import InputError
from nptn_jax._src.ops import blocked, cpu, cuda, reference
from nptn_jax._src.ops.fused import partitioning
from nptn_jax._src.ops.geometry import Geometry

# Each has convolve, why_unsupported and why_unavailable, and runs on the platform of its name.
_KERNELS: dict[str, Any] = {"cpu": cpu, "cuda": cuda}
_PLAIN = contextvars.ContextVar("plain", default="")


@contextlib.contextmanager
def without_kernels(implementation: str = "blocked") -> Iterator[None]:
    """Calls that are traced in here use plain JAX, as a program that leaves this machine must."""
    token = _PLAIN.set(implementation)
    try:
        yield
    finally:
        _PLAIN.reset(token)


def allowed(implementation: str | None) -> str | None:
    return _PLAIN.get() or implementation


@functools.cache
def _warn_once(failure: str) -> None:
    warnings.warn(
        f"nptn_jax is using its slower 'blocked' implementation on the CPU: {failure}",
        RuntimeWarning,
        stacklevel=2,
    )


def _why_unsupported(
    name: str, x: jax.Array, kernel: jax.Array, bias: jax.Array, geometry: Geometry
) -> str | None:
    if x.dtype.itemsize > 4:
        return f"it computes in float32, and the arrays are {x.dtype}"
    if any(jax.export.is_symbolic_dim(size) for size in x.shape):
        return f"it needs fixed sizes, and x has shape {x.shape}"
    return partitioning.why_not_by_batch(x, kernel, bias) or _KERNELS[name].why_unsupported(
        len(x), bias.shape, geometry
    )


def available_on(platform: str) -> dict[str, str | None]:
    """Each implementation for `platform`, with the reason why this machine lacks it, or None."""
    name = "cuda" if platform == "gpu" else platform
    kernel = {name: _KERNELS[name].why_unavailable()} if name in _KERNELS else {}
    return {"reference": None, "blocked": None, **kernel}


def implementations_in(lowered: Any) -> list[str]:
    """The implementations that a lowered program calls."""
    return sorted(set(re.findall(r"\bnptn\.(\w+)/", lowered.as_text(debug_info=True))))


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def convolve_nodes(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    geometry: Geometry,
    precision: jax.lax.PrecisionLike,
    implementation: str | None,
    biased: bool = True,
) -> jax.Array:
    """x (B, *spatial, M), kernel (*window, M, N, G) and bias (M, N, G) to (B, *output, N).

    The result is float32, or float64 for float64 input. Unless it is `biased`, the bias is zero.
    """
    x, kernel, bias = partitioning.vary_together(x, kernel, bias)

    def named(name: str, function: Callable[..., jax.Array], **options: Any) -> Any:
        return jax.named_scope(f"nptn.{name}")(functools.partial(function, **options))

    def fused(name: str) -> Any:
        options = {"precision": precision} if name == "cuda" else {}
        on_shard = named(name, _KERNELS[name].convolve, geometry=geometry, biased=biased, **options)
        return functools.partial(partitioning.by_batch, on_shard)

    def plain(budget: int) -> Any:
        options = {"geometry": geometry, "precision": precision, "budget": budget}
        return named("blocked", blocked.convolve, **options)

    if implementation == "reference":
        return named("reference", reference.convolve)(x, kernel, bias, geometry, precision)
    if implementation in _KERNELS:
        reason = _why_unsupported(implementation, x, kernel, bias, geometry)
        if reason := reason or _KERNELS[implementation].why_unavailable():
            raise InputError(f"implementation={implementation!r} cannot serve this call: {reason}")
        return fused(implementation)(x, kernel, bias)

    on_cpu = plain(blocked.CPU_BUDGET)
    if implementation is None and not _why_unsupported("cpu", x, kernel, bias, geometry):
        if not (failure := cpu.why_unavailable()):
            on_cpu = fused("cpu")
        elif jax.default_backend() == "cpu":
            _warn_once(failure)
    # A TPU would pad the rearranged input that the gradient keeps, so it keeps the input itself.
    on_tpu, on_gpu = jax.checkpoint(plain(blocked.TPU_BUDGET)), plain(blocked.gpu_budget())
    return jax.lax.platform_dependent(x, kernel, bias, cpu=on_cpu, tpu=on_tpu, default=on_gpu)


CALL_NAME = "convolve_nodes"  # in a jaxpr
