"""Scores a run in progress, with BatchNorm statistics that fit its weights."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from nptn_jax._src.data import splits
from nptn_jax._src.data.dataset import Dataset, Part
from nptn_jax._src.runs import evaluator
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.training import parallel, steps
from nptn_jax._src.training.feed import NOTHING, Feed

# The images for an estimate are a tenth of those trained on, within these limits. A forward pass
# takes a third of a step, so that adds about 3%.
_DURING_TRAINING, _AT_THE_END = (32, 1024), (512, 4096)


class Scorer:
    def __init__(self, spec: RunSpec, data: Dataset, replicas: parallel.Replicas) -> None:
        self._spec, self._batch_size = spec, spec.config.batch_size
        program, values = steps.program_of(spec)
        self._program = parallel.scoring_call(program.scoring, replicas)
        self._values = replicas.replicate(values._replace(ranges=(), class_weights=None))
        self._order = splits.interleaved(data.train, spec.config.balance == "sampling")
        batches = -(-len(data.test) // self._batch_size)
        if program.estimates_statistics:
            batches = min(batches, len(self._sample(last=False)))
        self._train = data.train
        self._feed = functools.partial(
            Feed,
            replicas=replicas,
            batch_size=self._batch_size,
            num_batches=batches,
            resident=False,
        )
        self._compiling: threading.Thread | None = None

    def compile_meanwhile(self, variables: steps.State) -> None:
        """Beside the training step's compilation. An accelerator's tuning must not be disturbed."""
        if jax.default_backend() == "cpu" and jax.process_count() == 1:
            batches = self._feed(self._train).batches(np.zeros((0, self._batch_size), np.int32))
            shares = np.zeros(batches.ids.shape[:2], np.float32)
            given = variables, self._values, batches, shares, np.int32(shares[:, 0])
            lowered = self._program.lower(*given)
            self._compiling = threading.Thread(target=lowered.compile)
            self._compiling.start()

    def _sample(self, last: bool) -> np.ndarray:
        """Whole batches of training images, with the classes in proportion."""
        trained = len(self._order) * (self._spec.config.epochs if last else 1)
        count = np.clip(trained // 10, *(_AT_THE_END if last else _DURING_TRAINING))
        batches = max(1, round(min(count, len(self._order)) / self._batch_size))
        return np.resize(self._order, (batches, self._batch_size))

    def _pass(
        self,
        part: Part,
        variables: steps.State,
        ids: np.ndarray,
        shares: np.ndarray,
        request: Callable[[], int],
    ) -> tuple[list[evaluator.Predictions], Any]:
        if self._compiling:
            self._compiling.join()
        feed, variables = self._feed(part), dict(variables)
        padded = np.pad(np.float32(shares), (0, -len(shares) % feed.steps))
        by_call = iter(padded.reshape(-1, 1, feed.steps))

        def call(batches: steps.Batches, requests: np.ndarray) -> Any:
            given = next(by_call).repeat(len(requests), axis=0)
            variables["batch_stats"], output = self._program(
                variables, self._values, batches, given, requests
            )
            return output

        calls = [
            jax.tree.map(np.concatenate, found) for _, found, _ in feed.run(call, ids, request)
        ]
        return calls, variables["batch_stats"]

    def statistics(self, variables: steps.State, last: bool) -> Any:
        """`batch_stats` for these weights. They depend on no earlier statistics."""
        ids = self._sample(last)
        shares = 1 / np.arange(1, len(ids) + 1)
        return self._pass(self._train, variables, ids, shares, lambda: NOTHING)[1]

    def predictions(
        self, part: Part, variables: steps.State, request: Callable[[], int] = lambda: NOTHING
    ) -> evaluator.Predictions:
        ids: np.ndarray = np.arange(len(part))
        ids = np.pad(ids, (0, -len(ids) % self._batch_size), constant_values=-1)
        ids = ids.reshape(-1, self._batch_size)
        calls, _ = self._pass(part, variables, ids, np.zeros(len(ids)), request)
        return evaluator.joined(calls, len(part))
