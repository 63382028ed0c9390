"""The errors that users can act on. The command line shows them without a traceback."""

import contextlib
import difflib
import math
import numbers
from collections.abc import Collection, Iterator
from typing import Any


class NptnError(Exception):
    """A failure whose message names the cause."""


class InputError(NptnError, ValueError):
    """A bad argument, flag or file."""


class Diverged(NptnError):
    """A run's loss is not finite."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which saved itself first."""

    def __init__(self, message: str, signal_number: int = 2) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}; got {value!r}")


def check_names(what: str, given: Collection[str], known: Collection[str]) -> None:
    """Refuses a name that is not known, and suggests the closest ones."""
    for name in (name for name in given if name not in known):
        close = difflib.get_close_matches(str(name), list(known)) or known
        valid = f"valid ones include {', '.join(close)}" if close else "it takes none"
        raise InputError(f"unknown {what} {name!r}; {valid}")


def check_number(name: str, value: Any, above: float = -math.inf) -> float:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not above < value < math.inf:
        bound = f" above {above:g}" * math.isfinite(above)
        raise InputError(f"{name} must be a finite number{bound}, got {value!r}")
    return float(value)


def check_count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Returns `value`, which must be a whole number from `least` to `most`."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {bounds}, got {value!r}")
    return int(value)


@contextlib.contextmanager
def prefixed(subject: object) -> Iterator[None]:
    """Puts `subject` before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error
