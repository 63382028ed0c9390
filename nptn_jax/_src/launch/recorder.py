"""Keeps one run's folder while it trains: its lock, metrics, checkpoints and result."""

import contextlib
import itertools
import warnings
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np

from nptn_jax._src import files, hosts
from nptn_jax._src.errors import Diverged
from nptn_jax._src.launch import finishing, pictures, tensorboard
from nptn_jax._src.launch.options import Assignment, Options
from nptn_jax._src.models.network import Variables
from nptn_jax._src.recipes.fitted_head import with_fitted_head
from nptn_jax._src.recipes.origin import starting_variables
from nptn_jax._src.runs import checkpoints, migrate, trained_images, weights, workdir
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.workdir import Result, Row
from nptn_jax._src.scoring import metrics
from nptn_jax._src.search.range_search import RangeSearch
from nptn_jax._src.setting_rules import searches
from nptn_jax._src.training import steps
from nptn_jax._src.training.loop import EpochEnded, HeldOut
from nptn_jax._src.training.steps import TrainState


def _as_stored(state: TrainState) -> dict[str, object]:
    """Arranges a state as a checkpoint names its arrays, with the model's collections on top."""
    return state.variables | {"optimizer": state.optimizer, "step": state.step, "sums": state.sums}


class Recorder(contextlib.ExitStack):
    """Every host has one, and only the first host's touches the folder. Closing it lets go.

    Attributes:
        search: The run's search for ranges, whose state is saved with the weights; or None.
        seconds: The run's share of the time that it has trained for, over all sittings.
    """

    def __init__(self, assignment: Assignment, options: Options) -> None:
        super().__init__()
        self.folder, self.job, self._study = assignment
        self.search: RangeSearch | None = None
        self.seconds = 0.0
        self._options = options
        self._history: list[Row] = []
        self._scalars: tensorboard.Scalars | None = None
        self._writing: Future[None] | None = None

    def claim(self) -> Run | None:
        """Locks the folder and makes it this run's. Returns the run if it is finished already."""

        def on_first_host() -> Result | None:
            self.enter_context(workdir.locked(self.folder))
            workdir.claim(self.folder, self.job.spec)
            if not (self.folder / workdir.FINGERPRINTS).exists():
                trained_images.write(self.folder, self.job.trained)
            # A study needs only the result, so its runs' weights may be deleted.
            return workdir.read_result(self.folder) if self._study else self._result_with_weights()

        result = hosts.on_first_host(on_first_host)
        return None if result is None else Run(self.folder, self.job.spec, result)

    def _result_with_weights(self) -> Result | None:
        """Returns a finished run's result. If its weights are gone, that is set aside instead."""
        folder, spec = self.folder, self.job.spec
        if (result := workdir.read_result(folder)) is None:
            return None
        if checkpoints.numbers(folder / workdir.CHECKPOINTS) or (folder / weights.FILE).exists():
            run = Run(folder, spec, result)
            _ = run.variables  # Reading weights that are not the final ones drops the result.
            if run.result is not None:
                return result
        names = itertools.chain(
            ["earlier_result.json"], (f"earlier_result_{n}.json" for n in itertools.count(2))
        )
        aside = next(folder / name for name in names if not (folder / name).exists())
        (folder / workdir.RESULT).replace(aside)
        files.write_record(folder / workdir.SPEC, spec.record())
        warnings.warn(f"the final weights are gone, so training again; see {aside}", stacklevel=2)
        return None

    def begin(self) -> TrainState:
        """Returns the state of the newest checkpoint, or else the state before the first step."""
        spec, data = self.job.spec, self.job.data
        if searches(spec.config.augment):
            assert data.validation is not None
            self.search = RangeSearch(spec, data.train, data.validation)
        saved = hosts.on_first_host(
            lambda: list(checkpoints.restore(self.folder / workdir.CHECKPOINTS) or ())
        )
        state = (
            self._restored(*saved) if saved else steps.initial_state(spec, self._first_weights())
        )
        self.open_metrics()
        return state

    def open_metrics(self) -> None:
        """Writes the metrics so far, in place of any that were written after the last save."""
        if hosts.is_first_host():
            workdir.write_metrics(self.folder, self._history)
        if hosts.is_first_host() and self._options.tensorboard:
            self._scalars = tensorboard.Scalars(self.folder, self._history)
            self.callback(self._scalars.close)
        self._writer = self.enter_context(ThreadPoolExecutor(1))

    def _restored(self, arrays: checkpoints.Arrays, record: Result) -> TrainState:
        self._history, self.seconds = record["history"], record["train_seconds"]
        if self.search:
            self.search.restore(arrays, self.folder)
        like = steps.initial_state(self.job.spec, self.job.spec.network.variable_shapes)
        stored = checkpoints.from_arrays(migrate.checkpoint(arrays), _as_stored(like), self.folder)
        variables = {collection: stored[collection] for collection in like.variables}
        return TrainState(variables, stored["optimizer"], stored["step"], stored["sums"])

    def _first_weights(self) -> Variables:
        spec, origin = self.job.spec, self.job.origin
        random = jax.device_get(spec.network.initial_variables(spec.config.seed))
        if origin is None:
            return random
        taken_over = starting_variables(origin, spec, random)

        def complete_and_keep() -> Variables:
            """They are stored as the control for what the run learns."""
            variables = with_fitted_head(spec, self.job.data.train, taken_over)
            with files.atomic(self.folder / workdir.START) as scratch:
                weights.write(scratch, checkpoints.to_arrays(variables))
            return variables

        return hosts.on_first_host(complete_and_keep)

    @property
    def history(self) -> list[Row]:
        """Holds a row for each finished epoch. It waits for the last to be written."""
        if self._writing:
            self._writing.result()
        return self._history

    def add_epoch(self, ended: EpochEnded) -> None:
        """Computes and writes an epoch's metrics in a thread, so that the devices need not wait."""
        history = self.history
        found = self.search.found if self.search else {}
        row = ended.row | {f"ranges/{name}": limit for name, limit in found.items()}

        def write() -> None:
            for part, predictions in ended.held_out.items():
                scores = metrics.measure(predictions, self.job.spec.trained_classes)
                row.update({f"{part}_{name}": value for name, value in scores.items()})
            history.append(row)
            if hosts.is_first_host():
                workdir.write_metrics(self.folder, history)
            if self._scalars:
                self._scalars.log(row)

        self._writing = self._writer.submit(write)

    def divergence(self) -> Diverged:
        """Returns the error for a loss or a weight that is not finite."""
        return Diverged(
            f"training diverged in epoch {len(self.history) + 1}: the loss is not finite. In a "
            f"new workdir, try a lower learning_rate than {self.job.spec.config.learning_rate:g}."
        )

    def save(self, state: TrainState) -> None:
        if not all(
            np.isfinite(a).all() for a in jax.tree.leaves([state.variables, state.optimizer])
        ):
            raise self.divergence()
        search = {"search": self.search.state} if self.search else {}
        arrays = checkpoints.to_arrays(_as_stored(state) | search)
        record = {"history": self.history, "train_seconds": self.seconds}
        folder = self.folder / workdir.CHECKPOINTS
        hosts.on_first_host(lambda: checkpoints.save(folder, arrays, record))

    def finish(self, held_out: HeldOut, about: Result) -> Run:
        """Writes the result of a run whose last state is saved. `about` says how it was trained."""
        folder, job = self.folder, self.job
        spec = finishing.calibrated(job, held_out)

        def write() -> Result | None:
            scores = ("train_", "validation_", "test_", "ranges/")
            result: Result = {k: v for k, v in self.history[-1].items() if k.startswith(scores)}
            result |= finishing.assessed(job, spec, held_out) | finishing.counts(job)
            result |= {"label": spec.label, "train_seconds": round(self.seconds, 1)} | about
            if self._study:
                result["study"] = self._study
            if self.search and self.search.ruined_pairs:
                result["ruined_pairs"] = self.search.ruined_pairs
            if spec.config.fold:
                weights.write(folder / workdir.PREDICTIONS, held_out["test"]._asdict())
            files.write_record(folder / workdir.SPEC, spec.record())
            files.write_record(folder / workdir.RESULT, result | spec.record())
            if not spec.config.frozen:  # It has no learning curve, and augments nothing.
                pictures.draw(folder, job, self.history)
            return workdir.read_result(folder)

        return Run(folder, spec, hosts.on_first_host(write))
