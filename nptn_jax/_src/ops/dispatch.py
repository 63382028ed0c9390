"""Chooses an implementation for a call, and for the platform that it is lowered for."""

import functools
import warnings

import jax

from nptn_jax._src.errors import InputError
from nptn_jax._src.ops import blocked, cpu, reference
from nptn_jax._src.ops.cpu import build
from nptn_jax._src.ops.geometry import Geometry


@functools.cache
def _warn_once(failure: str) -> None:
    warnings.warn(
        f"nptn_jax is using its slower 'blocked' implementation on the CPU: {failure}",
        RuntimeWarning,
        stacklevel=2,
    )


def _uses_kernel(implementation: str | None, x: jax.Array, kernel: jax.Array) -> bool:
    if implementation == "cpu":
        if reason := cpu.why_unsupported(x, kernel) or build.load().failure:
            raise InputError(f"implementation='cpu' cannot serve this call: {reason}")
        return True
    if implementation is not None or cpu.why_unsupported(x, kernel):
        return False
    failure = build.load().failure
    if failure and jax.default_backend() == "cpu":
        _warn_once(failure)
    return not failure


def implementation_on(platform: str, implementation: str | None) -> str:
    """The implementation that a float32 or bfloat16 call runs on `platform`."""
    if implementation == "cpu" and platform != "cpu":
        raise InputError(f"implementation='cpu' cannot run on the {platform} platform")
    return implementation or (
        "cpu" if platform == "cpu" and not build.load().failure else "blocked"
    )


def _vary_together(*arrays: jax.Array) -> list[jax.Array]:
    """Inside `shard_map`, marks all as varying alike, so that gradients are summed over shards."""
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    missing = [tuple(frozenset().union(*varying) - axes) for axes in varying]
    return [
        jax.lax.pcast(array, axes, to="varying") if axes else array
        for array, axes in zip(arrays, missing, strict=True)
    ]


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def convolve(
    x: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    geometry: Geometry,
    precision: jax.lax.PrecisionLike,
    implementation: str | None,
) -> jax.Array:
    """x (B, *spatial, M), kernel (*window, M, N, G) and bias (M, N, G) to (B, *output, N).

    The result is float32, or float64 for float64 input.
    """
    x, kernel, bias = _vary_together(x, kernel, bias)
    if implementation == "reference":
        return reference.convolve(x, kernel, bias, geometry, precision)
    plain = functools.partial(blocked.convolve, geometry=geometry, precision=precision)
    on_cpu = functools.partial(plain, budget=blocked.CPU_BUDGET)
    if _uses_kernel(implementation, x, kernel):
        on_cpu = functools.partial(cpu.convolve, geometry=geometry)
    if implementation == "cpu":
        return on_cpu(x, kernel, bias)
    elsewhere = functools.partial(plain, budget=blocked.gpu_budget())
    # A TPU would pad the rearranged input that the gradient keeps, so it keeps the input itself.
    on_tpu = jax.checkpoint(functools.partial(plain, budget=blocked.TPU_BUDGET))
    return jax.lax.platform_dependent(x, kernel, bias, cpu=on_cpu, tpu=on_tpu, default=elsewhere)
