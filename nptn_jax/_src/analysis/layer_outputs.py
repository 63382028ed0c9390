"""Looks inside a run's network: what each layer is given, holds and puts out."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import traverse_util

from nptn_jax._src.layers.group import GroupConv
from nptn_jax._src.layers.linen import ConvLike
from nptn_jax._src.models.network import Variables
from nptn_jax._src.runs.run import Run
from nptn_jax._src.transformations.groups import Group

_SEEN = "nptn_jax_probe"
_NOT_SHOWN = (nn.BatchNorm, nn.LayerNorm, nn.GroupNorm, nn.InstanceNorm, nn.Dropout, nn.PReLU)


@dataclasses.dataclass(frozen=True)
class LayerCall:
    """Holds the arguments of one layer's call to `nptn_conv`."""

    x: jax.Array
    kernel: jax.Array
    filter_bias: jax.Array | None
    geometry: dict[str, Any]


def scores(run: Run, variables: Variables, images: Any) -> jax.Array:
    return run.predictor.scores(variables, images)


def _watch(
    run: Run, variables: Variables, images: Any, see: Callable[[Any, Any, Any], Any]
) -> tuple[jax.Array, list[tuple[Any, Any]]]:
    """Runs the network, and calls `see(module, input, output)` after each of its modules.

    Returns the scores, and in order each module with what `see` returned, unless that was None. The
    values are collected with `sow`, which also works from within `nn.remat`.
    """
    modules = {}

    def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        output, module = method(*args, **kwargs), context.module
        called = context.method_name == "__call__" and args and module.path
        value = see(module, args[0], output) if called else None
        if value is not None and module.sow(_SEEN, _SEEN, value):
            modules[module.path] = module
        return output

    with nn.intercept_methods(intercept):
        output, sown = run.predictor.network.scores(
            variables, run.spec.normalize(images), mutable=_SEEN
        )
    found = traverse_util.flatten_dict(sown.get(_SEEN, {}))
    kept = [path for path in modules if (*path, _SEEN) in found]
    return output, [(modules[path], found[*path, _SEEN][-1]) for path in kept]


def _name(module: Any) -> str:
    return "/".join([*module.path[:-1], getattr(module, "output_name", module.path[-1])])


def group_of(run: Run) -> str | None:
    """Returns the group of the first layer that puts out group maps, or None if no layer does."""
    groups = []

    def see(module: Any, _: Any, y: Any) -> None:
        if isinstance(module, GroupConv) and y.ndim == 5:
            groups.append(module.group)

    jax.eval_shape(lambda: _watch(run, run.variables, jnp.zeros((1, *run.image_shape)), see)[0])
    return groups[0] if groups else None


def activations(
    run: Run, group: str | None, variables: Variables, images: Any
) -> dict[str, jax.Array]:
    """Returns, in order, the output of each of the model's children and convolutions.

    The scores come last. Maps of `group` keep their axis of orientations. Any other such axis
    counts as channels.
    """

    def see(module: Any, _: Any, y: Any) -> Any:
        child = len(module.path) == 1 and not isinstance(module, _NOT_SHOWN)
        wanted = (child or isinstance(module, ConvLike | nn.Conv)) and module.name != "head"
        if not wanted or not isinstance(y, jax.Array) or not getattr(module, "output_name", True):
            return None
        if jnp.iscomplexobj(y):
            y = jax.lax.collapse(jnp.abs(y), min(3, y.ndim - 1))
        is_other = y.ndim == 5 and not (group and y.shape[3] == len(Group.named(group)))
        return jax.lax.collapse(y, 3) if is_other else y

    output, seen = _watch(run, variables, images, see)
    # A network that pools over a group has several rows for each image, and shows only its scores.
    layers = [(_name(module), y) for module, y in seen if y.shape[:1] == images.shape[:1]]
    return collections.OrderedDict([*layers, ("scores", output)])  # JAX would sort a plain dict.


def layer_calls(run: Run, images: Any) -> dict[str, LayerCall]:
    """Returns the arguments of each ungrouped 2-D NPTN and TN layer, by name and in order."""

    def see(module: Any, x: Any, _: Any) -> Any:
        if not hasattr(module, "_filter_sets") or np.size(module.kernel_size) != 2:
            return None
        plain = module.feature_group_count == 1 and np.max(module.input_dilation or 1) == 1
        x, geometries[module.path] = module._placed(x)
        return (x, *module._filter_sets()) if plain else None

    geometries: dict[tuple[str, ...], dict[str, Any]] = {}
    names = ("strides", "padding", "kernel_dilation")
    return {
        _name(module): LayerCall(
            x, kernel, bias, {name: geometries[module.path][name] for name in names}
        )
        for module, (x, kernel, bias) in _watch(run, run.variables, images, see)[1]
        if x.ndim == 4
    }
