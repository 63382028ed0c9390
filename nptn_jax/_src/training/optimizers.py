"""The optimisers and the schedules of their rate."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from nptn_jax._src.runs.spec import Spec


class Optimizer(NamedTuple):
    """`make(rate, weight_decay)` gives its "decay" and "update" stages."""

    make: Callable[[optax.Schedule, float], tuple[Any, Any]]
    defaults: dict[str, Any]


def _penalty(weight_decay: float) -> Any:
    return optax.add_decayed_weights(weight_decay) if weight_decay else optax.identity()


def _is_weight(params: Any) -> Any:
    """AdamW leaves biases and scales undecayed."""
    return jax.tree.map_with_path(
        lambda path, leaf: leaf.ndim > 1 and not str(path[-1].key).endswith("bias"), params
    )


OPTIMIZERS = {
    "sgd": Optimizer(
        lambda rate, decay: (_penalty(decay), optax.sgd(rate, momentum=0.9)),
        {"learning_rate": 0.1, "weight_decay": 1e-5, "clip_norm": 1.0},
    ),
    "adam": Optimizer(
        lambda rate, decay: (_penalty(decay), optax.adam(rate)),
        {"learning_rate": 1e-3, "weight_decay": 0.0, "clip_norm": 0.0},
    ),
    "adamw": Optimizer(
        lambda rate, decay: (
            optax.identity(),
            optax.adamw(rate, weight_decay=decay, mask=_is_weight),
        ),
        {"learning_rate": 1e-3, "weight_decay": 0.05, "clip_norm": 0.0},
    ),
}
# From the highest rate, the run's steps, and those of them that warm up.
SCHEDULES: dict[str, Callable[[float, int, int], optax.Schedule]] = {
    "step": lambda rate, steps, _: optax.piecewise_constant_schedule(
        rate, {-(-steps * quarters // 4): 0.1 for quarters in (2, 3)}
    ),
    "constant": lambda rate, *_: optax.constant_schedule(rate),
    "cosine": lambda rate, steps, warmup: optax.join_schedules(
        [optax.constant_schedule(rate), optax.cosine_decay_schedule(rate, max(1, steps - warmup))],
        [warmup],
    ),
}


def learning_rate(spec: Spec) -> optax.Schedule:
    config = spec.config
    warmup = round(config.warmup_epochs * spec.steps_per_epoch)
    schedule = SCHEDULES[config.schedule](config.learning_rate, spec.total_steps, warmup)
    if not warmup:
        return schedule
    return lambda step: schedule(step) * jnp.minimum(1, jnp.float32(step + 1) / warmup)


def optimizer(spec: Spec) -> optax.GradientTransformation:
    """Checkpoints name the state by these stages."""
    config = spec.config
    clip = optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity()
    decay, update = OPTIMIZERS[config.optimizer].make(learning_rate(spec), config.weight_decay)
    return optax.named_chain(("clip", clip), ("decay", decay), ("update", update))
