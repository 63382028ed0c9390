"""Keeps a sharded batch sharded around a foreign call, which XLA would otherwise replicate."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import custom_partitioning

from nptn_jax._src.ops.fused.calls import Calls

Call = Callable[..., Sequence[jax.Array]]


def lower_with_devices(primitive: Any) -> None:
    """`partitioned` needs this, and JAX has no public way. If it goes, only sharded calls fail."""
    private = sys.modules.get("jax._src.dispatch")
    getattr(private, "prim_requires_devices_during_lowering", set()).add(primitive)


def outside_shard_map() -> bool:
    """Whether XLA, and not the caller, would split the arrays over a mesh."""
    return not jax.sharding.get_abstract_mesh().manual_axes


def partitioned(run: Call, calls: Calls, operands: Sequence[str], results: Sequence[str]) -> Call:
    """`run(calls, *arrays)` on the named arrays, which XLA may split by problem and by image."""

    def by_axis(name: str, problems: Any, images: Any, other: Callable[[int], Any]) -> list[Any]:
        axes = [problems, *map(other, range(len(calls.shape(name))))]
        if name != "weights":
            axes[calls.batch_axis(name)] = images
        return axes

    leader = next(name for name in operands if name != "weights")
    position, batch_axis = operands.index(leader), calls.batch_axis(leader)

    def partition(mesh: Any, operand_types: Any, _: Any) -> Any:
        spec = (*operand_types[position].sharding.spec, *[None] * (batch_axis + 1))
        problems, images = spec[0], spec[batch_axis]

        def shardings(names: Sequence[str]) -> tuple[Any, ...]:
            specs = (by_axis(name, problems, images, lambda _: None) for name in names)
            return tuple(jax.NamedSharding(mesh, jax.P(*axes)) for axes in specs)

        def on_shard(*arrays: jax.Array) -> Sequence[jax.Array]:
            shard = dataclasses.replace(calls, batch=arrays[position].shape[batch_axis])
            found = run(shard, *arrays)
            return jax.lax.psum(found, images) if images and "weights" in results else found

        return mesh, on_shard, shardings(results), shardings(operands)

    def factors(names: Sequence[str]) -> list[list[str]]:
        return [by_axis(name, "problem", "image", f"{name}{{}}".format) for name in names]

    given, returned = factors(operands), factors(results)
    uncut = [axis for axes in given + returned for axis in axes if axis not in ("problem", "image")]
    whole = jax.jit(lambda *arrays: run(calls, *arrays))  # The jit hides its constants.
    call = custom_partitioning(lambda *arrays: whole(*arrays))
    call.def_partition(
        partition,
        sharding_rule=" -> ".join(", ".join(map(" ".join, side)) for side in (given, returned)),
        need_replication_factors=tuple(uncut),
    )
    return call


def why_not_by_batch(x: jax.Array, *weights: jax.Array) -> str | None:
    """Why explicit mesh axes keep a kernel from these arrays, if they do."""
    specs = [jax.typeof(array).sharding.spec for array in (x, *weights)]
    if any(specs[0][1:]) or any(axis for spec in specs[1:] for axis in spec):
        return "of explicit mesh axes it takes only the batch's; call it inside shard_map"
    return None


def by_batch(convolve: Callable[..., jax.Array], x: jax.Array, *weights: jax.Array) -> jax.Array:
    """`convolve(x, *weights)`, shard by shard if the batch is over explicit mesh axes."""
    sharding = jax.typeof(x).sharding
    if not any(sharding.spec):
        return convolve(x, *weights)
    axes = sharding.spec[0]

    def on_shard(x: jax.Array, *weights: jax.Array) -> jax.Array:
        return convolve(*vary_together(x, *weights))

    return jax.shard_map(
        on_shard,
        mesh=sharding.mesh,
        in_specs=(jax.P(axes), *[jax.P()] * len(weights)),
        out_specs=jax.P(axes),
        axis_names=frozenset(axes if isinstance(axes, tuple) else [axes]),
    )(x, *weights)


def vary_together(*arrays: jax.Array) -> list[jax.Array]:
    """Inside `shard_map`, marks all as varying alike, so that gradients are summed over shards."""
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    missing = [tuple(frozenset().union(*varying) - axes) for axes in varying]
    return [
        jax.lax.pcast(array, axes, to="varying") if axes else array
        for array, axes in zip(arrays, missing, strict=True)
    ]
