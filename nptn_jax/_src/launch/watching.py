"""Listens to the training loop to show its progress, and to time its steps."""

import collections
import contextlib
import statistics
import sys
from collections.abc import Sequence

from nptn_jax._src import hosts, progress
from nptn_jax._src.runs import environment
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.setting_rules import searches
from nptn_jax._src.training import loop
from nptn_jax._src.training.cohort import Cohort


class Watcher(contextlib.ExitStack):
    """Shows one bar for a whole cohort, until it is closed."""

    def __init__(self, cohort: Cohort, steps: Sequence[int], title: str, shows: bool) -> None:
        super().__init__()
        self._cohort, self._shows = cohort, shows and hosts.is_first_host()
        total = sum(job.spec.total_steps for job in cohort.jobs)
        counts = {"total": total, "initial": sum(steps), "unit": "step"}
        self._bar = self.enter_context(progress.bar(None, title, disable=not self._shows, **counts))
        self._step_seconds: collections.deque[float] = collections.deque(maxlen=1000)
        self._has_compiled = False

    def announce(self, implementation: str) -> None:
        """Says what is about to train, and where."""
        if not self._shows:
            return
        jobs, devices = self._cohort.jobs, environment.summary(self._cohort.placement.devices)
        what = "Training" if len(jobs) == 1 else f"Training {len(jobs)} runs together"
        print(f"{what} on {devices} with {implementation}.", file=sys.stderr)
        if len(jobs) == 1 and searches(jobs[0].spec.config.augment):
            count = len(jobs[0].data.validation or ())
            print(f"Searching for augmentations on {count:,} validation images.", file=sys.stderr)

    def hear(self, event: loop.Event) -> None:
        if isinstance(event, loop.Stepped):
            if event.seconds is not None:
                self._step_seconds.append(event.seconds / event.steps)
            if not self._has_compiled:  # That wait says nothing of the time to go.
                self._bar.unpause()
                self._has_compiled = True
            self._bar.update(event.steps)
        if isinstance(event, loop.EpochEnded) and event.held_out and len(self._cohort.jobs) == 1:
            # The validation part comes first: a test score should sway no decision.
            part, found = next(iter(event.held_out.items()))
            error = METRICS["error"].function(found)
            self._bar.set_postfix_str(f"{part} error {error:.2f}%", refresh=False)

    @property
    def step_ms(self) -> float | None:
        """Is the median time of one member's step, or None if no epoch had two calls."""
        if not self._step_seconds:
            return None
        return round(1000 * statistics.median(self._step_seconds), 3)
