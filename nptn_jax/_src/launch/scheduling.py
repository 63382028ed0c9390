"""Trains any number of jobs, in cohorts of those that can share a compiled program."""

import collections
import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from nptn_jax._src.errors import InputError
from nptn_jax._src.launch import frozen_run, same_routine
from nptn_jax._src.launch.driver import Driver, Outcome
from nptn_jax._src.launch.options import Assignment, Options
from nptn_jax._src.launch.recorder import Recorder
from nptn_jax._src.models.checks import check_trainable
from nptn_jax._src.models.costs import count_costs
from nptn_jax._src.recipes import resuming
from nptn_jax._src.recipes.origin import taken_over
from nptn_jax._src.runs import workdir
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.training import cohort

# A member that has finished its epoch or its run still takes its share of every call. So runs
# train together only if the longest is at most this many times as long as the shortest.
_MOST_UNEVEN = 4


def _checked(assignment: Assignment) -> Assignment:
    """Refuses a run that cannot train, before it claims a folder."""
    folder = assignment.folder
    job = resuming.as_stored(folder, assignment.job)
    spec = job.spec
    is_frozen = spec.config.batch_statistics == "frozen"
    if is_frozen and not job.origin:
        raise InputError("frozen batch_statistics need first weights: pretrained or init_from")
    if not (folder / workdir.RESULT).exists():
        count_costs(spec.network, spec.config.batch_size)
        check_trainable(spec.network, spec.config.batch_size == 1 and not is_frozen)
    if job.origin and not folder.exists():
        taken_over(job.origin, spec)
    return assignment._replace(job=job)


def _are_of_like_length(one: RunSpec, other: RunSpec) -> bool:
    pairs = (one.total_steps, other.total_steps), (one.steps_per_epoch, other.steps_per_epoch)
    return all(max(pair) <= _MOST_UNEVEN * min(pair) for pair in pairs)


def form_cohorts(assignments: dict[int, Assignment], together: int | None) -> list[list[int]]:
    """Divides numbered assignments into cohorts, each of at most `together` runs."""
    if not cohort.may_share(together):
        return [[number] for number in assignments]
    groups_by_key: dict[object, list[list[int]]] = collections.defaultdict(list)
    alone, folders = [], set()
    for number, (folder, job, _) in assignments.items():
        if job.spec.config.frozen or (folder / workdir.RESULT).exists() or folder in folders:
            alone.append([number])  # It has no steps to take, or will have none by its turn.
            continue
        folders.add(folder)
        groups = groups_by_key[cohort.program_key(job.spec)]
        for group in groups:
            if all(_are_of_like_length(job.spec, assignments[n].job.spec) for n in group):
                group.append(number)
                break
        else:
            groups.append([number])
    cohorts = []
    for group in (group for groups in groups_by_key.values() for group in groups):
        most = cohort.most_members(assignments[group[0]].job.spec, together)
        cohorts += [each.tolist() for each in np.array_split(group, math.ceil(len(group) / most))]
    return cohorts + alone


def _train_cohort(
    assignments: dict[int, Assignment], options: Options
) -> Iterator[tuple[int, Outcome]]:
    with contextlib.ExitStack() as folders:
        numbers, recorders, states = [], [], []
        for number, assignment in assignments.items():
            recorder = folders.enter_context(Recorder(assignment, options))
            try:
                outcome: Outcome | None = recorder.claim()
                if outcome is None and assignment.job.spec.config.frozen:
                    outcome = frozen_run.fit(recorder, options)
                if outcome is None:
                    states.append(recorder.begin())
            except Exception as error:
                outcome = error
            if outcome is None:
                numbers.append(number)
                recorders.append(recorder)
            else:
                recorder.close()
                yield number, outcome
        if recorders:
            for member, outcome in Driver(recorders, states, options).run():
                yield numbers[member], outcome


def _train_or_divide(
    assignments: dict[int, Assignment], options: Options
) -> Iterator[tuple[int, Outcome]]:
    """If a cohort's program fails, as for lack of memory, its two halves try again apart."""
    left = dict(assignments)
    try:
        for number, outcome in _train_cohort(assignments, options):
            del left[number]
            yield number, outcome
        return
    except Exception as error:
        if len(assignments) == 1 or not left:
            yield from ((number, error) for number in left)
            return
        cause = f"{type(error).__name__}: {str(error)[:200]}"
    warnings.warn(
        f"{len(left)} runs could not train together, so fewer will ({cause})", stacklevel=2
    )
    for half in np.array_split(list(left), min(2, len(left))):
        yield from _train_or_divide({number: left[number] for number in half.tolist()}, options)


def train_all(assignments: Sequence[Assignment], options: Options) -> Iterator[tuple[int, Outcome]]:
    """Trains each assignment, and yields its number and its outcome as soon as it has one.

    A run that is finished already is only read. No run's failure ends another.
    """
    same_routine.agree()
    ready = {}
    for number, assignment in enumerate(assignments):
        try:
            ready[number] = _checked(assignment)
        except Exception as error:
            yield number, error
    for numbers in form_cohorts(ready, options.together):
        yield from _train_or_divide({number: ready[number] for number in numbers}, options)


def train_one(assignment: Assignment, options: Options) -> Run:
    """Trains one run as a cohort of one, and raises whatever ends it."""
    ((_, outcome),) = train_all([assignment], options)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
