"""The routines that compute the layer: one table, which says why each cannot serve a call."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax

from nptn_jax._src.ops import blocked, cpu, cuda, reference
from nptn_jax._src.ops.cuda import tf32_calls
from nptn_jax._src.ops.cuda.calls import CudaCalls
from nptn_jax._src.ops.fused import partitioning
from nptn_jax._src.ops.geometry import Geometry


class Call(NamedTuple):
    """x (B, *spatial, M), kernel (*window, M, N, G) and bias (M, N, G), with the call's options.

    Unless it is `biased`, the bias is zero. `budget` is the memory that `blocked` may plan with.
    """

    x: jax.Array
    kernel: jax.Array
    bias: jax.Array
    geometry: Geometry
    precision: jax.lax.PrecisionLike
    biased: bool
    budget: int = blocked.CPU_BUDGET

    @property
    def arrays(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        return self.x, self.kernel, self.bias


@dataclasses.dataclass(frozen=True)
class Routine:
    """One way to compute the layer.

    Attributes:
        name: As records and benchmarks give it.
        implementation: The value of that argument which may choose it.
        convolve: Returns (B, *output, N).
        why_unsupported: Why it cannot serve a call, on any machine; or None.
        why_unavailable: Why this machine lacks it; or None. It may build a kernel.
        precision: With which its implementation chooses it.
    """

    name: str
    implementation: str
    convolve: Callable[[Call], jax.Array]
    why_unsupported: Callable[[Call], str | None] = lambda _: None
    why_unavailable: Callable[[], str | None] = lambda: None
    precision: str | None = None

    @property
    def options(self) -> dict[str, str | None]:
        """The arguments of `nptn_conv` that run it."""
        return {"implementation": self.implementation, "precision": self.precision}


def _by_definition(call: Call) -> jax.Array:
    return reference.convolve(*call.arrays, geometry=call.geometry, precision=call.precision)


def _in_blocks(call: Call) -> jax.Array:
    return blocked.convolve(
        *call.arrays, geometry=call.geometry, precision=call.precision, budget=call.budget
    )


def _on_cpu(call: Call) -> jax.Array:
    return partitioning.by_batch(
        functools.partial(cpu.convolve, geometry=call.geometry, biased=call.biased), *call.arrays
    )


def _on_gpu(kind: type[CudaCalls]) -> Callable[[Call], jax.Array]:
    return lambda call: partitioning.by_batch(
        functools.partial(cuda.convolve, geometry=call.geometry, kind=kind), *call.arrays
    )


def _why_no_kernel(call: Call) -> str | None:
    if call.x.dtype.itemsize > 4:
        return f"it computes in float32, and the arrays are {call.x.dtype}"
    if any(jax.export.is_symbolic_dim(size) for size in call.x.shape):
        return f"it needs fixed sizes, and x has shape {call.x.shape}"
    return partitioning.why_not_by_batch(*call.arrays)


def _why_not_on_cpu(call: Call) -> str | None:
    return _why_no_kernel(call) or cpu.why_unsupported(len(call.x), call.bias.shape, call.geometry)


def _why_not_on_gpu(call: Call) -> str | None:
    return _why_no_kernel(call) or cuda.why_unsupported(len(call.x), call.bias.shape, call.geometry)


def _why_not_on_tensor_cores(call: Call) -> str | None:
    if not cuda.allows_tf32(call.precision):
        return "the precision forbids TF32"
    taps, transforms = tf32_calls.MAX_TAPS, tf32_calls.MAX_TRANSFORMS
    if call.geometry.taps > taps or call.bias.shape[-1] > transforms:
        return f"it takes up to {taps} taps, and G up to {transforms}"
    return _why_not_on_gpu(call)


def _why_no_cpu_kernel() -> str | None:
    return cpu.why_unavailable()


def _why_no_cuda_kernel() -> str | None:
    return cuda.why_unavailable()


# From the slowest to the fastest. An implementation takes its last routine that serves the call.
_TABLE = (
    Routine("reference", "reference", _by_definition),
    Routine("blocked", "blocked", _in_blocks),
    Routine("cpu", "cpu", _on_cpu, _why_not_on_cpu, _why_no_cpu_kernel),
    Routine("cuda", "cuda", _on_gpu(CudaCalls), _why_not_on_gpu, _why_no_cuda_kernel, "highest"),
    Routine(
        "cuda_tf32",
        "cuda",
        _on_gpu(tf32_calls.Tf32Calls),
        _why_not_on_tensor_cores,
        _why_no_cuda_kernel,
        "default",
    ),
)
ROUTINES = {routine.name: routine for routine in _TABLE}


def fastest(implementation: str, call: Call) -> tuple[Routine, str | None]:
    """The implementation's fastest routine for the call; or else its most general, and why not."""
    for routine in reversed([r for r in _TABLE if r.implementation == implementation]):
        if not (reason := routine.why_unsupported(call)):
            break
    return routine, reason


def on_this_machine() -> tuple[list[str], dict[str, str]]:
    """The names of those that its devices can run, and by implementation why others cannot."""
    kernel = "cuda" if cuda.build.gpus() else jax.default_backend()
    candidates = [r for r in _TABLE if r.implementation in ("reference", "blocked", kernel)]
    lacking = {r.implementation: why for r in candidates if (why := r.why_unavailable())}
    return [r.name for r in candidates if r.implementation not in lacking], lacking
