"""Times candidates in turns, so that a machine's changing speed cancels in their ratios."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax

_SAMPLE_SECONDS = 0.05  # A quick call is repeated for this long, and waited for once.
_ALLOWANCE_SECONDS = 0.4  # for each round; a slower candidate sits out the later rounds


@dataclasses.dataclass(frozen=True)
class Candidate:
    """`call` does the work, of which `scale` times is reported. `temp_bytes` is XLA's figure."""

    call: Callable[[], Any]
    temp_bytes: int | None = None
    scale: float = 1.0


def temp_bytes(compiled: Any) -> int:
    return int(compiled.memory_analysis().temp_size_in_bytes)


def _seconds(candidate: Candidate, calls: int) -> float:
    time.sleep(0.02)  # The candidate before may have left threads spinning.
    start = time.perf_counter()
    for _ in range(calls):
        result = candidate.call()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / calls


def time_in_turns(candidates: Mapping[str, Candidate], repeats: int) -> dict[str, dict[str, Any]]:
    """Each candidate's milliseconds in each round that it took part in, and its temporary MiB."""
    allowance = _ALLOWANCE_SECONDS * repeats
    rounds: dict[str, list[float]] = {}
    calls = {}
    for name, candidate in candidates.items():
        warm_up = _seconds(candidate, 1)
        rounds[name] = [warm_up] if warm_up > max(allowance, 2) else []
        quick = warm_up < 10 * _SAMPLE_SECONDS
        calls[name] = 1 + int(_SAMPLE_SECONDS / _seconds(candidate, 1)) if quick else 1
    for _ in range(repeats):
        for name, candidate in candidates.items():
            if sum(rounds[name]) < allowance:
                rounds[name].append(_seconds(candidate, calls[name]))
    return {
        name: {
            "ms": [float(f"{1000 * seconds * candidate.scale:.4g}") for seconds in rounds[name]],
            "temp_mib": None
            if candidate.temp_bytes is None
            else round(candidate.temp_bytes / 2**20, 3),
        }
        for name, candidate in candidates.items()
    }


def time_ratio(one: Mapping[str, Any], other: Mapping[str, Any]) -> float:
    """The median of the ratios, over the rounds that both took part in."""
    return statistics.median(a / b for a, b in zip(one["ms"], other["ms"], strict=False))
