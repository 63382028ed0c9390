"""Scores the members of a cohort, with BatchNorm statistics that fit their weights."""

import math
import threading
from collections.abc import Callable, Sequence

import jax
import numpy as np

from nptn_jax._src import hosts
from nptn_jax._src.data import splits
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.models.network import Variables
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.scoring import predictions
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.training import calls, steps
from nptn_jax._src.training.feed import PADDING, Completed, Feed, Images, Request, side_by_side
from nptn_jax._src.training.placement import Placement

# The images for an estimate are a tenth of those trained on, within these limits. A forward pass
# takes a third of a step, so that adds about 3%.
_DURING_TRAINING, _AT_THE_END = (32, 1024), (512, 4096)


class Stopped(Exception):
    """All hosts have agreed to stop, so a pass was abandoned."""


def _sample(job: Job, limits: tuple[int, int], passes: int) -> np.ndarray:
    """Chooses whole batches (any, B) of training images, with the classes in proportion."""
    config = job.spec.config
    order = splits.interleaved(job.data.train, config.balance == "sampling")
    count = min(np.clip(passes * len(order) // 10, *limits), len(order))
    return np.resize(order, (max(1, round(count / config.batch_size)), config.batch_size))


class Scorer:
    """Its `variables` are those of all members, on the devices. All hosts must call it together."""

    def __init__(self, jobs: Sequence[Job], placement: Placement, images: Images) -> None:
        self._placement, self._batch_size = placement, jobs[0].spec.config.batch_size
        self._trained_on = [job.data.train for job in jobs]
        program = steps.ScoringProgram.of(jobs[0].spec)
        self.estimates_statistics = program.estimates_statistics
        self._call = calls.scoring_call(program, placement)
        in_use = {name for job in jobs for name, limit in job.spec.test_ranges.items() if limit}
        self._recipes = placement.stack([steps.ScoringRecipe.of(j.spec, in_use) for j in jobs])
        self._samples = [_sample(job, _DURING_TRAINING, 1) for job in jobs]
        self._last_samples = [_sample(job, _AT_THE_END, job.spec.config.epochs) for job in jobs]
        batches = math.ceil(
            max(len(job.data.test or job.data.train) for job in jobs) / self._batch_size
        )
        if self.estimates_statistics:
            batches = min(batches, max(map(len, self._samples)))
        self._feed = Feed(images, placement, jobs[0].data.train, self._batch_size, batches)
        self._compiling: threading.Thread | None = None

    def compile_meanwhile(self, variables: Variables) -> None:
        """Compiles in a thread, while the training step does.

        That is only for a CPU: an accelerator times its kernels as it compiles.
        """
        if jax.default_backend() == "cpu" and jax.process_count() == 1:
            no_ids = np.zeros((self._placement.members, 0, self._batch_size), np.int32)
            images, batches = self._feed.batches(self._trained_on, no_ids)
            shares = np.zeros(batches.ids.shape[:3], np.float32)
            requests = np.zeros(batches.ids.shape[:2], np.int32)
            arguments = variables, self._recipes, images, batches, shares, requests
            lowered = self._call.lower(*arguments)  # type: ignore[attr-defined]
            self._compiling = threading.Thread(target=lowered.compile)
            self._compiling.start()

    def _pass(
        self,
        variables: Variables,
        parts: Sequence[Part],
        ids: np.ndarray,
        shares: np.ndarray,
        request: Callable[[], Request],
    ) -> tuple[list[Completed], Variables]:
        """Returns the calls for `ids` (members, n, B), and the statistics after them.

        Each batch is merged into those statistics by its share (members, n).
        """
        if self._compiling:
            self._compiling.join()
        size, statistics = self._feed.steps, variables["batch_stats"]
        shares = np.pad(shares.astype(np.float32), [(0, 0), (0, -shares.shape[1] % size)])
        by_call = iter(np.split(self._placement.to_slots(shares), shares.shape[1] // size, axis=2))

        def call(images: jax.Array, batches: steps.Batch, requests: np.ndarray) -> object:
            nonlocal statistics
            current = variables | {"batch_stats": statistics}
            statistics, output = self._call(
                current, self._recipes, images, batches, next(by_call), requests
            )
            return output

        completed = list(self._feed.run(call, parts, ids, request))
        if any(each.request == Request.STOP for each in completed):
            raise Stopped
        return completed, statistics

    def statistics(self, variables: Variables, is_last: Sequence[bool]) -> Variables:
        """Estimates `batch_stats` for these weights. They depend on no earlier statistics.

        A member whose weights are its last ones gets a larger sample.
        """
        choices = zip(self._samples, self._last_samples, is_last, strict=True)
        ids = side_by_side([larger if last else usual for usual, larger, last in choices])
        shares = (ids[:, :, 0] != PADDING) / np.arange(1, ids.shape[1] + 1)
        return self._pass(variables, self._trained_on, ids, shares, lambda: Request.NOTHING)[1]

    def predictions(
        self,
        variables: Variables,
        parts: dict[int, Part],
        request: Callable[[], Request] = lambda: Request.NOTHING,
    ) -> dict[int, Predictions]:
        """Scores a part for each of some members, by the member's number."""
        batches = []
        for member in range(self._placement.members):
            own = np.arange(len(parts.get(member, ())))
            own = np.pad(own, (0, -len(own) % self._batch_size), constant_values=PADDING)
            batches.append(own.reshape(-1, self._batch_size))
        ids = side_by_side(batches)
        every_part = [parts.get(member, idle) for member, idle in enumerate(self._trained_on)]
        completed, _ = self._pass(variables, every_part, ids, np.zeros(ids.shape[:2]), request)
        found = {}
        for member, part in parts.items():
            by_call = [jax.tree.map(np.concatenate, each.outputs[member]) for each in completed]
            found[member] = predictions.joined(by_call).subset(slice(len(part)))
        return found


def predictor_of(
    job: Job, read_variables: Callable[[], Variables], estimate: bool = False
) -> Callable[[Part], Predictions]:
    """Returns a function that scores any part with one run's variables, as its training does.

    Only the first host reads them. With `estimate`, BatchNorm's statistics are made anew.
    """
    placement = Placement.of(1, job.spec.config.batch_size)
    scorer = Scorer([job], placement, Images(placement))
    on_devices = placement.stack([hosts.on_first_host(read_variables)])
    if estimate and scorer.estimates_statistics:
        on_devices["batch_stats"] = scorer.statistics(on_devices, is_last=[True])
    return lambda part: scorer.predictions(on_devices, {0: part})[0]
