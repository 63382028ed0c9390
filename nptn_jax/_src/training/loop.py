"""The training loop: epochs, evaluation, checkpoints and resumption."""

import collections
import contextlib
import dataclasses
import math
import signal
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nptn_jax._src import files, hosts, progress
from nptn_jax._src.errors import Diverged, Interrupted
from nptn_jax._src.launch import stopping, tensorboard
from nptn_jax._src.models.network import Variables
from nptn_jax._src.recipes.fitted_head import with_fitted_head
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.recipes.origin import starting_variables
from nptn_jax._src.runs import checkpoints, evaluator, weights, workdir
from nptn_jax._src.runs.run import Run
from nptn_jax._src.search.range_search import RangeSearch, searches
from nptn_jax._src.training import parallel, steps
from nptn_jax._src.training.feed import NOTHING, SAVE, STOP, Feed
from nptn_jax._src.training.scorer import Scorer


@dataclasses.dataclass(frozen=True)
class LoopOptions:
    """How a run is carried out. None of this changes its result."""

    checkpoint_seconds: float = 60.0
    progress: bool = True
    profile: bool = False
    tensorboard: bool = False
    callback: Callable[[dict[str, Any], Run], Any] | None = None


class Trainer:
    """A run in progress. The order of examples and the augmentation follow from the step."""

    def __init__(self, folder: Path, job: Job, options: LoopOptions) -> None:
        spec, self._data = job.spec, job.data
        self._folder, self._spec, self._options = folder, spec, options
        self._batch_size, self._epochs = spec.config.batch_size, spec.config.epochs
        self.replicas = parallel.Replicas.for_batch(self._batch_size)
        self._program, values = steps.program_of(spec)
        self._train = parallel.training_call(self._program, self.replicas)
        self._scorer = Scorer(spec, job.data, self.replicas)
        self._rates, self._values = values.rates, self.replicas.replicate(values)

        saved = hosts.on_first_host(
            lambda: list(checkpoints.restore(folder / workdir.CHECKPOINTS) or ())
        )
        if saved:
            state = checkpoints.from_arrays(saved[0], steps.state_shapes(self._program), folder)
        else:
            variables = spec.network.initial_variables(spec.config.seed)
            if job.origin:
                variables = starting_variables(job.origin, spec, variables)
                variables = hosts.on_first_host(lambda: self._keep_start(variables))
            state = jax.jit(steps.initial_state, static_argnums=0)(self._program, variables)
        self._state = self.replicas.replicate(state)
        self._search = None
        if searches(spec.config.augment):
            assert job.data.validation is not None
            self._search = RangeSearch(spec, job.data.train, job.data.validation)
            if saved:
                self._search.restore(saved[0], folder)
            self._use_ranges()
        self.history: list[dict[str, Any]] = saved[1]["history"] if saved else []
        self._saved_at = time.monotonic()
        self._began = self._saved_at - (saved[1]["train_seconds"] if saved else 0.0)
        self._step_seconds: collections.deque[float] = collections.deque(maxlen=1000)
        self._latest: dict[str, tuple[int, evaluator.Predictions]] = {}  # by part, with the step
        self._has_compiled = False
        self._estimated_at = -1  # the step whose weights BatchNorm's statistics fit

    def _keep_start(self, taken_over: Variables) -> Variables:
        """Completes the first weights, and stores them as the control for what is learned."""
        variables = with_fitted_head(self._spec, self._data.train, taken_over)
        with files.atomic(self._folder / workdir.START) as scratch:
            weights.write(scratch, checkpoints.to_arrays(variables))
        return variables

    @property
    def seconds(self) -> float:
        """Wall time over all sittings, with compilation and evaluation."""
        return time.monotonic() - self._began

    @property
    def step_ms(self) -> float | None:
        """The median of the latest steps, if any epoch had two calls to time one between."""
        return (
            round(1000 * statistics.median(self._step_seconds), 3) if self._step_seconds else None
        )

    @property
    def ruined_pairs(self) -> dict[str, list[str]]:
        """As in `RangeSearch`."""
        return self._search.ruined_pairs if self._search else {}

    def run(self) -> None:
        """Trains to the last epoch and saves; or saves and raises `Interrupted`."""
        if hosts.is_first_host():
            workdir.write_metrics(self._folder, self.history)
        shown = self._options.progress and hosts.is_first_host()
        counts = {"total": self._spec.total_steps, "initial": self._step(), "unit": "step"}
        bar = progress.bar(None, self._folder.name[:40], disable=not shown, **counts)
        scalars = self._options.tensorboard and hosts.is_first_host()
        with (
            bar,
            tensorboard.writer(self._folder, self.history)
            if scalars
            else contextlib.nullcontext() as log,
            stopping.catching_signals() as signals,
        ):
            feed = Feed(
                self._data.train, self.replicas, self._batch_size, self._spec.steps_per_epoch
            )
            self._scorer.compile_meanwhile(steps.variables_of(self._state))
            try:
                while len(self.history) < self._epochs:
                    with self._profiler():
                        self._train_epoch(feed, signals, bar)
                    self._finish_epoch(signals)
                    if log:
                        log(self.history[-1])
                    self._call_back()
                    part = list(self._data.parts())[1]  # A test score should sway no decision.
                    if (error := self.history[-1].get(f"{part}_error")) is not None:
                        bar.set_postfix_str(f"{part} error {error:.2f}%", refresh=False)
                self._save()
                if signals:
                    raise stopping.Stop
            except stopping.Stop:
                self._save()
                raise Interrupted(
                    f"Stopped at step {self._step():,} of {self._spec.total_steps:,}, and saved in "
                    f"{self._folder}. Run the same command again to go on.",
                    signals[0] if signals else signal.SIGTERM,
                ) from None

    def _use_ranges(self) -> None:
        assert self._search is not None
        self._values = self._values._replace(
            ranges=self.replicas.replicate(self._search.state["ranges"].copy())
        )

    def _steps_until_search(self) -> float:
        """Runs a round of the search first, if one is due."""
        if not self._search:
            return math.inf
        if self._search.next_step <= self._step():
            self._estimate_statistics()
            variables = steps.variables_of(self._state)
            self._search.run_round(lambda part: self._scorer.predictions(part, variables))
            self._use_ranges()
        return self._search.next_step - self._step()

    def _step(self) -> int:
        return int(parallel.first(self._state["step"]))

    def _profiler(self) -> contextlib.AbstractContextManager[Any]:
        """Traces the second epoch, which has no compilation in it, or else the only one."""
        if self._options.profile and len(self.history) == min(1, self._epochs - 1):
            return jax.profiler.trace(self._folder / "profile")
        return contextlib.nullcontext()

    def _train_epoch(self, feed: Feed, signals: list[int], bar: Any) -> None:
        epoch, count = len(self.history), self._spec.steps_per_epoch
        random, labels = (
            np.random.RandomState([self._spec.config.seed, epoch]),
            self._data.train.labels,
        )
        if self._spec.config.balance == "sampling":
            chances = 1 / np.bincount(labels)[labels]
            order = random.choice(len(labels), len(labels), p=chances / chances.sum())
        else:
            order = random.permutation(len(labels))
        ids = order[: count * self._batch_size].reshape(count, -1)[self._step() - epoch * count :]

        def call(batches: steps.Batches, requests: np.ndarray) -> Any:
            self._state, output = self._train(self._state, self._values, batches, requests)
            return output

        def request() -> int:
            if signals or time.monotonic() - self._saved_at < self._options.checkpoint_seconds:
                return STOP if signals else NOTHING
            self._saved_at = math.inf  # It is asked for once.
            return SAVE

        while len(ids):
            now, ids = np.split(ids, [int(min(len(ids), self._steps_until_search()))])
            ended = 0.0
            for done, loss, save in feed.run(call, now, request):
                began, ended = ended, time.perf_counter()
                if began:
                    self._step_seconds.append((ended - began) / done)
                self._check_finite(loss)
                if not self._has_compiled:  # That wait says nothing of the time to go.
                    bar.unpause()
                    self._has_compiled = True
                bar.update(done)
                if save:
                    self._save()

    def _estimate_statistics(self) -> None:
        """All hosts must call this together."""
        if self._program.estimates_statistics and self._estimated_at != (step := self._step()):
            variables, last = steps.variables_of(self._state), step == self._spec.total_steps
            self._state["batch_stats"] = self._scorer.statistics(variables, last)
            self._estimated_at = step

    def _score(self, name: str, signals: list[int]) -> dict[str, float]:
        self._estimate_statistics()
        variables = steps.variables_of(self._state)
        found = self._scorer.predictions(
            self._data.parts()[name], variables, lambda: STOP if signals else NOTHING
        )
        self._check_finite(found.losses)
        self._latest[name] = self._step(), found
        scores = evaluator.measure(found, self._spec.trained_classes)
        return {f"{name}_{metric}": value for metric, value in scores.items()}

    def predictions(self, name: str) -> evaluator.Predictions:
        """Of a held-out part, with the present weights. All hosts must call this together."""
        if name not in self._latest or self._latest[name][0] != self._step():
            self._score(name, [])
        return self._latest[name][1]

    def _finish_epoch(self, signals: list[int]) -> None:
        step = self._step()
        rate = float(self._program.optimizer.rate(self._rates, step - 1))
        row = {"epoch": len(self.history) + 1, "step": step, "learning_rate": float(f"{rate:.6g}")}
        loss, errors, count = map(float, parallel.first(self._state["totals"]))
        row |= {"train_loss": loss / count, "train_error": 100 * errors / count}
        row |= {name: float(v) / count for name, v in parallel.first(self._state["sown"]).items()}
        row |= {f"ranges/{k}": v for k, v in self._search.found.items()} if self._search else {}
        if row["epoch"] % self._spec.config.eval_every == 0 or row["epoch"] == self._epochs:
            for name in list(self._data.parts())[1:]:
                row |= self._score(name, signals)
        self.history.append(row)
        self._state |= self.replicas.replicate(steps.empty_sums(self._program))
        if hosts.is_first_host():
            workdir.write_metrics(self._folder, self.history)

    def _call_back(self) -> None:
        if self._options.callback:
            self._estimate_statistics()
        if self._options.callback and hosts.is_first_host():
            run = Run(self._folder, self._spec, None)
            run.variables = parallel.first(steps.variables_of(self._state))
            try:
                self._options.callback(dict(self.history[-1]), run)
            except BaseException:
                self._save()
                raise

    def _check_finite(self, *arrays: np.ndarray) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise Diverged(
                f"training diverged in epoch {len(self.history) + 1}: the loss is not finite. In a "
                f"new workdir, try a lower learning_rate than {self._spec.config.learning_rate:g}."
            )

    def _save(self) -> None:
        self._estimate_statistics()
        if hosts.is_first_host():
            arrays = checkpoints.to_arrays(parallel.first(self._state))
            self._check_finite(*(a for name, a in arrays.items() if not name.startswith("sown.")))
            arrays |= checkpoints.to_arrays({"search": self._search.state}) if self._search else {}
            record = {"history": self.history, "train_seconds": self.seconds}
            checkpoints.save(self._folder / workdir.CHECKPOINTS, arrays, record)
        self._saved_at = time.monotonic()
