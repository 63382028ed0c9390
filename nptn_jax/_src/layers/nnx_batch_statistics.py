"""`nnx.estimate_batch_stats`: BatchNorm's statistics for test time, in an NNX model."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from nptn_jax._src.layers.batch_statistics import merged, with_shares


class _Estimating(nnx.Module):
    """Stands in for a BatchNorm. `share` has the statistics' shape, so stacked layers map it."""

    def __init__(self, norm: nnx.BatchNorm) -> None:
        self.norm, self.share = norm, nnx.BatchStat(jnp.zeros_like(norm.mean[...]))

    def __call__(self, x: jax.Array, *_: Any, mask: Any = None, **__: Any) -> jax.Array:
        norm, share = self.norm, self.share[...].ravel()[0]
        stored = norm.mean[...], norm.var[...]
        norm.mean[...], norm.var[...] = merged(stored, x, share, norm.axis, mask)
        return norm(x, use_running_average=True)


def estimate_batch_stats(model: nnx.Module, batches: Iterable[Any], **arguments: Any) -> None:
    """Sets the statistics of every `nnx.BatchNorm` in `model` for use at test time.

    Call it after training, before you score or save. A copy of the model is run in `eval` mode, so
    nothing else of `model` changes.

    Args:
        model: An NNX module.
        batches: As in `nptn_jax.estimate_batch_stats`.
        **arguments: What else the model is called with at test time, such as `train=False`.

    Example:
        >>> model, x = nnx.BatchNorm(1, rngs=nnx.Rngs(0)), jnp.arange(4.0).reshape(4, 1)
        >>> estimate_batch_stats(model, [x[:2], x[2:]])
        >>> model.mean[...].item(), model.var[...].item()
        (1.5, 1.25)
    """
    pairs, copy = [], nnx.clone(model)
    copy.eval()
    originals = dict(nnx.iter_graph(model))

    def swap(path: tuple[Any, ...], node: Any) -> Any:
        if isinstance(node, nnx.BatchNorm):
            pairs.append((originals[path], node := _Estimating(node)))
        return node

    copy = nnx.recursive_map(swap, copy)
    step = nnx.jit(lambda copy, batch: copy(batch, **arguments))
    for batch, share in with_shares(batches):
        for _, stand_in in pairs:
            stand_in.share[...] = jnp.full_like(stand_in.share[...], share)
        step(copy, batch)
    for original, stand_in in pairs:
        original.mean[...], original.var[...] = stand_in.norm.mean[...], stand_in.norm.var[...]
