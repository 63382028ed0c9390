"""What one run computes on one device: a training step, and a batch of scoring.

Nothing here knows of other runs or of files. calls.py maps these functions over runs and devices.
"""

import functools
from collections.abc import Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from nptn_jax._src.layers import batch_statistics
from nptn_jax._src.models.network import Network, Variables, normalize
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.scoring import predictions
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.training.optimizers import Number, Optimizer, Rates
from nptn_jax._src.transformations import augmentation
from nptn_jax._src.transformations.augmentation import Augmentation

# By name, sums over images: of the "loss", the "errors" and the "images" themselves, and of each
# value that the model sows, such as "losses/penalty".
Measurements = dict[str, Number]
_AUGMENTATION_STREAM, _MODEL_STREAM = 1, 2  # of a seed's random numbers


class Program(NamedTuple):
    """The choices that are compiled into a run's training step."""

    network: Network
    optimizer: Optimizer
    label_smoothing: float
    freezes_statistics: bool

    @classmethod
    def of(cls, spec: RunSpec) -> "Program":
        config = spec.config
        optimizer = Optimizer(config.optimizer, config.schedule, bool(config.clip_norm))
        is_frozen = config.batch_statistics == "frozen"
        return cls(spec.network, optimizer, config.label_smoothing, is_frozen)


class Recipe(NamedTuple):
    """The numbers that a training step takes at run time, so the runs of a cohort may differ."""

    seed: Number
    steps_per_epoch: Number
    rates: Rates
    augmentations: list[Augmentation]  # in the order in which they are applied
    mean: Number  # of each channel
    deviation: Number
    class_weights: Number

    @classmethod
    def of(cls, spec: RunSpec, also: Collection[str] = ()) -> "Recipe":
        """Collects a run's numbers.

        `also` names the paper's transformations that other members of the run's cohort use.
        """
        config = spec.config
        warmup_steps = round(config.warmup_epochs * spec.steps_per_epoch)
        numbers = config.learning_rate, config.weight_decay, config.clip_norm
        rates = Rates(*np.array([*numbers, spec.total_steps, warmup_steps], np.float32))
        weights = np.ones(len(spec.class_names), np.float32)
        if config.balance == "weights":
            counts = np.array(spec.class_counts)
            weights[:] = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
        return cls(
            np.array(config.seed, np.int32),
            np.array(spec.steps_per_epoch, np.int32),
            rates,
            [*augmentation.of_the_paper(spec.papers_training_ranges, also), spec.augmentation],
            np.array(spec.mean, np.float32),
            np.array(spec.deviation, np.float32),
            weights,
        )

    def with_augment(self, augment: Augmentation) -> "Recipe":
        """Replaces the last augmentation, which is that of the setting `augment`."""
        return self._replace(augmentations=[*self.augmentations[:-1], augment])


class TrainState(NamedTuple):
    """All that a step changes, and so all that a checkpoint holds of a run."""

    variables: Variables  # the model's "params", "batch_stats" and any other collections
    optimizer: optax.OptState
    step: Number
    sums: Measurements  # over the epoch so far


class Batch(NamedTuple):
    """One device's share of a batch: b examples. It may lead with an axis of several batches."""

    rows: Number  # (b,): where each example is in the images that come with the batch
    labels: Number  # (b,)
    ids: Number  # (b,): each example's number in its part, or -1 for padding


def pixels_of(images: jax.Array, batch: Batch, network: Network) -> jax.Array:
    """Looks up a batch's pixels (b, H, W, C), from 0 to 255.

    `images` (any, H * W * C) are uint8 or uint16. They are flat, so that a TPU does not pad them.
    """
    packed = images[batch.rows].reshape(-1, *network.image_shape)
    steps_of_a_grey_level = 1 if packed.dtype == jnp.uint8 else 65535 // 255
    return packed.astype(jnp.float32) / steps_of_a_grey_level


def empty_sums(network: Network) -> Measurements:
    _, _, sown = network.training_shapes
    names = ["loss", "errors", "images", *sown]
    return {name: np.zeros((), np.float32) for name in names}


def initial_state(spec: RunSpec, variables: Variables) -> TrainState:
    """Returns the state before the first step, on the host. Every optimiser starts from zeros."""
    optimizer = Program.of(spec).optimizer.build(
        Recipe.of(spec).rates, spec.network.parameter_options
    )
    shapes = jax.eval_shape(optimizer.init, variables["params"])
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return TrainState(variables, zeros, np.zeros((), np.int32), empty_sums(spec.network))


def augmented(recipe: Recipe, epoch: Number, pixels: jax.Array, ids: Number) -> jax.Array:
    """Transforms training images. What an image gets depends on the seed, the epoch and its id."""
    stream = jax.random.fold_in(jax.random.key(recipe.seed), _AUGMENTATION_STREAM)
    keys = augmentation.keys_of(jax.random.fold_in(stream, epoch), jnp.asarray(ids))
    return augmentation.apply(recipe.augmentations, pixels, keys)


def objective(
    params: optax.Params,
    program: Program,
    recipe: Recipe,
    state: TrainState,
    inputs: jax.Array,
    batch: Batch,
    axis_name: str | None,
) -> tuple[jax.Array, tuple[Measurements, Variables]]:
    """Returns the number that training minimises, on the normalised images `inputs`.

    With it come the batch's measurements, and the new values of the model's other variables. The
    measured loss is the plain one, without smoothing, class weights or penalties.
    """
    network, count = program.network, len(batch.ids)
    stream = jax.random.fold_in(jax.random.key(recipe.seed), _MODEL_STREAM)
    key = jax.random.fold_in(stream, state.step)
    with batch_statistics.frozen(program.freezes_statistics):
        scores, updated, sown = network.training_scores(
            state.variables | {"params": params}, inputs, key, jnp.asarray(batch.ids), axis_name
        )
    losses = network.loss(scores, jnp.asarray(batch.labels))
    measurements: Measurements = {
        "loss": losses.sum(),
        "errors": jnp.sum(scores.argmax(axis=-1) != batch.labels, dtype=jnp.float32),
        "images": jnp.float32(count),
        **{name: count * value for name, value in sown.items()},
    }
    if share := program.label_smoothing:
        over_all_classes = -jax.nn.log_softmax(scores.astype(jnp.float32)).mean(axis=-1)
        losses = (1 - share) * losses + share * over_all_classes
    weighted = losses * recipe.class_weights[batch.labels]
    penalties = sum(value for name, value in sown.items() if name.startswith("losses/"))
    return weighted.mean() + penalties, (measurements, updated)


def train_step(
    program: Program,
    recipe: Recipe,
    state: TrainState,
    images: jax.Array,
    batch: Batch,
    axis_name: str | None,
) -> TrainState:
    """Takes one step of training. `axis_name` names the devices that share the batch, if any do."""
    network, params = program.network, state.variables["params"]

    # Look the images up, augment them and normalise them.
    epoch = state.step // recipe.steps_per_epoch
    pixels = augmented(recipe, epoch, pixels_of(images, batch, network), batch.ids)
    inputs = normalize(pixels, recipe.mean, recipe.deviation)

    # Differentiate the objective, and combine the shares of all devices.
    gradients, (measurements, updated) = jax.grad(objective, has_aux=True)(
        params, program, recipe, state, inputs, batch, axis_name
    )
    if axis_name:
        gradients = jax.lax.pmean(gradients, axis_name)
        measurements = jax.lax.psum(measurements, axis_name)

    # Update the weights.
    optimizer = program.optimizer.build(recipe.rates, network.parameter_options)
    with jax.numpy_dtype_promotion("standard"):  # Optax mixes its step count with floats.
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
    return TrainState(
        state.variables | updated | {"params": optax.apply_updates(params, updates)},
        optimizer_state,
        state.step + 1,
        jax.tree.map(jnp.add, state.sums, measurements),
    )


def train_steps(
    program: Program,
    recipe: Recipe,
    state: TrainState,
    images: jax.Array,
    batches: Batch,
    axis_name: str | None,
) -> TrainState:
    """Takes a step on each of K batches. A batch of padding leaves the state as it was.

    Padding fills the last call of an epoch, and the calls of a run that waits for its cohort.
    """
    count = len(batches.ids)
    is_alone = axis_name is not None  # Only a run that is alone splits its batch.
    may_be_padding = count > 1 or not is_alone

    def step(state: TrainState, batch: Batch) -> tuple[TrainState, None]:
        stepped = train_step(program, recipe, state, images, batch, axis_name)
        if may_be_padding:
            stepped = jax.tree.map(functools.partial(jnp.where, batch.ids[0] >= 0), stepped, state)
        return stepped, None

    if count == 1:  # Even in an unrolled scan, a CPU differentiates convolutions 40 times slower.
        return step(state, jax.tree.map(lambda array: array[0], batches))[0]
    # The number of steps is a constant: a GPU would else report to the host after each.
    return jax.lax.scan(step, state, batches)[0]


class ScoringProgram(NamedTuple):
    """The choices that are compiled into a run's scoring."""

    network: Network
    estimates_statistics: bool

    @classmethod
    def of(cls, spec: RunSpec) -> "ScoringProgram":
        has_statistics = bool(spec.network.variable_shapes["batch_stats"])
        return cls(spec.network, has_statistics and spec.config.batch_statistics == "estimated")


class ScoringRecipe(NamedTuple):
    """The numbers that scoring takes at run time."""

    augmentations: list[Augmentation]  # the paper's rotation and shift of the test images
    mean: Number
    deviation: Number

    @classmethod
    def of(cls, spec: RunSpec, also: Collection[str] = ()) -> "ScoringRecipe":
        """Collects a run's numbers. `also` is as in `Recipe.of`."""
        mean, deviation = np.array([spec.mean, spec.deviation], np.float32)
        return cls(augmentation.of_the_paper(spec.test_ranges, also), mean, deviation)


def score_batches(
    program: ScoringProgram,
    recipe: ScoringRecipe,
    variables: Variables,
    images: jax.Array,
    batches: Batch,
    shares: jax.Array,
    axis_name: str | None,
) -> tuple[Variables, Predictions]:
    """Returns BatchNorm's statistics, and the predictions (K, B) for K batches.

    Each batch is first merged into the statistics by its share (K,), which is 0 for held-out
    images. So estimating and scoring are one program, which is compiled once.
    """
    network = program.network

    def step(
        statistics: Variables, given: tuple[Batch, jax.Array]
    ) -> tuple[Variables, Predictions]:
        batch, share = given
        pixels = pixels_of(images, batch, network)
        pixels = augmentation.for_testing(recipe.augmentations, pixels, jnp.asarray(batch.ids))
        inputs = normalize(pixels, recipe.mean, recipe.deviation)
        current = variables | {"batch_stats": statistics}
        if program.estimates_statistics:
            scores, statistics = network.estimating_scores(current, inputs, share, axis_name)
        else:
            scores = network.scores(current, inputs)
        return statistics, predictions.from_scores(network, scores, jnp.asarray(batch.labels))

    statistics, found = jax.lax.scan(
        step, variables["batch_stats"], (batches, shares), unroll=len(shares) == 1
    )
    if axis_name:
        found = jax.lax.all_gather(found, axis_name, axis=1, tiled=True)
    return statistics, found
