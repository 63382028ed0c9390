"""JAX primitives over the kernel, closed under differentiation and batching.

Once the winners are fixed, `sum(y * layer(x, weights))` is linear in each of x, weights and y.
`given_winners_p` takes two of the three and returns the derivative by the third, so its own
tangents and transposes are again `given_winners_p`. The last row of the weights is the filter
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

from nptn_jax._src.ops.cpu import calls
from nptn_jax._src.ops.cpu.layout import Layout

forward_p = Primitive("nptn_forward")
forward_p.multiple_results = True
given_winners_p = Primitive("nptn_given_winners")


def _others(wanted: str) -> list[str]:
    return [role for role in ("x", "weights", "y") if role != wanted]


def _solve(wanted: str, known: dict[str, Any], winners: Any, layout: Layout, bias: bool) -> Any:
    operands = [known[role] for role in _others(wanted)]
    bias = bias and wanted != "x"
    return given_winners_p.bind(*operands, winners, layout=layout, wanted=wanted, bias=bias)


def _tangent(
    wanted: str, primals: Sequence[Any], tangents: Sequence[Any], layout: Layout, bias: bool
) -> Any:
    *values, winners = primals
    known = dict(zip(_others(wanted), values, strict=True))
    terms = [
        _solve(wanted, known | {role: tangent}, winners, layout, bias and role != "x")
        for role, tangent in zip(known, tangents[:2], strict=True)
        if not isinstance(tangent, ad.Zero)
    ]
    return functools.reduce(operator.add, terms)


def _zero_tangent(value: Any) -> ad.Zero:
    return ad.Zero(jax.typeof(value).to_tangent_aval())


def _forward_jvp(primals: Any, tangents: Any, *, layout: Layout, winners: str) -> Any:
    y, chosen = forward_p.bind(*primals, layout=layout, winners="winners")
    y_dot = _tangent("y", (*primals, chosen), tangents, layout, True)
    if winners == "no_winners":
        chosen = chosen.reshape(len(chosen), -1)[:, :0]
    return (y, chosen), (y_dot, _zero_tangent(chosen))


def _given_winners_jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    result = given_winners_p.bind(*primals, **params)
    if all(isinstance(tangent, ad.Zero) for tangent in tangents[:2]):
        return result, _zero_tangent(result)
    return result, _tangent(primals=primals, tangents=tangents, **params)


def _transpose(cotangent: Any, *operands: Any, layout: Layout, wanted: str, bias: bool) -> Any:
    known = dict(zip(_others(wanted), operands[:2], strict=True))
    known[wanted] = ad.instantiate_zeros(cotangent)
    return [
        _solve(role, known, operands[2], layout, bias)
        if ad.is_undefined_primal(known[role])
        else None
        for role in _others(wanted)
    ] + [None]


def _batch(primitive: Primitive, operands: Any, axes: Any, **params: Any) -> Any:
    """Folds the mapped axis into the axis of problems."""
    pairs = list(zip(operands, axes, strict=True))
    size = next(operand.shape[axis] for operand, axis in pairs if axis is not None)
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


def _result_type(operand: Any, layout: Layout, name: str) -> Any:
    """Derived from an operand's type, to keep the axes it varies over inside `shard_map`."""
    shape = (operand.shape[0], *layout.shape(name))
    whole = operand.sharding.update(spec=jax.sharding.PartitionSpec())
    return operand.update(shape=shape, dtype=calls.dtype_of(name), weak_type=False, sharding=whole)


def _run_eagerly(primitive: Primitive, *operands: Any, **params: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(primitive, tuple(params.items()))(*operands)


@functools.lru_cache(maxsize=256)
def _compiled(primitive: Primitive, params: tuple[tuple[str, Any], ...]) -> Any:
    return jax.jit(functools.partial(primitive.bind, **dict(params)))


forward_p.def_abstract_eval(
    lambda x, _, *, layout, winners: [_result_type(x, layout, name) for name in ("y", winners)]
)
given_winners_p.def_abstract_eval(
    lambda first, *_, layout, wanted, bias: _result_type(first, layout, wanted)
)
ad.primitive_jvps[forward_p] = _forward_jvp
ad.primitive_jvps[given_winners_p] = _given_winners_jvp
ad.primitive_transposes[given_winners_p] = _transpose
for _primitive, _call in ((forward_p, calls.forward), (given_winners_p, calls.given_winners)):
    _primitive.def_impl(functools.partial(_run_eagerly, _primitive))
    batching.primitive_batchers[_primitive] = functools.partial(_batch, _primitive)
    _lowering = mlir.lower_fun(_call, multiple_results=_primitive.multiple_results)
    mlir.register_lowering(_primitive, _lowering, platform="cpu")
