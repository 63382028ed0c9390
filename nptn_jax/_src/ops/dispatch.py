"""Chooses an implementation for a call, and for the platform that it is lowered for."""

import contextlib
import contextvars
import functools
import math
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from nptn_jax._src.errors import InputError
from nptn_jax._src.ops import blocked, cpu, cuda, reference, verdicts
from nptn_jax._src.ops.fused import partitioning
from nptn_jax._src.ops.geometry import Geometry

# Each has convolve, why_unsupported and why_unavailable, and runs on the platform of its name.
_KERNELS: dict[str, Any] = {"cpu": cpu, "cuda": cuda}
_REFERENCE_BUDGETS = 0.5  # of `blocked`: `reference` keeps all responses for the gradient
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


def cpu_kernel_serves(x: jax.Array, *weights: jax.Array) -> bool:
    """Whether a convolution of these arrays may choose the kernel."""
    arrays = [jnp.asarray(array) for array in (x, *weights)]
    if _PLAIN.get() or jax.default_backend() != "cpu" or partitioning.why_not_by_batch(*arrays):
        return False
    sizes_are_fixed = not any(jax.export.is_symbolic_dim(size) for size in x.shape)
    fits = sizes_are_fixed and x.size < 2**30 and all(a.dtype.itemsize <= 4 for a in arrays)
    return fits and not cpu.why_unavailable()


def _fastest_on_gpu(
    ranking: tuple[str, ...], arrays: tuple[jax.Array, ...], geometry: Geometry, precision: Any
) -> str:
    """The first routine of a verdict that can serve the call, at any precision that is set."""
    x, kernel, bias = arrays
    if any(jax.export.is_symbolic_dim(size) for size in x.shape):
        return "blocked"
    responses = len(x) * math.prod(geometry.output_shape) * bias.size
    for routine in ranking:
        if routine == "reference" and 4 * responses > _REFERENCE_BUDGETS * blocked.gpu_budget():
            continue
        if routine == "cuda_tf32" and not cuda.allows_tf32(precision, unset=True):
            continue
        if routine in verdicts.KERNELS and (
            _why_unsupported("cuda", x, kernel, bias, geometry) or cuda.why_unavailable()
        ):
            continue
        return routine
    return "blocked"


def available_on(platform: str) -> dict[str, str | None]:
    """Each implementation for `platform`, with the reason why this machine lacks it, or None."""
    name = "cuda" if platform == "gpu" else platform
    kernel = {name: _KERNELS[name].why_unavailable()} if name in _KERNELS else {}
    return {"reference": None, "blocked": None, **kernel}


def implementations_in(lowered: Any) -> list[str]:
    """The implementations that a lowered program calls."""
    return sorted(set(re.findall(r"\bnptn\.(\w+)/", lowered.as_text(debug_info=True))))


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6, 7))
def convolve_nodes(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    geometry: Geometry,
    precision: jax.lax.PrecisionLike,
    implementation: str | None,
    biased: bool = True,
    ranking: tuple[str, ...] = (),
) -> jax.Array:
    """x (B, *spatial, M), kernel (*window, M, N, G) and bias (M, N, G) to (B, *output, N).

    The result is float32, or float64 for float64 input. Unless it is `biased`, the bias is zero.
    `ranking` is that of the GPU's verdict.
    """
    x, kernel, bias = partitioning.vary_together(x, kernel, bias)

    def named(name: str, function: Callable[..., jax.Array], **options: Any) -> Any:
        return jax.named_scope(f"nptn.{name}")(functools.partial(function, **options))

    def fused(name: str, precision: Any = precision) -> Any:
        options = {"precision": precision} if name == "cuda" else {}
        on_shard = named(name, _KERNELS[name].convolve, geometry=geometry, biased=biased, **options)
        return functools.partial(partitioning.by_batch, on_shard)

    def plain(budget: int) -> Any:
        options = {"geometry": geometry, "precision": precision, "budget": budget}
        return named("blocked", blocked.convolve, **options)

    by_definition = named("reference", reference.convolve, geometry=geometry, precision=precision)
    if implementation == "reference":
        return by_definition(x, kernel, bias)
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
    by_platform = {"cpu": on_cpu, "tpu": jax.checkpoint(plain(blocked.TPU_BUDGET))}
    routine = _fastest_on_gpu(ranking, (x, kernel, bias), geometry, precision)
    if routine in verdicts.KERNELS:
        by_platform[cuda.CudaCalls.platform] = fused(
            "cuda", verdicts.options_of(routine)["precision"]
        )
    elif ranking:
        by_platform[cuda.CudaCalls.platform] = (
            by_definition if routine == "reference" else plain(blocked.gpu_budget())
        )
    return jax.lax.platform_dependent(
        x, kernel, bias, **by_platform, default=plain(blocked.gpu_budget())
    )


CALL_NAME = "convolve_nodes"  # in a jaxpr
