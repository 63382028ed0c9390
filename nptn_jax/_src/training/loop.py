"""The training loop, as two functions: `start` and `advance`.

They write no file and keep nothing. `advance` takes a cohort from one position to the next, and
yields events on the way. launch/driver.py listens to those, and records what it hears.

The order of the examples and their augmentation follow from the seed and the step. So a run is the
same wherever it halts, and whichever other runs are in its cohort.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.training import steps
from nptn_jax._src.training.cohort import Cohort
from nptn_jax._src.training.feed import PADDING, Request, side_by_side
from nptn_jax._src.training.scorer import Stopped
from nptn_jax._src.training.steps import Recipe, TrainState
from nptn_jax._src.transformations.augmentation import Augmentation

HeldOut = dict[str, Predictions]  # by the part's name: "validation" or "test"


@dataclasses.dataclass(frozen=True)
class Position:
    """Where a cohort stands. `advance` reuses its arrays' memory, so it serves only once.

    Attributes:
        state, recipes: Of all members, on the devices.
        steps, epochs: How many each member has finished.
        active: The numbers of the members that still train.
        statistics_fit: Whether BatchNorm's statistics were estimated after the last step.
    """

    state: TrainState
    recipes: Recipe
    steps: tuple[int, ...]
    epochs: tuple[int, ...]
    active: frozenset[int]
    statistics_fit: bool = False

    def without(self, *members: int) -> "Position":
        return dataclasses.replace(self, active=self.active - set(members))


class Stepped(NamedTuple):
    """A call has ended, in which the members took `steps` in all."""

    steps: int
    seconds: float | None  # since the call before it; None for the first of a stretch


class Diverged(NamedTuple):
    """A member's loss is not finite. It takes no further part."""

    member: int


class EpochEnded(NamedTuple):
    """A member has finished an epoch. `held_out` is empty if that epoch is not scored."""

    member: int
    row: dict[str, float]  # the epoch's number, last step and rate, and its training means
    held_out: HeldOut


class Finished(NamedTuple):
    """A member has finished its last epoch. It takes no further part."""

    member: int
    held_out: HeldOut


class Halted(NamedTuple):
    """The last event of `advance`: where the cohort now stands, and what the hosts agreed on."""

    position: Position
    request: Request


Event = Stepped | Diverged | EpochEnded | Finished | Halted


def start(cohort: Cohort, states: Sequence[TrainState], epochs: Sequence[int]) -> Position:
    """Puts each member's state on the devices. `epochs` counts those that it has finished."""
    position = Position(
        cohort.placement.stack(states),
        cohort.placement.stack(cohort.recipes),
        tuple(int(state.step) for state in states),
        tuple(epochs),
        frozenset(range(len(states))),
    )
    cohort.scorer.compile_meanwhile(position.state.variables)
    return position


def with_augmentations(
    cohort: Cohort, position: Position, by_member: Mapping[int, Augmentation]
) -> Position:
    """Gives these members other ranges for `augment`, and all others their own."""
    recipes = list(cohort.recipes)
    for member, augmentation in by_member.items():
        recipes[member] = recipes[member].with_augment(augmentation)
    return dataclasses.replace(position, recipes=cohort.placement.stack(recipes))


def with_fitting_statistics(cohort: Cohort, position: Position) -> Position:
    """Estimates BatchNorm's statistics, as weights need before they are scored or saved."""
    if position.statistics_fit or not cohort.scorer.estimates_statistics:
        return position
    pairs = zip(position.steps, cohort.jobs, strict=True)
    is_last = [step == job.spec.total_steps for step, job in pairs]
    variables = position.state.variables
    variables = variables | {"batch_stats": cohort.scorer.statistics(variables, is_last)}
    state = position.state._replace(variables=variables)
    return dataclasses.replace(position, state=state, statistics_fit=True)


def advance(
    cohort: Cohort,
    position: Position,
    request: Callable[[], Request],
    pauses: Mapping[int, float],
) -> Iterator[Event]:
    """Trains each active member to the end of its epoch, and scores those that are due.

    Args:
        cohort: The runs.
        position: Where they stand.
        request: Is asked before each call on the devices. Any request halts the cohort early.
        pauses: For some members, a step at which to halt, even within an epoch.
    """
    position, agreed = yield from _train(cohort, position, request, pauses)
    if agreed != Request.STOP:
        try:
            position = yield from _end_epochs(cohort, position, request)
        except Stopped:
            agreed = Request.STOP
    yield Halted(position, agreed)


def _batches_of_epoch(job: Job, epoch: int) -> np.ndarray:
    """Shuffles a run's training examples into an epoch's batches (steps, B)."""
    config, labels = job.spec.config, job.data.train.labels
    random = np.random.RandomState([config.seed, epoch])
    if config.balance == "sampling":
        chances = 1 / np.bincount(labels)[labels]
        order = random.choice(len(labels), len(labels), p=chances / chances.sum())
    else:
        order = random.permutation(len(labels))
    return order[: job.spec.steps_per_epoch * config.batch_size].reshape(-1, config.batch_size)


def _next_batches(cohort: Cohort, position: Position, member: int, pause: float) -> np.ndarray:
    """Returns the batches that are left of a member's epoch, up to its pause."""
    job, epoch, step = cohort.jobs[member], position.epochs[member], position.steps[member]
    if member not in position.active or step == job.spec.total_steps:
        return np.zeros((0, job.spec.config.batch_size), np.int32)
    left = _batches_of_epoch(job, epoch)[step - epoch * job.spec.steps_per_epoch :]
    return left[: int(min(len(left), pause - step))]


def _train(
    cohort: Cohort, position: Position, request: Callable[[], Request], pauses: Mapping[int, float]
) -> Generator[Event, None, tuple[Position, Request]]:
    """Takes the steps of one `advance`. Returns the position after them, and any request."""
    members = range(len(cohort.jobs))
    ids = side_by_side(
        [_next_batches(cohort, position, m, pauses.get(m, math.inf)) for m in members]
    )
    state, step_counts, active = position.state, np.array(position.steps), set(position.active)
    agreed, last_ended = Request.NOTHING, None

    def call(images: jax.Array, batches: steps.Batch, requests: np.ndarray) -> object:
        nonlocal state
        state, output = cohort.train(state, position.recipes, images, batches, requests)
        return output

    parts = [job.data.train for job in cohort.jobs]
    for completed in cohort.feed.run(call, parts, ids, request):
        taken = np.count_nonzero(completed.ids[:, :, 0] != PADDING, axis=1)
        step_counts += taken
        agreed, now = max(agreed, completed.request), time.perf_counter()
        yield Stepped(int(taken.sum()), None if last_ended is None else now - last_ended)
        last_ended = now
        is_finite = completed.outputs
        for member in [member for member in sorted(active) if not is_finite[member]]:
            active.remove(member)
            yield Diverged(member)
        if not active:
            break
    reached = Position(
        state, position.recipes, tuple(step_counts.tolist()), position.epochs, frozenset(active)
    )
    return reached, agreed


def _score(
    cohort: Cohort, position: Position, members: Sequence[int], request: Callable[[], Request]
) -> dict[int, HeldOut]:
    """Scores these members' held-out parts. Only a request to stop interrupts that."""

    def only_stop() -> Request:
        return Request.STOP if request() == Request.STOP else Request.NOTHING

    found: dict[int, HeldOut] = {member: {} for member in members}
    for name in ("validation", "test"):
        by_member = {member: cohort.jobs[member].data.parts().get(name) for member in members}
        if parts := {member: part for member, part in by_member.items() if part}:
            scored = cohort.scorer.predictions(position.state.variables, parts, only_stop)
            for member, predictions in scored.items():
                found[member][name] = predictions
    return found


def _row(cohort: Cohort, member: int, epoch: int, sums: steps.Measurements) -> dict[str, float]:
    """Turns the sums over a member's epoch, which counts from 1, into its row of metrics."""
    step = epoch * cohort.jobs[member].spec.steps_per_epoch
    rate = cohort.program.optimizer.rate(cohort.recipes[member].rates, np.array(step - 1))
    totals = {name: float(total) for name, total in sums.items()}
    count = totals.pop("images")
    return {
        "epoch": epoch,
        "step": step,
        "learning_rate": float(f"{rate:.6g}"),
        "train_loss": totals.pop("loss") / count,
        "train_error": 100 * totals.pop("errors") / count,
        **{name: total / count for name, total in totals.items()},
    }


def _end_epochs(
    cohort: Cohort, position: Position, request: Callable[[], Request]
) -> Generator[Event, None, Position]:
    """Closes the epoch of every member that has taken all its steps."""
    epochs, ended, finished, to_score = list(position.epochs), [], [], []
    for member in sorted(position.active):
        spec = cohort.jobs[member].spec
        if position.steps[member] == (epochs[member] + 1) * spec.steps_per_epoch:
            epochs[member] += 1
            ended.append(member)
        if epochs[member] == spec.config.epochs:  # It may also have been resumed at its very end.
            finished.append(member)
        if member in finished or (member in ended and epochs[member] % spec.config.eval_every == 0):
            to_score.append(member)
    if not ended and not finished:
        return position
    if to_score:
        position = with_fitting_statistics(cohort, position)
    held_out = _score(cohort, position, to_score, request)

    sums, diverged = cohort.placement.unstack(position.state.sums), []
    for member in sorted({*ended, *finished}):
        found = held_out.get(member, {})
        if not all(np.isfinite(part.losses).all() for part in found.values()):
            diverged.append(member)
            yield Diverged(member)
            continue
        if member in ended:
            yield EpochEnded(member, _row(cohort, member, epochs[member], sums[member]), found)
            sums[member] = steps.empty_sums(cohort.program.network)
        if member in finished:
            yield Finished(member, found)
    state = position.state._replace(sums=cohort.placement.stack(sums))
    position = dataclasses.replace(position, state=state, epochs=tuple(epochs))
    return position.without(*finished, *diverged)
