"""Arranges comparable runs into the cells of a table, and compares the cells for a claim."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nptn_jax._src.reports import repeats
from nptn_jax._src.reports.records import Record
from nptn_jax._src.reports.statistics import Difference, Pool, compare
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.studies.study import Claim, Study, best_trial, has_cell, score
from nptn_jax._src.text import counted


@dataclasses.dataclass(frozen=True)
class Cell:
    """Holds the runs of one variant under one condition, in the order of their seeds."""

    variant: str
    condition: str
    records: Sequence[Record]
    values: tuple[float, ...]
    seeds_planned: int
    paper: float | None

    @property
    def mean(self) -> float | None:
        return float(np.mean(self.values)) if self.values else None

    @property
    def deviation(self) -> float | None:
        return float(np.std(self.values, ddof=1)) if len(self.values) > 1 else None

    @property
    def unfinished(self) -> bool:
        return len(self.values) < self.seeds_planned

    @property
    def tuned(self) -> str:
        tuned = self.records[0].position.tuned if self.records else {}
        options = (v.items() if isinstance(v, Mapping) else [(k, v)] for k, v in tuned.items())
        return ", ".join(f"{name}={value}" for items in options for name, value in items)

    @property
    def chosen_groups(self) -> str:
        """Lists the group that symmetry="auto" chose for each seed."""
        results = (record.result for record in self.records)
        return ", ".join(filter(None, (result.get("chosen_symmetry") for result in results)))

    def less(self, other: "Cell") -> list[float]:
        """Subtracts the other cell's score of each seed that both have."""
        ours, theirs = (
            {record.config.seed: value for record, value in zip(c.records, c.values, strict=True)}
            for c in (self, other)
        )
        # Equal gaps must stay equal, or their rounding errors would pass for a spread.
        return [round(value - theirs[seed], 9) for seed, value in ours.items() if seed in theirs]

    def mean_of(self, key: str) -> float | None:
        """Returns the mean of a score, or None if there is no record or some record lacks it."""
        known = [record.result.get(key) for record in self.records]
        return None if not known or None in known else float(np.mean(known))  # type: ignore[arg-type]

    def median(self, key: str) -> float | None:
        """Returns the upper median of a count or a time, over the records that have it."""
        known = sorted(r.result[key] for r in self.records if r.result.get(key) is not None)
        return known[len(known) // 2] if known else None


class Comparison(NamedTuple):
    """Holds one cell's difference from its rival, and the gap between their published values."""

    cell: Cell
    difference: Difference
    published: float | None

    @property
    def holds_published(self) -> bool | None:
        """Says whether our interval contains the published gap. It is None if either is missing."""
        if self.published is None or self.difference.interval is None:
            return None
        return self.difference.interval[0] <= self.published <= self.difference.interval[1]


@dataclasses.dataclass(frozen=True)
class Table:
    """Holds the runs of one study that share their recipe and their data."""

    study: Study
    records: Sequence[Record]
    draws: int | None = None  # If set, its predictions were averaged over this many draws.

    def averaged(self) -> "Table | None":
        """Returns a table of the same runs' averaged scores, or None if they have none."""
        records = [
            dataclasses.replace(record, result={**record.result, **scores})
            for record in self.records
            if (scores := record.result.get("averaged"))
            and scores.get("draws") == self.study.average
        ]
        return Table(self.study, records, self.study.average) if records else None

    @property
    def _lengths(self) -> list[int]:
        """Lists the runs' epochs. Short trials and frozen runs count only if there is no other."""
        whole = [r for r in self.records if not (r.position.cut_short or r.config.frozen)]
        return [record.config.epochs for record in whole or self.records]

    @property
    def epochs(self) -> int:
        return max(self._lengths)

    @property
    def smoke(self) -> bool:
        return self.records[0].position.overrides["smoke"]

    @property
    def _full_epochs(self) -> int:
        return self.study.presets.get("paper", [self.study.settings.get("epochs", 0)])[0]

    @property
    def short(self) -> bool:
        takes_steps = not all(record.config.frozen for record in self.records)
        return self.smoke or (takes_steps and self.epochs < self._full_epochs)

    @property
    def extended(self) -> bool:
        return self.epochs > self._full_epochs

    @property
    def schedule(self) -> str:
        least = min(self._lengths)
        text = f"{least} to " if least < self.epochs else ""
        text += counted(self.epochs, "epoch")
        if any(frozen := [record.config.frozen for record in self.records]):
            text = "frozen" if all(frozen) else f"frozen, or {text}"
        averaged = f", averaged over {self.draws} draws" if self.draws else ""
        if self.smoke:
            return f"smoke test, {text} on a few images{averaged}"
        chosen = {r.position.overrides[key] for r in self.records for key in ("reduction", "dtype")}
        text += "".join(f", {value}" for value in sorted(chosen - {None, "sum", "float32"})[::-1])
        return (f"short schedule, {text} of {self._full_epochs}" if self.short else text) + averaged

    @property
    def variants(self) -> list[str]:
        run = {record.position.variant for record in self.records}
        return [key for key in self.study.all_variants if key in self.study.variants or key in run]

    def _counted(self, records: list[Record]) -> list[Record]:
        """Returns the records that count in a cell, in the order of their seeds.

        Short trials never count. In a tuned cell, only the runs with the best values do.
        """
        trials = [r.result for r in records if r.position.cut_short]
        trials = trials or [r.result for r in records if r.position.tuned and r.config.seed == 0]
        if trials := [trial for trial in trials if "validation_error" in trial]:
            best = best_trial(self.study, trials)
            tuned = next(r.position.tuned for r in records if r.result is best)
            records = [record for record in records if record.position.tuned == tuned]
        whole = (record for record in records if not record.position.cut_short)
        return sorted(whole, key=lambda record: record.config.seed)

    @functools.cached_property
    def cells(self) -> dict[tuple[str, str], Cell]:
        """Maps each (variant, condition) to its cell, whether or not it has been run."""
        runs = collections.defaultdict(list)
        for record in (record for record in self.records if record not in self.repeats):
            runs[record.position.variant, record.position.condition].append(record)
        planned = max(record.position.seeds for record in self.records)
        cells = {}
        for number, condition in enumerate(self.study.conditions):
            for variant in (v for v in self.variants if has_cell(self.study, v, condition)):
                records = self._counted(runs[variant, condition])
                values = tuple(score(self.study, record.result) for record in records)
                published = self.study.published.get(variant)
                seeds = max((record.position.seeds for record in records), default=planned)
                cells[variant, condition] = Cell(
                    variant,
                    condition,
                    records,
                    values,
                    seeds,
                    published[number] if published else None,
                )
        return cells

    @functools.cached_property
    def repeats(self) -> dict[Record, str]:
        """Maps each record that is left out, for repeating a run's settings and seed, to why."""
        return repeats.left_out(self.records)

    def _rival(self, cell: Cell, against: str | None) -> Cell | float | None:
        """Returns what a cell is compared with: another variant's cell, or a quoted value.

        `against` names it, and None means the baseline. The result is None if a side was not run,
        or if the cell would be its own rival.
        """
        against = against or self.study.baseline
        rival = self.cells.get((against, cell.condition))
        ran = rival if rival and rival.values and rival is not cell else None
        return self.study.quoted.get(against, ran) if cell.values else None

    def _gets_verdict(self, cell: Cell, rival: Cell | float | None) -> bool:
        sides = [side for side in (cell, rival) if isinstance(side, Cell)]
        finished = all(len(side.values) > 1 and not side.unfinished for side in sides)
        return rival is not None and finished and not self.smoke

    def _num_verdicts(self, cells: Iterable[Cell], against: str | None) -> int:
        return sum(self._gets_verdict(cell, self._rival(cell, against)) for cell in cells)

    @functools.cached_property
    def num_comparisons(self) -> int:
        """Counts the rows that get a verdict against the baseline."""
        return self._num_verdicts(self.cells.values(), None)

    def _difference(self, cell: Cell, against: str | None, comparisons: int) -> Difference | None:
        if (rival := self._rival(cell, against)) is None:
            return None
        other = rival.values if isinstance(rival, Cell) else rival
        if not self._gets_verdict(cell, rival):
            return Difference(float(np.mean(cell.values) - np.mean(other)), None, "")
        higher_is_better = METRICS[self.study.metric].higher_is_better
        if self.study.redraws and isinstance(rival, Cell):
            # Both sides had the same draws, whose luck cancels in each seed's difference.
            return compare(cell.less(rival), 0.0, higher_is_better, comparisons)
        pool = Pool.of(c.values for c in self.cells.values() if c.condition == cell.condition)
        return compare(cell.values, other, higher_is_better, comparisons, pool)

    def difference(self, cell: Cell) -> Difference | None:
        """Returns a cell's difference from the baseline, or None if a side was not run.

        The intervals of all the table's rows hold at 95% together.
        """
        return self._difference(cell, None, self.num_comparisons)

    def _published_gap(self, cell: Cell, against: str | None) -> float | None:
        rival = self._rival(cell, against)
        theirs = rival.paper if isinstance(rival, Cell) else rival
        return None if cell.paper is None or theirs is None else cell.paper - theirs

    def comparisons(self, claim: Claim) -> list[Comparison]:
        """Returns the claim's comparisons whose two sides were run, each with its own 95% interval.

        A claim holds only if every comparison is "better", so that verdict needs no correction. It
        fails if any one is "worse", so that verdict is corrected for the number of comparisons.
        """
        keys = (
            (variant, condition) for variant in claim.variants for condition in claim.conditions
        )
        cells = [self.cells[key] for key in keys if key in self.cells]
        count, found = self._num_verdicts(cells, claim.against), []
        for cell in cells:
            if gap := self._difference(cell, claim.against, 1):
                among_all = self._difference(cell, claim.against, count)
                if among_all and gap.verdict == "worse":
                    gap = dataclasses.replace(gap, verdict=among_all.verdict)
                found.append(Comparison(cell, gap, self._published_gap(cell, claim.against)))
        return found
