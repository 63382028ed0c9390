"""Estimates BatchNorm's statistics from what a network meets at test time.

The running averages of training lag behind the weights, and are those of a network with dropout on.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.errors import InputError

Moments = tuple[jax.Array, jax.Array]  # each feature's mean and variance


def merged(
    stored: Moments,
    x: jax.Array,
    share: Any,
    feature_axes: Any = -1,
    mask: Any = None,
    axis_name: str | None = None,
) -> Moments:
    """The moments of earlier batches and of `x` together, where `x` is that `share` of all."""
    features = {axis % x.ndim for axis in jax.tree.leaves(feature_axes)}
    axes = tuple(axis for axis in range(x.ndim) if axis not in features)

    def measure() -> Moments:
        values = x.astype(stored[0].dtype)
        mean = values.mean(axes, where=mask, keepdims=True)
        variance = jnp.square(values - mean).mean(axes, where=mask)
        return mean.reshape(stored[0].shape), variance.reshape(stored[0].shape)

    mean, variance = jax.lax.cond(share > 0, measure, lambda: stored)
    if axis_name:
        own, mean = mean, jax.lax.pmean(mean, axis_name)
        variance = jax.lax.pmean(variance + jnp.square(own - mean), axis_name)
    between = share * (1 - share) * jnp.square(mean - stored[0])
    return (
        (1 - share) * stored[0] + share * mean,
        (1 - share) * stored[1] + share * variance + between,
    )


def is_batch_norm(context: Any) -> bool:
    """Whether linen is about to call a module that normalises its input by `mean` and `var`."""
    module = context.module
    normalizes = isinstance(module, nn.BatchNorm) or getattr(module, "is_batch_norm", False)
    return normalizes and context.method_name == "__call__"


def estimating(
    share: Any, axis_name: str | None = None, frozen: Collection[tuple[str, ...]] = ()
) -> Any:
    """A context in which each BatchNorm first merges its input into its statistics."""

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module, names = context.module, ("mean", "var")
        if is_batch_norm(context) and module.path not in frozen:
            stored: Any = tuple(module.get_variable("batch_stats", name) for name in names)
            x, axes = args[0] if args else kwargs["x"], getattr(module, "axis", -1)
            moments = merged(nn.meta.unbox(stored), x, share, axes, kwargs.get("mask"), axis_name)
            for name, value in zip(names, nn.meta.replace_boxed(stored, moments), strict=True):
                module.put_variable("batch_stats", name, value)
        return method(*args, **kwargs)

    return nn.intercept_methods(intercept)


def frozen(applies: bool) -> Any:
    """A context in which each BatchNorm uses its stored statistics, also in training."""

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if not applies or not is_batch_norm(context):
            return method(*args, **kwargs)
        module, x = context.module, args[0] if args else kwargs["x"]
        if not isinstance(module, nn.BatchNorm):
            return method(x, False)
        if module.use_running_average or kwargs.get("use_running_average"):
            return method(*args, **kwargs)
        assert module.scope is not None
        return module.clone(parent=module.scope.rewound(), use_running_average=True)(x)

    return nn.intercept_methods(intercept)


def with_shares(batches: Iterable[Any]) -> Iterable[tuple[Any, float]]:
    """Each batch, and its share of all images so far."""
    if hasattr(batches, "shape"):
        raise InputError("batches must be a list or an iterator of arrays; for one, pass [images]")
    total = 0
    for batch in batches:
        total += (count := len(jax.tree.leaves(batch)[0]))
        if count:
            yield batch, count / total
    if not total:
        raise InputError("batches holds no image")


def estimate_batch_stats(
    model: nn.Module, variables: Mapping[str, Any], batches: Iterable[Any], **arguments: Any
) -> dict[str, Any]:
    """`variables`, with the statistics of every `nn.BatchNorm` estimated for use at test time.

    Call it after training, before you score or save. The momentum plays no part.

    Args:
        model: A linen module.
        variables: Its `params`, `batch_stats` and any other collections.
        batches: Shuffled training images (B, ...), prepared as test images are. Some hundreds of
            images in all are enough.
        **arguments: What `model.apply` takes at test time, such as `train=False`.

    Example:
        >>> model, x = nn.BatchNorm(use_running_average=True), jnp.arange(4.0).reshape(4, 1)
        >>> variables = model.init(jax.random.key(0), x)
        >>> variables = estimate_batch_stats(model, variables, [x[:2], x[2:]])
        >>> jax.tree.map(lambda a: a.item(), variables["batch_stats"])
        {'mean': 1.5, 'var': 1.25}
    """

    @jax.jit
    def step(variables: dict[str, Any], batch: Any, share: float) -> Any:
        with estimating(share):
            return model.apply(variables, batch, **arguments, mutable="batch_stats")[1]

    result = dict(variables)
    for batch, share in with_shares(batches):
        result |= step(result, batch, share)
    return result
