"""Sorts result records into tables of comparable runs, and draws the verdicts."""

import collections
import dataclasses
import functools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.errors import InputError
from nptn_jax._src.studies import catalog

Record = dict[str, Any]
_NEEDED = ("config", "data_checksum", "test_error", "test_loss", "num_filters", "num_params")

# Settings in which the runs of one table may differ.
_VARYING = ("seed", "layer", "channels", "num_transforms", "reduction", "implementation")


@dataclasses.dataclass(frozen=True)
class Difference:
    """A mean difference, and its 95% interval if there are two seeds or more on each side."""

    mean: float
    interval: tuple[float, float] | None
    verdict: str  # "better", "worse", "not resolved", or "" with no interval


def compare(
    values: Sequence[float], other: Sequence[float] | float, higher_is_better: bool
) -> Difference:
    """Welch's interval against other runs, or Student's against a fixed number."""
    from scipy import stats

    mean, fixed = float(np.mean(values) - np.mean(other)), np.ndim(other) == 0
    if len(values) < 2 or (not fixed and np.size(other) < 2):
        return Difference(mean, None, "")
    if np.ptp(values) == 0 and np.ptp(other) == 0:  # Equal scores say nothing about the spread.
        return Difference(mean, None, "not resolved")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        if fixed:
            test = stats.ttest_1samp(np.subtract(values, other), 0)
        else:
            test = stats.ttest_ind(values, other, equal_var=False)
    low, high = map(float, test.confidence_interval(0.95))
    if low <= 0 <= high:
        return Difference(mean, (low, high), "not resolved")
    return Difference(mean, (low, high), "better" if (low > 0) == higher_is_better else "worse")


@dataclasses.dataclass(frozen=True)
class Cell:
    variant: str
    condition: str
    values: tuple[float, ...]
    seeds_planned: int
    paper: float | None
    filters: int | None
    params: int | None
    difference: Difference | None

    @property
    def mean(self) -> float | None:
        return float(np.mean(self.values)) if self.values else None

    @property
    def deviation(self) -> float | None:
        return float(np.std(self.values, ddof=1)) if len(self.values) > 1 else None

    @property
    def unfinished(self) -> bool:
        return len(self.values) < self.seeds_planned


@dataclasses.dataclass(frozen=True)
class Table:
    """The runs of one study that share their recipe and their data."""

    study: catalog.Study
    records: Sequence[Record]

    @property
    def epochs(self) -> int:
        return self.records[0]["config"]["epochs"]

    @property
    def smoke(self) -> bool:
        return self.records[0]["config"].get("max_examples") is not None

    @property
    def short(self) -> bool:
        return self.smoke or self.epochs < self.study.schedules["paper"][0]

    @property
    def schedule(self) -> str:
        text = f"{self.epochs} epoch{'s' * (self.epochs != 1)}"
        if self.smoke:
            return f"smoke test, {text} on a few images"
        for name, usual in (("reduction", "sum"), ("dtype", "float32")):
            text += "".join(f", {v}" for v in {r["config"][name] for r in self.records} - {usual})
        full = self.study.schedules["paper"][0]
        return f"short schedule, {text} of {full}" if self.short else text

    @property
    def variants(self) -> list[str]:
        run = {record["study"]["variant"] for record in self.records}
        return [key for key in self.study.rows if key in self.study.variants or key in run]

    def compare(self, values: Sequence[float], other: Sequence[float] | float) -> Difference:
        difference = compare(values, other, self.study.metric == "accuracy")
        return dataclasses.replace(difference, verdict="") if self.smoke else difference

    @functools.cached_property
    def cells(self) -> dict[tuple[str, str], Cell]:
        """By (variant, condition), run or not. A seed that was run twice counts once."""
        runs: dict[tuple[str, str], dict[int, Record]] = collections.defaultdict(dict)
        for record in self.records:
            place = record["study"]
            runs[place["variant"], place["condition"]].setdefault(record["config"]["seed"], record)
        planned = max(record["study"]["seeds"] for record in self.records)
        cells: dict[tuple[str, str], Cell] = {}
        for condition in self.study.conditions:
            for variant in self.variants:
                records = [record for _, record in sorted(runs[variant, condition].items())]
                values = tuple(map(self.study.value, records))
                baseline = cells.get((catalog.BASELINE, condition))
                cells[variant, condition] = Cell(
                    variant,
                    condition,
                    values,
                    planned,
                    self.study.paper_value(variant, condition),
                    records[0]["num_filters"] if records else None,
                    records[0]["num_params"] if records else None,
                    self.compare(values, baseline.values)
                    if values and baseline and baseline.values
                    else None,
                )
        return cells

    def verdicts(self, claim: catalog.Claim) -> list[str]:
        """One for each cell of the claim: "not run" if a side is missing, empty if it has none."""
        verdicts = []
        for cell in (self.cells[v, c] for v in claim.variants for c in claim.conditions):
            difference = cell.difference
            if claim.quoted and cell.values:
                difference = self.compare(cell.values, self.study.quoted[claim.quoted])
            verdicts.append(difference.verdict if difference else "not run")
        return verdicts


def finding(verdicts: Sequence[str]) -> str:
    """A claim holds if every cell is better, and fails if any is worse."""
    if "worse" in verdicts:
        return "not held"
    return "held" if set(verdicts) == {"better"} else "not resolved"


def _recipe(study: catalog.Study, record: Record) -> str:
    varying = {*_VARYING, *(key for c in study.conditions.values() for key in c.settings)}
    return repr(
        sorted((k, v) for k, v in record["config"].items() if k not in varying and v is not None)
    )


def _split(study: catalog.Study, records: list[Record]) -> list[Table]:
    """Separates runs of one recipe by their reduction and data."""
    # The layers without a reduction are the baseline of both.
    plain = [r for r in records if r["config"]["layer"] in ("conv", "maxout")]
    reductions = sorted({r["config"]["reduction"] for r in records if r not in plain}, reverse=True)
    tables = []
    for reduction in reductions or ["sum"]:
        checksums: dict[str, list[str]] = collections.defaultdict(list)
        groups = collections.defaultdict(list)
        for record in records:
            if record in plain or record["config"]["reduction"] == reduction:
                seen = checksums[record["study"]["condition"]]
                if record["data_checksum"] not in seen:
                    seen.append(record["data_checksum"])
                groups[seen.index(record["data_checksum"])].append(record)
        tables += [Table(study, group) for group in groups.values()]
    return tables


def read_tables(folder: Path) -> list[Table]:
    """Of all study runs below the folder: by study, and then the longest schedule first."""
    groups = collections.defaultdict(list)
    for path in sorted(folder.rglob("result.json")):
        record = files.read_record(path, _NEEDED)
        if "study" in record:
            study = catalog.get(record["study"]["name"])
            groups[study.name, _recipe(study, record)].append(record)
    if not groups:
        raise InputError(f"{folder} holds no finished run of a study")
    tables = [
        t for (name, _), records in groups.items() for t in _split(catalog.get(name), records)
    ]
    order = list(catalog.STUDIES)
    return sorted(tables, key=lambda t: (order.index(t.study.name), t.smoke, -t.epochs))
