"""JAX primitives over a kernel, closed under differentiation and batching.

Once the winners are fixed, `sum(y * layer(x, weights))` is linear in each of x, weights and y.
`nptn_given_winners` takes two of the three and returns the derivative by the third, so its own
tangents and transposes are again that primitive. The last row of the weights is the filter
bias. It multiplies a constant input, which a tangent of x lacks; `bias` says if it is there.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from nptn_jax._src.errors import InputError
from nptn_jax._src.ops.fused.calls import HANDLERS, Calls
from nptn_jax._src.ops.fused.partitioning import lower_with_devices, partitioned


def _forward(x: Any, weights: Any, calls: Calls, winners: str) -> Any:
    return _FORWARD[calls.partitionable].bind(x, weights, calls=calls, winners=winners)


def _given_winners(*operands: Any, calls: Calls, wanted: str, bias: bool) -> Any:
    return _GIVEN_WINNERS[calls.partitionable].bind(
        *operands, calls=calls, wanted=wanted, bias=bias
    )


def _others(wanted: str) -> list[str]:
    return [role for role in ("x", "weights", "y") if role != wanted]


def _solve(wanted: str, known: dict[str, Any], winners: Any, calls: Calls, bias: bool) -> Any:
    operands = [known[role] for role in _others(wanted)]
    bias = bias and wanted != "x"
    return _given_winners(*operands, winners, calls=calls, wanted=wanted, bias=bias)


def _tangent(
    wanted: str, primals: Sequence[Any], tangents: Sequence[Any], calls: Calls, bias: bool
) -> Any:
    *values, winners = primals
    known = dict(zip(_others(wanted), values, strict=True))
    terms = [
        _solve(wanted, known | {role: tangent}, winners, calls, bias and role != "x")
        for role, tangent in zip(known, tangents[:2], strict=True)
        if not isinstance(tangent, ad.Zero)
    ]
    return functools.reduce(operator.add, terms)


def _zero_tangent(value: Any) -> ad.Zero:
    return ad.Zero(jax.typeof(value).to_tangent_aval())


def _forward_jvp(primals: Any, tangents: Any, *, calls: Calls, winners: str) -> Any:
    y, chosen = _forward(primals[0], primals[1], calls, "winners")
    y_dot = _tangent("y", (*primals, chosen), tangents, calls, True)
    if winners == "no_winners":
        chosen = jnp.zeros_like(chosen, shape=(len(chosen), *calls.shape(winners)))
    return (y, chosen), (y_dot, _zero_tangent(chosen))


def _given_winners_jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    result = _given_winners(*primals, **params)
    if all(isinstance(tangent, ad.Zero) for tangent in tangents[:2]):
        return result, _zero_tangent(result)
    return result, _tangent(primals=primals, tangents=tangents, **params)


def _transpose(cotangent: Any, *operands: Any, calls: Calls, wanted: str, bias: bool) -> Any:
    known = dict(zip(_others(wanted), operands[:2], strict=True))
    known[wanted] = ad.instantiate_zeros(cotangent)
    return [
        _solve(role, known, operands[2], calls, bias)
        if ad.is_undefined_primal(known[role])
        else None
        for role in _others(wanted)
    ] + [None]


def _batch(primitive: Primitive, mapped: Any, operands: Any, axes: Any, **params: Any) -> Any:
    """Folds the mapped axis into the axis of problems."""
    if all(axis is None for axis in axes):
        results = primitive.bind(*operands, **params)
        return results, jax.tree.map(lambda _: None, results)
    pairs, size = list(zip(operands, axes, strict=True)), mapped.size
    stacked = [
        jnp.broadcast_to(operand, (size, *operand.shape))
        if axis is None
        else jnp.moveaxis(operand, axis, 0)
        for operand, axis in pairs
    ]
    problems = stacked[0].shape[1]
    results = primitive.bind(*(jax.lax.collapse(operand, 0, 2) for operand in stacked), **params)
    results = jax.tree.map(lambda r: r.reshape(size, problems, *r.shape[1:]), results)
    return results, jax.tree.map(lambda _: 0, results)


def _result_type(operand: Any, calls: Calls, name: str) -> Any:
    """Derived from an operand's type, to keep the axes it varies over inside `shard_map`."""
    shape = (operand.shape[0], *calls.shape(name))
    whole = operand.sharding.update(spec=jax.sharding.PartitionSpec())
    return operand.update(shape=shape, dtype=calls.dtype(name), weak_type=False, sharding=whole)


def _lower(context: Any, *values: Any, calls: Calls, **params: Any) -> Any:
    platforms = context.platforms or context.module_context.platforms
    if other := set(platforms) - {calls.platform}:
        raise InputError(f"implementation={calls.name!r} cannot run on the {min(other)} platform")
    if wanted := params.get("wanted"):
        handler, operands, results = HANDLERS[wanted], [*_others(wanted), "winners"], [wanted]
    else:
        handler, operands, results = HANDLERS["forward"], ["x", "weights"], ["y", params["winners"]]

    def run(calls: Calls, *arrays: jax.Array) -> Sequence[jax.Array]:
        return tuple(calls.run(handler, arrays, results, params.get("bias", True)))

    mesh = getattr(context.module_context.axis_context, "abstract_mesh", None)
    split = calls.partitionable and mesh is not None and mesh.size > 1
    call = partitioned(run, calls, operands, results) if split else functools.partial(run, calls)
    return mlir.lower_fun(call, multiple_results=True)(context, *values)


def _run_eagerly(primitive: Primitive, *operands: Any, **params: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(primitive, tuple(params.items()))(*operands)


@functools.lru_cache(maxsize=256)
def _compiled(primitive: Primitive, params: tuple[tuple[str, Any], ...]) -> Any:
    return jax.jit(functools.partial(primitive.bind, **dict(params)))


def _forward_types(x: Any, _: Any, *, calls: Calls, winners: str) -> Any:
    return [_result_type(x, calls, name) for name in ("y", winners)]


def _wanted_type(first: Any, *_: Any, calls: Calls, wanted: str, bias: bool) -> Any:
    return _result_type(first, calls, wanted)


def _define(name: str, types: Any, jvp: Any, transpose: Any = None) -> dict[bool, Primitive]:
    """A primitive for calls that are partitionable, and one for the others.

    JAX gives the first the devices as it is lowered, and so refuses it under an `AbstractMesh`.
    """
    pair = {partitionable: Primitive(name) for partitionable in (False, True)}
    lower_with_devices(pair[True])
    for primitive in pair.values():
        primitive.multiple_results = transpose is None
        primitive.def_abstract_eval(types)
        primitive.def_impl(functools.partial(_run_eagerly, primitive))
        ad.primitive_jvps[primitive] = jvp
        if transpose:
            ad.primitive_transposes[primitive] = transpose
        batching.fancy_primitive_batchers[primitive] = functools.partial(_batch, primitive)
        mlir.register_lowering(primitive, _lower)
    return pair


_FORWARD = _define("nptn_forward", _forward_types, _forward_jvp)
_GIVEN_WINNERS = _define("nptn_given_winners", _wanted_type, _given_winners_jvp, _transpose)


def convolve(x: jax.Array, weights: jax.Array, calls: Calls) -> jax.Array:
    """The layer's output for one problem, in the layouts of `calls`."""
    return _forward(x[None], weights[None], calls, "no_winners")[0][0]
