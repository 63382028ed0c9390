"""The optimisers and the schedules of their rate. All their numbers are run-time values."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

Number = jax.Array | np.ndarray  # a float32 scalar, on a device or on the host
ParameterOptions = Mapping[str, Any]  # as `Network.parameter_options` returns them


class Rates(NamedTuple):
    """The numbers of one run's optimiser."""

    learning_rate: Number
    weight_decay: Number
    clip_norm: Number
    total_steps: Number
    warmup_steps: Number


def _cosine(step: Number, rates: Rates) -> Number:
    xp = step.__array_namespace__()
    done = (step - rates.warmup_steps) / xp.maximum(1, rates.total_steps - rates.warmup_steps)
    return (1 + xp.cos(np.pi * done.clip(0, 1))) / 2


def _steps(step: Number, rates: Rates) -> Number:
    xp = step.__array_namespace__()
    half, three_quarters = (step >= rates.total_steps * share for share in (0.5, 0.75))
    return xp.where(three_quarters, 0.01, xp.where(half, 0.1, 1.0))


def _three_steps(step: Number, rates: Rates) -> Number:
    xp = step.__array_namespace__()
    return _steps(step, rates) * xp.where(step >= rates.total_steps / 4, 0.1, 1.0)


# Each returns the factor on the rate at a step, in NumPy or JAX as the step is given.
SCHEDULES: dict[str, Callable[[Number, Rates], Number | float]] = {
    "step": _steps,
    "three_steps": _three_steps,
    "constant": lambda *_: 1.0,
    "cosine": _cosine,
}


class Optimizer(NamedTuple):
    """The choices of an optimiser that are compiled into a step."""

    name: str
    schedule: str
    clips: bool = False

    def rate(self, rates: Rates, step: Number) -> Number:
        """Returns the learning rate of a step, which counts from 0."""
        step = step.astype(np.float32)
        xp = step.__array_namespace__()
        warmth = xp.minimum(1, (step + 1) / xp.maximum(1, rates.warmup_steps))
        return rates.learning_rate * SCHEDULES[self.schedule](step, rates) * warmth

    def build(
        self, rates: Rates, options_of: Callable[[tuple[str, ...]], ParameterOptions]
    ) -> optax.GradientTransformation:
        """Builds the Optax chain. Checkpoints name its stages, so their names must stay."""

        def each(function: Callable[..., Any], *trees: Any) -> Any:
            def call(keys: Any, *leaves: Any) -> Any:
                path = tuple(str(key.key) for key in keys if hasattr(key, "key"))
                return function(path[-1], options_of(path), *leaves)

            return jax.tree.map_with_path(call, *trees)

        def decays(name: str, options: ParameterOptions, leaf: jax.Array) -> bool:
            is_weight = leaf.ndim > 1 and not name.endswith("bias")
            return options["decay"] and (is_weight or self.name != "adamw")

        def rate(step: jax.Array) -> Number:
            return self.rate(rates, step)

        def mask(params: optax.Params) -> optax.Params:
            return each(decays, params)

        decay = optax.add_decayed_weights(rates.weight_decay, mask)  # an L2 penalty
        update = optax.sgd(rate, momentum=0.9) if self.name == "sgd" else optax.adam(rate)
        if self.name == "adamw":
            decay = optax.identity()
            update = optax.adamw(rate, weight_decay=rates.weight_decay, mask=mask)
        clip = optax.clip_by_global_norm(rates.clip_norm) if self.clips else optax.identity()
        own = optax.stateless(lambda updates, _: each(lambda _, o, u: o["rate"] * u, updates))
        return optax.named_chain(("clip", clip), ("decay", decay), ("update", update), ("own", own))
