"""A model with its layer and sizes: how the package builds and calls any of them."""

import collections
import contextlib
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from flax import traverse_util

from nptn_jax._src.config import NetworkSettings
from nptn_jax._src.errors import InputError, check_names
from nptn_jax._src.layers import batch_statistics
from nptn_jax._src.models import across_devices, group_pooling
from nptn_jax._src.models.components import Component, Components, group_of
from nptn_jax._src.transformations.groups import Group

Variables = dict[str, Any]
_TRAIN_ARGUMENTS = ("train", "training", "is_training")
_SOWN = ("losses", "metrics")  # collections that a model fills in each step, and does not keep


def normalize(pixels: Any, mean: Any, deviation: Any) -> Any:
    """Pixels (B, H, W, C), by each channel's mean and deviation."""
    centre, scale = (jnp.asarray(v, jnp.float32).reshape(1, 1, 1, -1) for v in (mean, deviation))
    return (pixels.astype(jnp.float32) - centre) / scale


@dataclasses.dataclass(frozen=True)
class Network:
    """It maps normalised images (B, *image_shape) to scores (B, num_classes).

    `interceptor` sees every call of a module's method, as in `nn.intercept_methods`.
    """

    components: Components
    settings: NetworkSettings
    num_classes: int
    image_shape: tuple[int, ...]
    interceptor: Callable[..., Any] | None = None

    def _intercepted(self) -> contextlib.AbstractContextManager[None]:
        if self.interceptor is None:
            return contextlib.nullcontext()
        return nn.intercept_methods(self.interceptor)

    def _arguments(self, component: Component, names: Sequence[str]) -> dict[str, Any]:
        changed = self.settings.changed()
        taken = {name: changed[name] for name in names if name in changed and component.takes(name)}
        return taken | dict(component.options)

    @property
    def pooled_group(self) -> Group | None:
        """Is the group that the features are pooled over, unless the network takes it itself."""
        group = group_of(self.settings)
        return group if group and len(group) > 1 and not self.components.takes_group else None

    @functools.cached_property
    def unpooled(self) -> "Network":
        """Is the same network without any pooling over a group. It takes the same variables."""
        settings = dataclasses.replace(self.settings, symmetry=None, group_pooling=None)
        return self if settings == self.settings else dataclasses.replace(self, settings=settings)

    def module(self, axis_name: str | None = None) -> nn.Module:
        """`axis_name` is the mapped axis over which the model may share its statistics."""
        model, layer, method = vars(self.components).values()

        def build(component: Component, arguments: dict[str, Any]) -> nn.Module:
            offered = {"num_classes": self.num_classes, "axis_name": axis_name}
            arguments |= {name: value for name, value in offered.items() if component.takes(name)}
            if not isinstance(module := component.target(**arguments), nn.Module):
                raise InputError(
                    f"the {component.role} {component.name} must be a flax.linen module, and gives "
                    f"a {type(module).__module__}.{type(module).__name__}"
                )
            return module

        names = NetworkSettings.names(reaches="model") + ["implementation"] * (not layer)
        arguments = self._arguments(model, names)
        if layer:
            options = self._arguments(layer, NetworkSettings.names(reaches="layer"))
            arguments["layer"] = functools.partial(layer.target, **options)
        module = build(model, arguments)
        if method and not self._mode(module, False):
            raise InputError(f"a method calls network(images, train); {model.name} has no train")
        if method:
            module = build(method, {**method.options, "network": module})
        if group := self.pooled_group:
            pooling = (
                self.settings.group_pooling,
                self.unpooled.head,
                tuple(self._mode(module, True)),
            )
            return group_pooling.GroupPooled(module, group, *pooling)
        return module

    def _mode(self, module: nn.Module, train: bool) -> dict[str, Any]:
        """The argument that tells the model whether it trains, if it has one."""
        others = list(inspect.signature(module.__call__).parameters.values())[1:]
        named = [p.name for p in others if p.name in _TRAIN_ARGUMENTS]
        if others and not named:
            raise InputError(
                f"the model {self.components.model.name} is called as model(images, train), and "
                f"its second argument is {others[0].name}; name it train"
            )
        return dict.fromkeys(named, train)

    def init(self, seed: Any) -> Variables:
        module, images = self.module(), jnp.zeros((1, *self.image_shape))
        with self._intercepted():
            variables = module.init(jax.random.key(seed), images, **self._mode(module, False))
        kept = {name: values for name, values in variables.items() if name not in _SOWN}
        return {"params": {}, "batch_stats": {}, **nn.meta.unbox(kept)}

    def initial_variables(self, seed: int) -> Variables:
        """Draws the first weights. That is compiled once for all runs of this network."""
        return _initializer(self.unpooled)(seed)

    @functools.cached_property
    def variable_shapes(self) -> Variables:
        return _initializer(self.unpooled).eval_shape(0)

    def scores(self, variables: Variables, images: jax.Array, **options: Any) -> Any:
        """Outside training. `options` are those of linen's `apply`."""
        module = self.module()
        with self._intercepted():
            return module.apply(variables, images, **self._mode(module, False), **options)

    def features(self, variables: Variables, images: jax.Array) -> jax.Array:
        """Returns (B, features): the input of the last layer that has a matrix of weights."""
        if group := self.pooled_group:
            found = self.unpooled.features(variables, group_pooling.copies_of(images, group))
            return group_pooling.pooled(
                group_pooling.by_copy(found, group), self.settings.group_pooling
            )
        _, found = self._head_and_its_input(variables, images)
        found = jnp.abs(found) if jnp.iscomplexobj(found) else found
        return jax.lax.collapse(found, 1).astype(jnp.float32)

    @functools.cached_property
    def head(self) -> tuple[str, ...]:
        """Is the path of the layer that gets the `features`."""
        paths = []
        jax.eval_shape(
            lambda *given: paths.append(self.unpooled._head_and_its_input(*given)[0]),
            self.unpooled.variable_shapes,
            jax.ShapeDtypeStruct((1, *self.image_shape), "float32"),
        )
        return paths[0]

    def _head_and_its_input(
        self, variables: Variables, images: jax.Array
    ) -> tuple[tuple[str, ...], jax.Array]:
        paths = []

        def note(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            output, module = method(*args, **kwargs), context.module
            if context.method_name == "__call__" and args and module.scope is not None:
                own = module.variables.get("params", {}).values()
                if any(getattr(nn.meta.unbox(value), "ndim", 0) > 1 for value in own):
                    module.sow("features", "input", args[0])
                    paths.append(module.path)
            return output

        with nn.intercept_methods(note):
            _, sown = self.scores(variables, images, mutable="features")
        if not paths:
            raise InputError(f"the model {self.components.model.name} has no layer with weights")
        return paths[-1], traverse_util.flatten_dict(sown["features"])[*paths[-1], "input"][-1]

    def estimating_scores(
        self, variables: Variables, images: jax.Array, share: Any, axis_name: str | None = None
    ) -> tuple[jax.Array, Variables]:
        """As `scores`, with `batch_stats` into which these images have been merged at `share`."""
        ours = all(part.is_ours for part in self.components.parts)
        frozen = [] if ours else [path for path, count in self.batch_norms.items() if not count]
        with batch_statistics.estimating(share, axis_name, frozen):
            scores, state = self.scores(variables, images, mutable="batch_stats")
        return scores, state["batch_stats"]

    @functools.cached_property
    def batch_norms(self) -> dict[tuple[str, ...], int]:
        """By path: the values of one image that each BatchNorm pools in training; 0 if frozen."""
        counts: dict[tuple[str, ...], int] = {}

        def note(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            if not batch_statistics.is_batch_norm(context):
                return method(*args, **kwargs)
            module, x = context.module, args[0] if args else kwargs["x"]
            before, output = module.get_variable("batch_stats", "mean"), method(*args, **kwargs)
            after = module.get_variable("batch_stats", "mean")
            count = (after is not before) * x.size // math.prod(nn.meta.unbox(after).shape)
            counts[module.path] = max(counts.get(module.path, 0), count)
            return output

        images = jax.ShapeDtypeStruct((1, *self.image_shape), "float32")
        with nn.intercept_methods(note):
            jax.eval_shape(
                lambda v, x: self.training_scores(v, x, jax.random.key(0)),
                self.variable_shapes,
                images,
            )
        return counts

    def training_scores(
        self,
        variables: Variables,
        images: jax.Array,
        key: jax.Array,
        ids: jax.Array | None = None,
        axis_name: str | None = None,
    ) -> tuple[jax.Array, Variables, dict[str, jax.Array]]:
        """The scores; the new values of all variables but the parameters; and what was sown.

        `key` is the step's, and `ids` (B,) are the images' numbers. A sown value is named like
        "losses/NAME". Losses of one name are added up, and metrics averaged.
        """
        module, ids = self.module(axis_name), jnp.arange(len(images)) if ids is None else ids
        # Linen draws any stream that is not given from "params".
        rngs = {"params": jax.random.fold_in(key, ids[0]), across_devices.DROPOUT: key}
        mutable = [*(name for name in variables if name != "params"), *_SOWN]
        with self._intercepted(), across_devices.as_on_one_device(axis_name, ids):
            mode = self._mode(module, True)
            scores, state = module.apply(variables, images, **mode, rngs=rngs, mutable=mutable)
        state = dict(nn.meta.unbox(state))
        sown: dict[str, list[jax.Array]] = collections.defaultdict(list)
        for collection in _SOWN:
            for path, values in traverse_util.flatten_dict(state.pop(collection, {})).items():
                means = (jnp.mean(jnp.asarray(v, jnp.float32)) for v in jax.tree.leaves(values))
                sown[f"{collection}/{path[-1]}"] += means
        counts = {name: 1 if name.startswith("losses/") else len(sown[name]) for name in sown}
        return scores, state, {name: jnp.stack(sown[name]).sum() / counts[name] for name in sown}

    @functools.cached_property
    def training_shapes(self) -> Any:
        """Of what `training_scores` returns for one image."""
        images = jax.ShapeDtypeStruct((1, *self.image_shape), "float32")
        return jax.eval_shape(self.training_scores, self.variable_shapes, images, jax.random.key(0))

    def parameter_options(self, path: tuple[str, ...]) -> dict[str, Any]:
        """A parameter's "rate", as a factor, and whether it may "decay"."""
        model, _, method = vars(self.components).values()
        options: dict[str, Any] = {"rate": 1.0, "decay": True}
        inner = path if not method else path[1:] if path[0] == "network" else None
        for part, own_path in ((model, inner), (method, path)):
            if part and own_path and (function := part.attribute("parameter_options")):
                check_names("parameter option", given := function(own_path) or {}, options)
                options |= given
        return options

    def loss(self, scores: jax.Array, labels: jax.Array) -> jax.Array:
        """One value an example."""
        loss = self.components.attribute("loss", optax.softmax_cross_entropy_with_integer_labels)
        return loss(scores.astype(jnp.float32), labels)

    def probabilities(self, scores: jax.Array) -> jax.Array:
        convert = self.components.attribute("probabilities", jax.nn.softmax)
        return convert(scores.astype(jnp.float32))

    @property
    def has_softmax(self) -> bool:
        """False if the model makes probabilities of its scores in a way of its own."""
        return self.components.attribute("probabilities", jax.nn.softmax) is jax.nn.softmax

    def logits(self, scores: jax.Array) -> jax.Array:
        """Values whose softmax is the probabilities."""
        if self.has_softmax:
            return scores.astype(jnp.float32)
        return jnp.log(jnp.maximum(self.probabilities(scores), np.finfo(np.float32).tiny))

    def modules_in_order(self) -> list[tuple[str, ...]]:
        """The paths of the model and the modules within it, as they are first called."""
        paths: dict[tuple[str, ...], None] = {}

        def note(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            if context.module.scope is not None:
                paths[context.module.path] = None
            return method(*args, **kwargs)

        with nn.intercept_methods(note):
            jax.eval_shape(lambda: self.unpooled.init(0))
        return list(paths)


@functools.lru_cache(maxsize=16)
def _initializer(network: Network) -> Any:
    # It runs once, and optimising the random numbers' code would take most of a short run's time.
    return jax.jit(network.init, compiler_options={"xla_backend_optimization_level": 1})
