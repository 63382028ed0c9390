"""Requests to stop a run, which it answers by saving first."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def catching_signals() -> Iterator[list[int]]:
    """Collects the signals that ask a run to stop. A second Ctrl-C stops it at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    names = ("SIGINT", "SIGTERM", "SIGUSR1") if in_main_thread else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]  # not on Windows
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
