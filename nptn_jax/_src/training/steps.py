"""What one device computes: the initial state, and runs of training and evaluation steps."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from nptn_jax._src.data import augment
from nptn_jax._src.models.build import init_variables
from nptn_jax._src.runs.spec import Spec

AXIS = "devices"

# params, batch_stats, optimizer, step, and totals: the epoch's sums of loss, errors and examples.
State = dict[str, Any]


class Batches(NamedTuple):
    """One device's share of K batches of b images."""

    images: Any  # (any, H * W * C) uint8; flat, so that a TPU neither pads nor rearranges them
    rows: Any  # (K, b): where in `images` each example is
    labels: Any  # (K, b)
    ids: Any  # (K, b): each example's number in its part, or -1 for padding

    def pixels(self, i: Any, image_shape: tuple[int, ...]) -> jax.Array:
        """The i-th batch's images (b, H, W, C)."""
        return self.images[self.rows[i]].reshape(-1, *image_shape)


def learning_rate(spec: Spec) -> optax.Schedule:
    steps, rate = spec.total_steps, spec.config.learning_rate
    assert rate is not None
    drops = {} if spec.config.schedule == "constant" else {-(-steps * i // 4): 0.1 for i in (2, 3)}
    return optax.piecewise_constant_schedule(rate, drops)


def _optimizer(spec: Spec) -> optax.GradientTransformation:
    config, rate = spec.config, learning_rate(spec)
    return optax.named_chain(
        (
            "clip",
            optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        ),
        (
            "decay",
            optax.add_decayed_weights(config.weight_decay)
            if config.weight_decay
            else optax.identity(),
        ),
        (
            "update",
            optax.sgd(rate, momentum=0.9) if config.optimizer == "sgd" else optax.adam(rate),
        ),
    )


def initial_state(spec: Spec, seed: Any) -> State:
    variables = init_variables(spec.model(), seed, spec.image_shape)
    optimizer = _optimizer(spec).init(variables["params"])
    totals, step = jnp.zeros(3, jnp.float32), jnp.zeros((), jnp.int32)
    return {**variables, "optimizer": optimizer, "step": step, "totals": totals}


def _totals(losses: jax.Array, scores: jax.Array, labels: jax.Array, real: jax.Array) -> jax.Array:
    wrong = (scores.argmax(axis=-1) != labels).astype(jnp.float32)
    return jnp.where(real[None], jnp.stack([losses, wrong, jnp.ones_like(wrong)]), 0).sum(axis=1)


def _repeat(step: Callable[[Any, Any], Any], batches: Batches, carry: Any) -> Any:
    """The trip count is a constant: a GPU would else report to the host at every step."""
    count = len(batches.ids)
    return step(0, carry) if count == 1 else jax.lax.fori_loop(0, count, step, carry)


def train_steps(spec: Spec, state: State, seed: jax.Array, batches: Batches) -> State:
    model, optimizer = spec.model(AXIS), _optimizer(spec)
    augmentation_key = jax.random.fold_in(jax.random.key(seed), 1)

    def step(i: jax.Array, state: State) -> State:
        labels, ids = batches.labels[i], batches.ids[i]
        key = jax.random.fold_in(augmentation_key, state["step"] // spec.steps_per_epoch)
        images = augment.for_training(spec.config, key, batches.pixels(i, spec.image_shape), ids)

        def mean_loss(params: Any) -> tuple[jax.Array, Any]:
            variables = {"params": params, "batch_stats": state["batch_stats"]}
            scores, updated = model.apply(
                variables, spec.normalize(images), True, mutable="batch_stats"
            )
            losses = model.loss(scores, labels)
            return losses.mean(), (
                _totals(losses, scores, labels, ids >= 0),
                updated["batch_stats"],
            )

        gradients, (totals, batch_stats) = jax.grad(mean_loss, has_aux=True)(state["params"])
        gradients = jax.lax.pmean(gradients, AXIS)
        updates, optimizer_state = optimizer.update(gradients, state["optimizer"], state["params"])
        stepped = {
            "params": optax.apply_updates(state["params"], updates),
            "batch_stats": batch_stats,
            "optimizer": optimizer_state,
            "step": state["step"] + 1,
            "totals": state["totals"] + jax.lax.psum(totals, AXIS),
        }
        if len(batches.ids) == 1:
            return stepped
        # A step of padding, at the end of an epoch's last call, leaves the state as it was.
        return jax.tree.map(functools.partial(jnp.where, ids[0] >= 0), stepped, state)

    return _repeat(step, batches, state)


def evaluate_steps(spec: Spec, variables: State, batches: Batches) -> jax.Array:
    """The totals (K, 3) of each batch, over all devices."""
    model = spec.model()

    def step(i: jax.Array, totals: jax.Array) -> jax.Array:
        labels, ids = batches.labels[i], batches.ids[i]
        images = augment.for_testing(spec.config, batches.pixels(i, spec.image_shape), ids)
        scores: Any = model.apply(variables, spec.normalize(images))
        return totals.at[i].set(_totals(model.loss(scores, labels), scores, labels, ids >= 0))

    totals = jnp.zeros((len(batches.ids), 3), jnp.float32)
    return jax.lax.psum(_repeat(step, batches, totals), AXIS)
