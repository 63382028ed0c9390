"""A table of comparable runs: its cells, and what they say of a claim."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from nptn_jax._src.runs.evaluator import HIGHER_IS_BETTER
from nptn_jax._src.studies.records import Record
from nptn_jax._src.studies.statistics import Difference, compare
from nptn_jax._src.studies.study import Claim, Study, best_trial, score
from nptn_jax._src.text import counted


@dataclasses.dataclass(frozen=True)
class Cell:
    """The runs of one variant under one condition, by seed."""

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

    def mean_of(self, key: str) -> float | None:
        """Of a score, if all its records have it."""
        known = [record.result.get(key) for record in self.records]
        return None if not known or None in known else float(np.mean(known))  # type: ignore[arg-type]

    def median(self, key: str) -> float | None:
        """Of a count or a time, over the records that have it."""
        known = sorted(r.result[key] for r in self.records if r.result.get(key) is not None)
        return known[len(known) // 2] if known else None


@dataclasses.dataclass(frozen=True)
class Table:
    """The runs of one study that share their recipe and their data."""

    study: Study
    records: Sequence[Record]
    draws: int | None = None  # that its scores are averaged over

    def averaged(self) -> "Table | None":
        """The same runs with their averaged scores, if the study has any."""
        records = [
            dataclasses.replace(record, result={**record.result, **scores})
            for record in self.records
            if (scores := record.result.get("averaged"))
            and scores.get("draws") == self.study.average
        ]
        return Table(self.study, records, self.study.average) if records else None

    @property
    def _lengths(self) -> list[int]:
        """In epochs. Short tuning trials count only while there is nothing else."""
        whole = [record for record in self.records if not record.position.cut_short]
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
        return self.smoke or self.epochs < self._full_epochs

    @property
    def extended(self) -> bool:
        return self.epochs > self._full_epochs

    @property
    def schedule(self) -> str:
        least = min(self._lengths)
        text = f"{least} to " * (least < self.epochs)
        text += counted(self.epochs, "epoch")
        averaged = f", averaged over {self.draws} draws" * bool(self.draws)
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
        """One record a seed. Of a tuned cell, only those with its best values."""
        trials = [r.result for r in records if r.position.cut_short]
        trials = trials or [r.result for r in records if r.position.tuned and r.config.seed == 0]
        if trials := [trial for trial in trials if "validation_error" in trial]:
            best = best_trial(self.study, trials)
            tuned = next(r.position.tuned for r in records if r.result is best)
            records = [record for record in records if record.position.tuned == tuned]
        by_seed = {r.config.seed: r for r in reversed(records) if not r.position.cut_short}
        return [by_seed[seed] for seed in sorted(by_seed)]

    @functools.cached_property
    def cells(self) -> dict[tuple[str, str], Cell]:
        """By (variant, condition), run or not."""
        runs = collections.defaultdict(list)
        for record in self.records:
            runs[record.position.variant, record.position.condition].append(record)
        planned = max(record.position.seeds for record in self.records)
        cells = {}
        for number, condition in enumerate(self.study.conditions):
            for variant in self.variants:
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

    def repeats(self) -> list[Record]:
        """The records that are left out because another has their settings and seed."""
        seen, repeated = set(), []
        for record in self.records:
            position = record.position
            cell = position.variant, position.condition
            key = cell, repr(position.tuned), position.cut_short, record.config.seed
            repeated += [record] * (key in seen)
            seen.add(key)
        return repeated

    def _rival(self, cell: Cell, against: str | None) -> Cell | float | None:
        """A variant's cell, a quoted value, or else the baseline's cell."""
        against = against or self.study.baseline
        rival = self.cells.get((against, cell.condition))
        ran = rival if rival and rival.values and rival is not cell else None
        return self.study.quoted.get(against, ran) if cell.values else None

    def _gets_verdict(self, cell: Cell, rival: Cell | float | None) -> bool:
        sides = [side for side in (cell, rival) if isinstance(side, Cell)]
        finished = all(len(side.values) > 1 and not side.unfinished for side in sides)
        return rival is not None and finished and not self.smoke

    @functools.cached_property
    def num_comparisons(self) -> int:
        """Those that get a verdict, in the table's rows and in its study's claims."""
        pairs = {(key, self.study.baseline) for key in self.cells} | {
            ((cell.variant, cell.condition), claim.against or self.study.baseline)
            for claim in self.study.claims
            for cell in filter(None, self.claimed_cells(claim))
        }
        cells = ((self.cells[key], against) for key, against in pairs)
        return sum(self._gets_verdict(cell, self._rival(cell, name)) for cell, name in cells)

    def difference(self, cell: Cell, against: str | None = None) -> Difference | None:
        """From a variant, a quoted method, or else the baseline. None if a side was not run."""
        if (rival := self._rival(cell, against)) is None:
            return None
        other = rival.values if isinstance(rival, Cell) else rival
        if not self._gets_verdict(cell, rival):
            return Difference(float(np.mean(cell.values) - np.mean(other)), None, "")
        return compare(
            cell.values, other, self.study.metric in HIGHER_IS_BETTER, self.num_comparisons
        )

    def claimed_cells(self, claim: Claim) -> list[Cell | None]:
        return [self.cells.get((v, c)) for v in claim.variants for c in claim.conditions]

    def verdicts(self, claim: Claim) -> list[str]:
        """One for each cell of the claim: "not run" if a side is missing, empty if it has none."""
        found = (
            cell and self.difference(cell, claim.against) for cell in self.claimed_cells(claim)
        )
        return [difference.verdict if difference else "not run" for difference in found]
