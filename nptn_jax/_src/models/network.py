"""A model with its layer and sizes: how the package builds and calls any of them."""

import contextlib
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn

from nptn_jax._src.config import DEFAULTS, LAYER_SETTINGS, MODEL_SETTINGS, Config
from nptn_jax._src.errors import InputError
from nptn_jax._src.layers import batch_statistics
from nptn_jax._src.models.code import Code, NetworkCode

Variables = dict[str, Any]
_TRAIN_ARGUMENTS = ("train", "training", "is_training")


@dataclasses.dataclass(frozen=True)
class Network:
    """It maps normalised images (B, *image_shape) to scores (B, num_classes).

    `interceptor` sees every call of a module's method, as in `nn.intercept_methods`.
    """

    code: NetworkCode
    config: Config
    num_classes: int
    image_shape: Sequence[int]
    interceptor: Callable[..., Any] | None = None

    def _intercepted(self) -> Any:
        return (
            nn.intercept_methods(self.interceptor) if self.interceptor else contextlib.nullcontext()
        )

    def _arguments(self, code: Code, settings: Sequence[str]) -> dict[str, Any]:
        values = {name: getattr(self.config, name) for name in settings if code.takes(name)}
        return {k: v for k, v in values.items() if v != DEFAULTS[k]} | dict(code.options)

    def module(self, axis_name: str | None = None) -> nn.Module:
        """`axis_name` is the mapped axis over which the model may share its statistics."""
        model, layer = self.code.model, self.code.layer
        offered = {"num_classes": self.num_classes, "axis_name": axis_name}
        own_layers = () if layer else ("implementation",)
        arguments = self._arguments(model, (*MODEL_SETTINGS, *own_layers))
        arguments |= {name: value for name, value in offered.items() if model.takes(name)}
        if layer:
            options = self._arguments(layer, LAYER_SETTINGS)
            arguments["layer"] = functools.partial(layer.target, **options)
        module = model.target(**arguments)
        if not isinstance(module, nn.Module):
            raise InputError(
                f"the model {model.name} must be a flax.linen module, and gives a "
                f"{type(module).__module__}.{type(module).__name__}"
            )
        return module

    def _mode(self, module: nn.Module, train: bool) -> dict[str, Any]:
        """The argument that tells the model whether it trains, if it has one."""
        others = list(inspect.signature(module.__call__).parameters.values())[1:]
        named = [p.name for p in others if p.name in _TRAIN_ARGUMENTS]
        if others and not named:
            raise InputError(
                f"the model {self.code.model.name} is called as model(images, train), and its "
                f"second argument is {others[0].name}; name it train"
            )
        return dict.fromkeys(named, train)

    def init(self, seed: Any) -> Variables:
        module, images = self.module(), jnp.zeros((1, *self.image_shape))
        with self._intercepted():
            variables = module.init(jax.random.key(seed), images, **self._mode(module, False))
        return {"params": {}, "batch_stats": {}, **nn.meta.unbox(variables)}

    def initial_variables(self, seed: int) -> Variables:
        """Compiled once for all runs of this network, whatever their seed, data and recipe."""
        kept = {name: getattr(self.config, name) for name in (*MODEL_SETTINGS, *LAYER_SETTINGS)}
        return _initializer(dataclasses.replace(self, config=Config(**kept)))(seed)

    @functools.cached_property
    def variable_shapes(self) -> Variables:
        return jax.eval_shape(self.init, 0)

    def scores(self, variables: Variables, images: jax.Array, **options: Any) -> Any:
        """Outside training. `options` are those of linen's `apply`."""
        module = self.module()
        with self._intercepted():
            return module.apply(variables, images, **self._mode(module, False), **options)

    def estimating_scores(
        self, variables: Variables, images: jax.Array, share: Any, axis_name: str | None = None
    ) -> tuple[jax.Array, Variables]:
        """As `scores`, with `batch_stats` into which these images have been merged at `share`."""
        frozen = (
            [] if self.code.model.is_ours else [p for p, n in self.batch_norms.items() if not n]
        )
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
        self, variables: Variables, images: jax.Array, key: jax.Array, axis_name: str | None = None
    ) -> tuple[jax.Array, Variables]:
        """The scores, and the new values of all variables but the parameters."""
        module = self.module(axis_name)

        def share_statistics(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            if isinstance(context.module, nn.BatchNorm) and context.module.axis_name is None:
                object.__setattr__(context.module, "axis_name", axis_name)
            return method(*args, **kwargs)

        with self._intercepted(), nn.intercept_methods(share_statistics):
            scores, state = module.apply(
                variables,
                images,
                **self._mode(module, True),
                rngs={"params": key},  # Linen draws dropout, and any other stream, from this one.
                mutable=[name for name in variables if name != "params"],
            )
        return scores, nn.meta.unbox(state)

    def loss(self, scores: jax.Array, labels: jax.Array) -> jax.Array:
        """One value an example."""
        loss = self.code.model.fact("loss", optax.softmax_cross_entropy_with_integer_labels)
        return loss(scores.astype(jnp.float32), labels)

    def probabilities(self, scores: jax.Array) -> jax.Array:
        convert = self.code.model.fact("probabilities", jax.nn.softmax)
        return convert(scores.astype(jnp.float32))

    def modules_in_order(self) -> list[tuple[str, ...]]:
        """The paths of the model and the modules within it, as they are first called."""
        paths: dict[tuple[str, ...], None] = {}

        def note(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            if context.module.scope is not None:
                paths[context.module.path] = None
            return method(*args, **kwargs)

        with nn.intercept_methods(note):
            jax.eval_shape(lambda: self.init(0))
        return list(paths)


@functools.lru_cache(maxsize=16)
def _initializer(network: Network) -> Any:
    # It runs once, and optimising the random numbers' code would take most of a short run's time.
    return jax.jit(network.init, compiler_options={"xla_backend_optimization_level": 1})
