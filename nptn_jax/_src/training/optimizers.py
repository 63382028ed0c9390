"""The optimisers and the schedules of their rate. All their numbers are run-time values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

DEFAULTS = {
    "sgd": {"learning_rate": 0.1, "weight_decay": 1e-5, "clip_norm": 1.0},
    "adam": {"learning_rate": 1e-3, "weight_decay": 0.0, "clip_norm": 0.0},
    "adamw": {"learning_rate": 1e-3, "weight_decay": 0.05, "clip_norm": 0.0},
}


class Rates(NamedTuple):
    """Each is a float32."""

    learning_rate: Any = 1.0
    weight_decay: Any = 0.0
    clip_norm: Any = 0.0
    total_steps: Any = 1.0
    warmup_steps: Any = 0.0


def _cosine(step: jax.Array, rates: Rates) -> jax.Array:
    done = (step - rates.warmup_steps) / jnp.maximum(1, rates.total_steps - rates.warmup_steps)
    return (1 + jnp.cos(jnp.pi * done.clip(0, 1))) / 2


def _steps(step: jax.Array, rates: Rates) -> jax.Array:
    half, three_quarters = (step >= rates.total_steps * share for share in (0.5, 0.75))
    return jnp.where(three_quarters, 0.01, jnp.where(half, 0.1, 1.0))


def _three_steps(step: jax.Array, rates: Rates) -> jax.Array:
    return _steps(step, rates) * jnp.where(step >= rates.total_steps / 4, 0.1, 1.0)


SCHEDULES: dict[str, Any] = {
    "step": _steps,
    "three_steps": _three_steps,
    "constant": lambda *_: 1.0,
    "cosine": _cosine,
}


class Optimizer(NamedTuple):
    """What is compiled into a step."""

    name: str
    schedule: str
    clips: bool = False
    penalizes: bool = False  # by L2, which AdamW does not

    def rate(self, rates: Rates, step: Any) -> jax.Array:
        step = jnp.asarray(step, jnp.float32)
        warmth = jnp.minimum(1, (step + 1) / jnp.maximum(1, rates.warmup_steps))
        return rates.learning_rate * SCHEDULES[self.schedule](step, rates) * warmth

    def build(self, rates: Rates, options_of: Callable[[tuple[str, ...]], Any]) -> Any:
        """`options_of(path)` is `Network.parameter_options`. Checkpoints name the stages."""

        def each(function: Callable[..., Any], *trees: Any) -> Any:
            def call(keys: Any, *leaves: Any) -> Any:
                path = tuple(str(key.key) for key in keys if hasattr(key, "key"))
                return function(path[-1], options_of(path), *leaves)

            return jax.tree.map_with_path(call, *trees)

        def decays(name: str, options: Any, leaf: jax.Array) -> bool:
            is_weight = leaf.ndim > 1 and not name.endswith("bias")
            return options["decay"] and (is_weight or self.name != "adamw")

        def rate(step: Any) -> jax.Array:
            return self.rate(rates, step)

        def mask(params: Any) -> Any:
            return each(decays, params)

        penalty = optax.add_decayed_weights(rates.weight_decay, mask)
        decay = penalty if self.penalizes else optax.identity()
        update = optax.sgd(rate, momentum=0.9) if self.name == "sgd" else optax.adam(rate)
        if self.name == "adamw":
            update = optax.adamw(rate, weight_decay=rates.weight_decay, mask=mask)
        clip = optax.clip_by_global_norm(rates.clip_norm) if self.clips else optax.identity()
        own = optax.stateless(lambda updates, _: each(lambda _, o, u: o["rate"] * u, updates))
        return optax.named_chain(("clip", clip), ("decay", decay), ("update", update), ("own", own))
