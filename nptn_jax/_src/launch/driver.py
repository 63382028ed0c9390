"""Drives one cohort through the training loop, and acts on its events.

Whatever ends one member, such as its divergence or an error in its callback, spares the others.
"""

import contextlib
import functools
import signal
import time
from collections.abc import Iterable, Iterator, Sequence

import jax

from nptn_jax._src import hosts
from nptn_jax._src.errors import Interrupted
from nptn_jax._src.launch import stopping
from nptn_jax._src.launch.options import Options
from nptn_jax._src.launch.recorder import Recorder
from nptn_jax._src.launch.watching import Watcher
from nptn_jax._src.models.costs import count_costs
from nptn_jax._src.ops import dispatch
from nptn_jax._src.runs import environment
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.workdir import Result
from nptn_jax._src.training import loop, scorer
from nptn_jax._src.training.cohort import Cohort
from nptn_jax._src.training.feed import Request
from nptn_jax._src.training.steps import TrainState

Outcome = Run | Exception  # a finished run, or what ended it
_MOST_TIME_FOR_SAVING = 0.05  # A large cohort is saved less often, to keep to this share.


class Driver:
    """Trains the runs of some recorders together, from the states that those began with."""

    _position: loop.Position

    def __init__(
        self, recorders: Sequence[Recorder], states: Sequence[TrainState], options: Options
    ) -> None:
        self._clock = self._saved_at = time.monotonic()
        self._recorders, self._options = recorders, options
        self._save_every = options.checkpoint_seconds
        self._cohort = Cohort([recorder.job for recorder in recorders])
        self._first_states = states
        self._outcomes: dict[int, Outcome] = {}
        self._signals: list[int] = []

    def run(self) -> Iterator[tuple[int, Outcome]]:
        """Yields each member's number and outcome as it ends.

        Raises:
            Interrupted: After a signal, once every unfinished member is saved.
        """
        count, reported = len(self._recorders), set[int]()
        title = self._recorders[0].folder.name[:40] if count == 1 else f"{count} runs"
        about = self._describe()
        steps = [int(state.step) for state in self._first_states]
        epochs = [len(recorder.history) for recorder in self._recorders]
        with (
            Watcher(self._cohort, steps, title, self._options.progress) as watcher,
            stopping.catching_signals() as self._signals,
        ):
            self._position = loop.start(self._cohort, self._first_states, epochs)
            watcher.announce(about["implementation"])
            self._use_found_ranges()
            while self._position.active:
                request = self._take_turn(watcher, about)
                for member in sorted(self._outcomes.keys() - reported):
                    reported.add(member)
                    self._recorders[member].close()
                    yield member, self._outcomes[member]
                if request == Request.STOP or (self._signals and not self._position.active):
                    raise self._interruption()

    def _take_turn(self, watcher: Watcher, about: Result) -> Request:
        """Advances the cohort once, and does all that is due where it halts."""
        self._search_for_ranges()
        ended: list[int] = []
        finished: list[loop.Finished] = []
        request, active = Request.NOTHING, self._position.active
        with self._profiler():
            for event in loop.advance(self._cohort, self._position, self._request, self._pauses()):
                watcher.hear(event)
                match event:
                    case loop.Diverged(member):
                        with self._sparing_the_others(member):
                            raise self._recorders[member].divergence()
                    case loop.EpochEnded(member):
                        ended.append(member)
                        with self._sparing_the_others(member):
                            self._recorders[member].add_epoch(event)
                    case loop.Finished():
                        finished.append(event)
                    case loop.Halted():
                        self._position, request = event
        self._position = self._position.without(*self._outcomes)
        self._share_time(active)

        self._call_back(ended)
        if request != Request.NOTHING:
            self._save_all()
        self._save(member for member, _ in finished)
        for member, held_out in finished:
            if member not in self._outcomes:
                with self._sparing_the_others(member):
                    timed = about | {"step_ms": watcher.step_ms}
                    self._outcomes[member] = self._recorders[member].finish(held_out, timed)
        return request

    @contextlib.contextmanager
    def _sparing_the_others(self, member: int) -> Iterator[None]:
        """Makes an error this member's outcome, and takes the member out of the loop."""
        try:
            yield
        except Exception as error:
            self._outcomes[member] = error
            self._position = self._position.without(member)

    def _describe(self) -> Result:
        """Returns what every member's result says of the network, the devices and the cohort."""
        placement, spec = self._cohort.placement, self._cohort.jobs[0].spec
        with dispatch.mapped_over_runs() if placement.slots > 1 else contextlib.nullcontext():
            costs = count_costs(spec.network, spec.config.batch_size)
        return costs | {"together": placement.members} | environment.describe(placement.devices)

    def _request(self) -> Request:
        if self._signals:
            return Request.STOP
        is_due = time.monotonic() - self._saved_at >= self._save_every
        return Request.SAVE if is_due else Request.NOTHING

    def _share_time(self, members: frozenset[int]) -> None:
        began, self._clock = self._clock, time.monotonic()
        for member in members:
            self._recorders[member].seconds += (self._clock - began) / len(members)

    def _profiler(self) -> contextlib.AbstractContextManager[object]:
        """Traces the second epoch, which has no compilation in it, or else the only one."""
        traced_epoch = min(1, self._cohort.jobs[0].spec.config.epochs - 1)
        if self._options.profile and self._position.epochs[0] == traced_epoch:
            return jax.profiler.trace(self._recorders[0].folder / "profile")
        return contextlib.nullcontext()

    def _states(self) -> list[TrainState]:
        """Fetches every member's state, with BatchNorm statistics that fit its weights."""
        self._position = loop.with_fitting_statistics(self._cohort, self._position)
        return self._cohort.placement.unstack(self._position.state)

    def _pauses(self) -> dict[int, float]:
        """Returns, for each member that searches for ranges, the step of its next round."""
        searches = {member: self._recorders[member].search for member in self._position.active}
        return {member: search.next_step for member, search in searches.items() if search}

    def _search_for_ranges(self) -> None:
        """Runs the rounds that are due. Each scores its own images, one member at a time."""
        due = [m for m, step in sorted(self._pauses().items()) if step <= self._position.steps[m]]
        if not due:
            return
        states = self._states()
        for member in due:
            recorder, variables = self._recorders[member], states[member].variables
            assert recorder.search is not None
            with self._sparing_the_others(member):
                recorder.search.run_round(scorer.predictor_of(recorder.job, variables.copy))
        self._use_found_ranges()

    def _use_found_ranges(self) -> None:
        found = {m: r.search.augmentation for m, r in enumerate(self._recorders) if r.search}
        if found:
            self._position = loop.with_augmentations(self._cohort, self._position, found)

    def _call_back(self, members: Sequence[int]) -> None:
        """Calls the user's function for these members. One whose call raises is saved first."""
        if not (members and (callback := self._options.callback)):
            return
        states = self._states()

        def call(member: int) -> None:
            recorder = self._recorders[member]
            run = Run(recorder.folder, recorder.job.spec, None)
            run.variables = states[member].variables
            callback(dict(recorder.history[-1]), run)

        for member in members:
            with self._sparing_the_others(member):
                try:
                    hosts.on_first_host(functools.partial(call, member))
                except Exception:
                    self._recorders[member].save(states[member])
                    raise
                except BaseException:  # such as KeyboardInterrupt, which ends them all
                    self._save({*members, *self._position.active})
                    raise

    def _save(self, members: Iterable[int]) -> None:
        unfinished = sorted(set(members) - self._outcomes.keys())
        states = self._states() if unfinished else []
        for member in unfinished:
            with self._sparing_the_others(member):
                self._recorders[member].save(states[member])

    def _save_all(self) -> None:
        began = time.monotonic()
        self._save(self._position.active)
        self._saved_at = time.monotonic()
        if len(self._recorders) > 1 and self._options.checkpoint_seconds:
            affordable = (self._saved_at - began) / _MOST_TIME_FOR_SAVING
            self._save_every = max(self._options.checkpoint_seconds, affordable)

    def _interruption(self) -> Interrupted:
        first, step = self._recorders[0], self._position.steps[0]
        total = first.job.spec.total_steps
        what = f"Stopped at step {step:,} of {total:,}, and saved in {first.folder}"
        if len(self._recorders) > 1:
            left = len(self._recorders) - len(self._outcomes)
            what = f"Stopped, and saved {left} unfinished runs in {first.folder.parent}"
        number = self._signals[0] if self._signals else signal.SIGTERM
        return Interrupted(f"{what}. Run the same command again to go on.", number)
