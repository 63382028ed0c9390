"""Reads runs of `train` as a study, by the settings in which they differ."""

import collections
import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from nptn_jax._src.config import Config, DataSettings
from nptn_jax._src.reports.records import NO_OVERRIDES, Record, StudyPosition
from nptn_jax._src.reports.tables import Table
from nptn_jax._src.scoring.metrics import is_imbalanced
from nptn_jax._src.studies.study import Study

# Runs that differ in these have another task, and are not compared with each other.
_TASK = (*DataSettings.names(), "rotation", "translation")
_IN_LABEL = ("channels", "num_transforms")


def _text(record: Record, setting: str) -> str:
    value = getattr(record.config, setting)
    if isinstance(value, dict | tuple):
        value = json.dumps(value, sort_keys=True, ensure_ascii=False)
    return f"{setting}={value:g}" if isinstance(value, float) else f"{setting}={value}"


def _differing(records: Sequence[Record], settings: Sequence[str]) -> list[str]:
    return [name for name in settings if len({_text(record, name) for record in records}) > 1]


def _describe(record: Record, settings: Sequence[str]) -> list[str]:
    return [_text(record, name) for name in settings if getattr(record.config, name) is not None]


def _natural_order(record: Record) -> tuple[bool, list[Any]]:
    """Returns a sort key that puts ConvNets first, as the baseline, and orders numbers by size."""
    values = [getattr(record.config, name) for name in Config.names()]
    keys = [(v, "") if isinstance(v, int | float) else (-1, str(v)) for v in values]
    return record.config.layer != "conv", keys


def _conditions(records: Sequence[Record]) -> dict[Record, str]:
    settings = _differing(records, _TASK)
    labels = {r: ", ".join(_describe(r, settings)) or str(r.config.dataset) for r in records}
    checksums = collections.defaultdict(set)
    for record, text in labels.items():
        checksums[text].add(record.result["data_checksum"])
    for record in labels:
        if len(checksums[labels[record]]) > 1:
            labels[record] += f", data {record.result['data_checksum'][:8]}"
    return labels


def _variants(records: Sequence[Record], conditions: dict[Record, str]) -> dict[Record, str]:
    """Labels each record's row with its network and the settings that set it apart.

    Only differences within a condition count, since the others follow from the data.
    """
    settings = [name for name in Config.names() if name not in (*_TASK, *_IN_LABEL, "seed")]
    networks = {record: record.result["label"] for record in records}
    differing = set()
    for condition in set(conditions.values()):
        alike = [record for record in records if conditions[record] == condition]
        differing |= set(_differing(alike, settings)) - {"layer", "widths"}
        for network in {networks[record] for record in alike}:
            namesakes = [record for record in alike if networks[record] == network]
            differing |= set(_differing(namesakes, ["layer", "widths"]))
    shown = [name for name in settings if name in differing]
    labels = {r: ", ".join([networks[r], *_describe(r, shown)]) for r in records}
    for role in ("model", "layer", "method", "augment", "weights"):
        word = "weights" if role == "weights" else f"{role} code"
        sums = {record: record.result["checksums"].get(role, "unknown")[:8] for record in records}
        kinds = collections.defaultdict(set)
        for record in records:
            kinds[conditions[record], labels[record]].add(sums[record])
        for record in records:
            if len(kinds[conditions[record], labels[record]]) > 1:
                labels[record] += f", {word} {sums[record]}"
    return labels


def table(records: Sequence[Record]) -> Table:
    records = sorted(records, key=_natural_order)
    conditions = _conditions(records)
    variants = _variants(records, conditions)
    rows = {text: f"variant{i}" for i, text in enumerate(dict.fromkeys(variants.values()), 1)}
    columns = {
        text: f"condition{i}" for i, text in enumerate(dict.fromkeys(conditions.values()), 1)
    }
    imbalanced = all(
        is_imbalanced(r.result["class_counts"]) and "test_balanced_accuracy" in r.result
        for r in records
    )
    study = Study(
        name="runs",
        title="Runs of nptn train",
        metric="balanced_accuracy" if imbalanced else "error",
        variants={"variant1": {"label": next(iter(rows))}},
        optional={"all": {key: {"label": text} for text, key in rows.items()}},
        conditions={key: {"label": text} for text, key in columns.items()},
    )
    positions = (
        StudyPosition(rows[variants[r]], columns[conditions[r]], 1, NO_OVERRIDES, {})
        for r in records
    )
    placed = [dataclasses.replace(r, position=p) for r, p in zip(records, positions, strict=True)]
    return Table(study, placed)
