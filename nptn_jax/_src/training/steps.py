"""What one device computes: the initial state, and runs of training and evaluation steps."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from nptn_jax._src.data import augment
from nptn_jax._src.runs.spec import Spec
from nptn_jax._src.training import optimizers

AXIS = "devices"

# The model's variables, with optimizer, step, and totals: the epoch's sums of loss, errors and
# examples.
State = dict[str, Any]


class Batches(NamedTuple):
    """One device's share of K batches of b images."""

    images: Any  # (any, H * W * C) uint8 or uint16; flat, so that a TPU does not pad them
    rows: Any  # (K, b): where in `images` each example is
    labels: Any  # (K, b)
    ids: Any  # (K, b): each example's number in its part, or -1 for padding

    def pixels(self, i: Any, image_shape: tuple[int, ...]) -> jax.Array:
        """The i-th batch's images (b, H, W, C), from 0 to 255."""
        images = self.images[self.rows[i]].reshape(-1, *image_shape)
        return images if images.dtype == jnp.uint8 else images.astype(jnp.float32) / 257


def initial_state(spec: Spec, variables: State) -> State:
    optimizer = optimizers.optimizer(spec).init(variables["params"])
    totals, step = jnp.zeros(3, jnp.float32), jnp.zeros((), jnp.int32)
    return {**variables, "optimizer": optimizer, "step": step, "totals": totals}


def state_shapes(spec: Spec) -> State:
    return jax.eval_shape(functools.partial(initial_state, spec), spec.network.variable_shapes)


def variables_of(state: State) -> State:
    return {k: v for k, v in state.items() if k not in ("optimizer", "step", "totals")}


def _totals(losses: jax.Array, scores: jax.Array, labels: jax.Array, real: jax.Array) -> jax.Array:
    wrong = (scores.argmax(axis=-1) != labels).astype(jnp.float32)
    return jnp.where(real[None], jnp.stack([losses, wrong, jnp.ones_like(wrong)]), 0).sum(axis=1)


def _repeat(step: Callable[[Any, Any], Any], batches: Batches, carry: Any) -> Any:
    """The trip count is a constant: a GPU would else report to the host at every step."""
    count = len(batches.ids)
    return step(0, carry) if count == 1 else jax.lax.fori_loop(0, count, step, carry)


def train_steps(spec: Spec, state: State, seed: jax.Array, batches: Batches) -> State:
    network, optimizer = spec.network, optimizers.optimizer(spec)
    augmentation_key = jax.random.fold_in(jax.random.key(seed), 1)
    dropout_key = jax.random.fold_in(jax.random.key(seed), 2)

    def step(i: jax.Array, state: State) -> State:
        labels, ids = batches.labels[i], batches.ids[i]
        key = jax.random.fold_in(augmentation_key, state["step"] // spec.steps_per_epoch)
        images = augment.for_training(spec.config, key, batches.pixels(i, spec.image_shape), ids)

        key = jax.random.fold_in(jax.random.fold_in(dropout_key, state["step"]), ids[0])

        def objective(params: Any) -> tuple[jax.Array, Any]:
            variables = variables_of(state) | {"params": params}
            scores, updated = network.training_scores(variables, spec.normalize(images), key, AXIS)
            losses = network.loss(scores, labels)
            totals, mean = _totals(losses, scores, labels, ids >= 0), losses.mean()
            if share := spec.config.label_smoothing:
                mean = (1 - share) * mean - share * jax.nn.log_softmax(jnp.float32(scores)).mean()
            return mean, (totals, updated)

        gradients, (totals, updated) = jax.grad(objective, has_aux=True)(state["params"])
        gradients = jax.lax.pmean(gradients, AXIS)
        with jax.numpy_dtype_promotion("standard"):  # Optax mixes its step count with floats.
            updates, optimizer_state = optimizer.update(
                gradients, state["optimizer"], state["params"]
            )
        stepped = {
            **state,
            **updated,
            "params": optax.apply_updates(state["params"], updates),
            "optimizer": optimizer_state,
            "step": state["step"] + 1,
            "totals": state["totals"] + jax.lax.psum(totals, AXIS),
        }
        if len(batches.ids) == 1:
            return stepped
        # A step of padding, at the end of an epoch's last call, leaves the state as it was.
        return jax.tree.map(functools.partial(jnp.where, ids[0] >= 0), stepped, state)

    return _repeat(step, batches, state)


def estimates_statistics(spec: Spec) -> bool:
    has_any = bool(spec.network.variable_shapes["batch_stats"])
    return has_any and spec.config.batch_statistics == "estimated"


def evaluate_steps(
    spec: Spec, variables: State, batches: Batches, shares: jax.Array
) -> tuple[jax.Array, Any]:
    """The totals (K, 3) of each batch over all devices, and BatchNorm's statistics.

    Each batch is first merged into those by its share (K,), which is 0 for held-out images. So
    estimating and scoring are one program, which is compiled once.
    """
    network = spec.network

    def step(i: jax.Array, carry: Any) -> Any:
        (totals, statistics), labels, ids = carry, batches.labels[i], batches.ids[i]
        images = augment.for_testing(spec.config, batches.pixels(i, spec.image_shape), ids)
        given = variables | {"batch_stats": statistics}, spec.normalize(images)
        if estimates_statistics(spec):
            scores, statistics = network.estimating_scores(*given, shares[i], AXIS)
        else:
            scores = network.scores(*given)
        losses = network.loss(scores, labels)
        return totals.at[i].set(_totals(losses, scores, labels, ids >= 0)), statistics

    start = jnp.zeros((len(batches.ids), 3), jnp.float32), variables["batch_stats"]
    totals, statistics = _repeat(step, batches, start)
    return jax.lax.psum(totals, AXIS), statistics
