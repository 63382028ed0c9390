"""Keeps the devices busy, and yet answers a signal soon.

The host stays one call ahead: it gathers and sends the next batches while the devices work, and
waits only for the call before. A call runs as many steps as take a quarter of a second. Hosts must
agree on that number and on when to stop, so each call carries every host's wish (0 to stop) and
returns the least. How steps are grouped into calls does not change any result.
"""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nptn_jax._src.training import parallel
from nptn_jax._src.training.feed import Feed
from nptn_jax._src.training.steps import Batches

_SECONDS_PER_CALL = 0.25


class Stop(Exception):
    """All hosts have agreed to stop."""


@contextlib.contextmanager
def catching_signals() -> Iterator[list[int]]:
    """Collects the signals that ask a run to stop. A second Ctrl-C stops it at once."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1) if in_main_thread else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


class Pace:
    """Runs the batches of one feed through a device program."""

    def __init__(self, feed: Feed, signals: list[int]) -> None:
        self._feed, self._signals = feed, signals
        self._steps = self._wish = 1

    def run(
        self, ids: np.ndarray, call: Callable[[Batches, np.ndarray], Any]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each finished call's number of steps and output, for the batches `ids` (steps, B).

        `call(batches, wish)` returns its output and the least wish, without waiting for them.
        """
        pending, last_finish = None, time.perf_counter()
        while len(ids) or pending:
            finished, pending = pending, None
            if len(ids):
                now, ids = ids[: self._steps], ids[self._steps :]
                batches = self._feed.batches(now)
                wish = np.full_like(batches.count, 0 if self._signals else self._wish)
                pending = (len(now), call(batches, wish))
            if finished:
                output, agreed = parallel.first(finished[1])
                if agreed == 0:
                    raise Stop
                seconds, last_finish = time.perf_counter() - last_finish, time.perf_counter()
                fitting = int(_SECONDS_PER_CALL * finished[0] / max(seconds, 1e-6))
                # Growth is gradual, since a call that was ready early seems to take no time.
                self._wish = max(1, min(fitting, 2 * self._steps, self._feed.capacity))
                self._steps = int(agreed)
                yield finished[0], output
