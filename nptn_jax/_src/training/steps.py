"""What one device computes: the initial state, and runs of training and evaluation steps."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from nptn_jax._src.layers import batch_statistics
from nptn_jax._src.models.network import Network, normalize
from nptn_jax._src.runs import evaluator
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.training.optimizers import Optimizer, Rates
from nptn_jax._src.transformations import augmentation

AXIS = "devices"

# The model's variables, and under these keys: the optimiser's state; the step; the epoch's sums of
# loss, errors and examples; and its sums of what the model sows.
State = dict[str, Any]
_NOT_VARIABLES = ("optimizer", "step", "totals", "sown")


class Scoring(NamedTuple):
    """All that is compiled into the scoring of a run."""

    network: Network
    in_testing: tuple[float, int]
    estimates_statistics: bool


class Program(NamedTuple):
    """All that is compiled into a run's steps. Runs with equal programs share compilations."""

    network: Network
    optimizer: Optimizer
    augmentation: augmentation.Augmentation
    own_code: str | None  # the checksum of a user's transformations
    in_training: tuple[float, int, bool]  # the arguments of `as_in_the_paper`
    in_testing: tuple[float, int]
    label_smoothing: float
    estimates_statistics: bool
    freezes_statistics: bool

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.network, self.in_testing, self.estimates_statistics)


class Values(NamedTuple):
    """The numbers that a program takes at run time."""

    seed: Any
    steps_per_epoch: Any
    rates: Rates
    ranges: Any  # of the augmentation's transformations
    mean: Any
    deviation: Any
    class_weights: Any  # or None


def program_of(spec: RunSpec) -> tuple[Program, Values]:
    config, network = spec.config, spec.network
    drawn, ranges = augmentation.of(spec.ranges, spec.image_shape, spec.fill)
    penalizes = bool(config.weight_decay) and config.optimizer != "adamw"
    program = Program(
        network,
        Optimizer(config.optimizer, config.schedule, bool(config.clip_norm), penalizes),
        drawn if drawn.transformations else augmentation.Augmentation(),
        spec.checksums.get("augment"),
        (config.rotation, config.translation + config.train_shift, config.flip),
        (config.rotation, config.translation),
        config.label_smoothing,
        config.batch_statistics == "estimated" and bool(network.variable_shapes["batch_stats"]),
        config.batch_statistics == "frozen",
    )
    warmup = round(config.warmup_epochs * spec.steps_per_epoch)
    rates = config.learning_rate, config.weight_decay, config.clip_norm, spec.total_steps, warmup
    seed, steps_per_epoch = np.int32(config.seed), np.int32(spec.steps_per_epoch)
    counts, weights = np.array(spec.class_counts), None
    if config.balance == "weights":
        weights = np.float32(counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1))
    mean, deviation = np.array([spec.mean, spec.deviation], np.float32)
    return program, Values(
        seed, steps_per_epoch, Rates(*map(np.float32, rates)), ranges, mean, deviation, weights
    )


class Batches(NamedTuple):
    """One device's share of K batches of b images."""

    images: Any  # (any, H * W * C) uint8 or uint16; flat, so that a TPU does not pad them
    rows: Any  # (K, b): where in `images` each example is
    labels: Any  # (K, b)
    ids: Any  # (K, b): each example's number in its part, or -1 for padding

    def pixels(self, i: Any, image_shape: tuple[int, ...]) -> jax.Array:
        """The i-th batch's images (b, H, W, C), from 0 to 255."""
        images = self.images[self.rows[i]].reshape(-1, *image_shape)
        return images.astype(jnp.float32) / (1 if images.dtype == jnp.uint8 else 257)


def initial_state(program: Program, variables: State) -> State:
    optimizer = program.optimizer.build(Rates(), program.network.parameter_options)
    state = {"optimizer": optimizer.init(variables["params"]), "step": jnp.zeros((), jnp.int32)}
    return variables | state | empty_sums(program)


def empty_sums(program: Program) -> State:
    sown = dict.fromkeys(program.network.training_shapes[2], np.float32(0))
    return {"totals": np.zeros(3, np.float32), "sown": sown}


def state_shapes(program: Program) -> State:
    return jax.eval_shape(
        functools.partial(initial_state, program), program.network.variable_shapes
    )


def variables_of(state: State) -> State:
    return {name: values for name, values in state.items() if name not in _NOT_VARIABLES}


def for_training(
    program: Program, values: Values, epoch: Any, pixels: jax.Array, ids: jax.Array
) -> jax.Array:
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(values.seed), 1), epoch)
    keys = augmentation.keys_of(key, ids)
    pixels = augmentation.as_in_the_paper(pixels, keys, *program.in_training)
    return program.augmentation(pixels, keys, values.ranges)


def train_steps(program: Program, state: State, values: Values, batches: Batches) -> State:
    network, count = program.network, len(batches.ids)
    optimizer = program.optimizer.build(values.rates, network.parameter_options)
    model_key = jax.random.fold_in(jax.random.key(values.seed), 2)

    def step(i: Any, state: State) -> State:
        labels, ids, number = batches.labels[i], batches.ids[i], state["step"]
        pixels = batches.pixels(i, network.image_shape)
        pixels = for_training(program, values, number // values.steps_per_epoch, pixels, ids)
        images = normalize(pixels, values.mean, values.deviation)
        key = jax.random.fold_in(model_key, number)

        def objective(params: Any) -> tuple[jax.Array, Any]:
            variables = variables_of(state) | {"params": params}
            with batch_statistics.frozen(program.freezes_statistics):
                scores, updated, sown = network.training_scores(variables, images, key, ids, AXIS)
            losses = network.loss(scores, labels)
            wrong = (scores.argmax(axis=-1) != labels).astype(jnp.float32)
            sums: State = {"totals": jnp.stack([losses.sum(), wrong.sum(), jnp.float32(len(ids))])}
            if share := program.label_smoothing:
                spread = -jax.nn.log_softmax(jnp.float32(scores)).mean(axis=-1)
                losses = (1 - share) * losses + share * spread
            if values.class_weights is not None:
                losses *= values.class_weights[labels]
            added = sum(value for name, value in sown.items() if name.startswith("losses/"))
            sums["sown"] = {name: len(ids) * value for name, value in sown.items()}
            return losses.mean() + added, (sums, updated)

        gradients, (sums, updated) = jax.grad(objective, has_aux=True)(state["params"])
        gradients, sums = jax.lax.pmean(gradients, AXIS), jax.lax.psum(sums, AXIS)
        with jax.numpy_dtype_promotion("standard"):  # Optax mixes its step count with floats.
            updates, optimizer_state = optimizer.update(
                gradients, state["optimizer"], state["params"]
            )
        stepped = {
            **state,
            **updated,
            **jax.tree.map(jnp.add, sums, {name: state[name] for name in sums}),
            "params": optax.apply_updates(state["params"], updates),
            "optimizer": optimizer_state,
            "step": number + 1,
        }
        if count == 1:
            return stepped
        # A step of padding, at the end of an epoch's last call, leaves the state as it was.
        return jax.tree.map(functools.partial(jnp.where, ids[0] >= 0), stepped, state)

    # The trip count is a constant: a GPU would else report to the host at every step.
    return step(0, state) if count == 1 else jax.lax.fori_loop(0, count, step, state)


def evaluate_steps(
    program: Scoring, variables: State, values: Values, batches: Batches, shares: jax.Array
) -> tuple[Any, evaluator.Predictions]:
    """BatchNorm's statistics, and the predictions (K, B) of all devices.

    Each batch is first merged into those by its share (K,), which is 0 for held-out images. So
    estimating and scoring are one program, which is compiled once.
    """
    network = program.network

    def step(statistics: Any, i: Any) -> Any:
        pixels = batches.pixels(i, network.image_shape)
        pixels = evaluator.for_testing(pixels, batches.ids[i], *program.in_testing)
        images = normalize(pixels, values.mean, values.deviation)
        given = variables | {"batch_stats": statistics}, images
        if program.estimates_statistics:
            scores, statistics = network.estimating_scores(*given, shares[i], AXIS)
        else:
            scores = network.scores(*given)
        return statistics, evaluator.predictions(network, scores, batches.labels[i])

    count = len(batches.ids)
    statistics, found = jax.lax.scan(
        step, variables["batch_stats"], jnp.arange(count), unroll=count == 1
    )
    return statistics, jax.lax.all_gather(found, AXIS, axis=1, tiled=True)
