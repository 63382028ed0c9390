"""Chooses a routine for a call, and for the platform that it is lowered for."""

import contextlib
import contextvars
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from nptn_jax._src.errors import InputError
from nptn_jax._src.ops import blocked, cpu, cuda, routines
from nptn_jax._src.ops.fused import partitioning
from nptn_jax._src.ops.geometry import Geometry
from nptn_jax._src.ops.routines import ROUTINES, Call, Routine

_PLAIN = contextvars.ContextVar("plain", default="")
_IS_MAPPED = contextvars.ContextVar("is_mapped", default=False)


@contextlib.contextmanager
def without_kernels(implementation: str = "blocked") -> Iterator[None]:
    """Calls that are traced in here use plain JAX, as a program that leaves this machine must."""
    token = _PLAIN.set(implementation)
    try:
        yield
    finally:
        _PLAIN.reset(token)


@contextlib.contextmanager
def mapped_over_runs() -> Iterator[None]:
    """Says that what is traced in here is mapped over the weights of several runs."""
    token = _IS_MAPPED.set(True)
    try:
        yield
    finally:
        _IS_MAPPED.reset(token)


def allowed(implementation: str | None) -> str | None:
    return _PLAIN.get() or implementation


@functools.cache
def _warn_once(device: str, failure: str) -> None:
    warnings.warn(
        f"nptn_jax is using its slower 'blocked' implementation on the {device}: {failure}",
        RuntimeWarning,
        stacklevel=2,
    )


def _suits_a_kernel(x: jax.Array, *weights: jax.Array) -> bool:
    arrays = [jnp.asarray(array) for array in (x, *weights)]
    if _PLAIN.get() or partitioning.why_not_by_batch(*arrays):
        return False
    sizes_are_fixed = not any(jax.export.is_symbolic_dim(size) for size in x.shape)
    return sizes_are_fixed and x.size < 2**30 and all(a.dtype.itemsize <= 4 for a in arrays)


def cpu_kernel_serves(x: jax.Array, *weights: jax.Array) -> bool:
    """Says whether a plain convolution of these arrays may choose the CPU kernel."""
    on_cpu = jax.default_backend() == "cpu"
    return on_cpu and _suits_a_kernel(x, *weights) and not cpu.why_unavailable()


def cuda_kernel_serves(x: jax.Array, *weights: jax.Array) -> bool:
    """Says whether a plain convolution of these arrays may choose the CUDA kernel.

    It does so only when it is mapped over several runs, from which cuDNN gains little.
    """
    is_wanted = _IS_MAPPED.get() and cuda.build.is_wanted()
    return is_wanted and _suits_a_kernel(x, *weights) and not cuda.why_unavailable()


def _default_on(platform: str, call: Call, is_in_use: bool) -> Routine:
    """The platform's kernel if it can serve the call. Its absence matters if that `is_in_use`."""
    routine, reason = routines.fastest(platform, call)
    failure = None if reason else routine.why_unavailable()
    if failure and is_in_use:
        _warn_once("GPU" if platform == "cuda" else "CPU", failure)
    return ROUTINES["blocked"] if reason or failure else routine


def implementations_in(lowered: Any) -> list[str]:
    """The routines that a lowered program calls."""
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
    call = Call(x, kernel, bias, geometry, precision, biased)

    def branch(routine: Routine, budget: int = blocked.CPU_BUDGET) -> Callable[..., jax.Array]:
        @jax.named_scope(f"nptn.{routine.name}")
        def compute(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
            return routine.convolve(call._replace(x=x, kernel=kernel, bias=bias, budget=budget))

        return compute

    if implementation not in (None, "blocked"):
        routine, reason = routines.fastest(str(implementation), call)
        if reason := reason or routine.why_unavailable():
            raise InputError(f"implementation={implementation!r} cannot serve this call: {reason}")
        return branch(routine)(*call.arrays)

    plain = ROUTINES["blocked"]
    # A TPU would pad the rearranged input that the gradient keeps, so it keeps the input itself.
    by_platform = {"cpu": branch(plain), "tpu": jax.checkpoint(branch(plain, blocked.TPU_BUDGET))}
    if implementation is None:
        by_platform["cpu"] = branch(_default_on("cpu", call, jax.default_backend() == "cpu"))
    if implementation is None and cuda.build.is_wanted():
        on_gpu = branch(_default_on("cuda", call, is_in_use=True), blocked.gpu_budget())
        by_platform[cuda.CudaCalls.platform] = on_gpu
    return jax.lax.platform_dependent(
        *call.arrays, **by_platform, default=branch(plain, blocked.gpu_budget())
    )


CALL_NAME = "convolve_nodes"  # in a jaxpr
