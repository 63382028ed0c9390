"""Decides which record counts where several have the same settings and seed.

The choice is never left to chance.
"""

import collections
from collections.abc import Sequence
from typing import Any

from nptn_jax._src.reports.records import Record


def _device(record: Record) -> str:
    return str(record.result.get("devices", {}).get("kind", "an unknown device"))


def _scores(record: Record) -> tuple[Any, ...]:
    return record.result.get("test_error"), record.result.get("test_loss")


def _left_out_of(same: list[Record], seeds_on: dict[str, int]) -> dict[Record, str]:
    """Chooses among the records of one seed, and returns the reason for each that is left out.

    `seeds_on` counts their cell's seeds on each kind of device.
    """

    def rank(record: Record) -> tuple[int, float]:
        return seeds_on[_device(record)], record.position.defined_at

    kept = max(same, key=rank)
    if any(rank(record) == rank(kept) and _scores(record) != _scores(kept) for record in same):
        return dict.fromkeys(same, "they differ, and nothing says which should count, so none does")
    reasons = {}
    for record in (record for record in same if record is not kept):
        if _scores(record) == _scores(kept):
            reasons[record] = "that one has the same scores"
        elif rank(record)[0] < rank(kept)[0]:
            reasons[record] = f"that one is from {_device(kept)}, like most of the seeds"
        else:
            reasons[record] = "that one is newer"
    return reasons


def left_out(records: Sequence[Record]) -> dict[Record, str]:
    """Maps each record that does not count to the reason.

    A seed does not repeat exactly across devices, so the record from the device that ran most of
    the cell's seeds is kept. Among such records, the newest is kept.
    """
    cells = collections.defaultdict(list)
    for record in records:
        place = record.position
        cells[place.variant, place.condition, repr(place.tuned), place.cut_short].append(record)
    reasons: dict[Record, str] = {}
    for runs in cells.values():
        by_seed = collections.defaultdict(list)
        for record in runs:
            by_seed[record.config.seed].append(record)
        devices = (device for same in by_seed.values() for device in set(map(_device, same)))
        seeds_on = collections.Counter(devices)
        for same in by_seed.values():
            reasons |= _left_out_of(same, seeds_on)
    return reasons
