"""Looks inside a run's network: what each layer is given, holds and puts out."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from flax import linen as nn

from nptn_jax._src.layers.linen import NPTN, ConvLike
from nptn_jax._src.layers.orbit import TN, orbit
from nptn_jax._src.models.pooling import NormPReLUPool
from nptn_jax._src.runs.run import Run


@dataclasses.dataclass(frozen=True)
class LayerCall:
    """The arguments of one layer's `nptn_conv`."""

    x: jax.Array
    kernel: jax.Array
    filter_bias: jax.Array | None
    geometry: dict[str, Any]


def scores(run: Run, variables: Any, images: Any) -> Any:
    return run.model.apply(variables, run.normalize(images))


def _watch(run: Run, variables: Any, images: Any, see: Callable[[Any, Any, Any], None]) -> Any:
    """Applies the model, and calls `see(module, input, output)` for each of its children."""

    def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        output = method(*args, **kwargs)
        if context.method_name == "__call__" and len(context.module.path) == 1:
            see(context.module, args[0], output)
        return output

    with nn.intercept_methods(intercept):
        return scores(run, variables, images)


def activations(run: Run, variables: Any, images: Any) -> dict[str, jax.Array]:
    """The output of each layer and pooling block in order, and the scores."""
    outputs = collections.OrderedDict()  # JAX would sort a plain dict.

    def see(module: Any, _: jax.Array, y: jax.Array) -> None:
        wanted = isinstance(module, ConvLike | nn.Conv | nn.Dense | NormPReLUPool)
        if wanted and module.name != "head":
            outputs[module.name.replace("norm", "pool")] = y

    outputs["scores"] = _watch(run, variables, images, see)
    return outputs


def layer_calls(run: Run, images: Any) -> dict[str, LayerCall]:
    """Of each NPTN and TN layer, in order."""
    calls: dict[Any, LayerCall] = {}

    def see(module: Any, x: jax.Array, _: jax.Array) -> None:
        if isinstance(module, NPTN | TN):
            params = module.variables["params"]
            kernel = (
                orbit(params["template"], module.transformations)
                if isinstance(module, TN)
                else params["kernel"]
            )
            geometry = {"strides": module.strides, "padding": module.padding}
            calls[module.name] = LayerCall(x, kernel, params.get("filter_bias"), geometry)

    _watch(run, run.variables, images, see)
    return calls
