"""Decides which columns tie images into groups, such as patients, that no split may divide.

A column is a table's, an array beside the labels, or a part of the paths. Its name is only a hint.
What counts is whether its values repeat, and whether the images can still be split once they do.
Several columns are joined, and if they cannot be, the user is asked.
"""

import collections
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nptn_jax._src.data import cells, column_names, path_columns, splits
from nptn_jax._src.data.dataset import Part, SourceData
from nptn_jax._src.errors import InputError

_LEAST_GROUPS = 5  # With fewer values, a column is taken for a property such as sex or scanner.
_MOST_LISTED = 8

_MAGNIFICATION = re.compile(r"\d+x|x\d+", re.IGNORECASE)
_NUMBER, _WITH_DIGIT = re.compile(r"[-+\d.,e ]+$"), re.compile(r".*\d")

_WITHIN, _ACROSS = "each of its values lies in one group", "its values recur in other groups"
_DESCRIBES = "it describes, and does not identify"
_UNIQUE = "no value repeats"


class KnownGroups(NamedTuple):
    """Those that a stored run was trained on: its columns' names, and their values' hashes."""

    columns: Sequence[str]
    fingerprints: np.ndarray


class _Ties:
    """Which images belong together. Equal `keys` (N,) tie images, and 0 ties none."""

    def __init__(self, keys: np.ndarray, labels: np.ndarray) -> None:
        self.keys, self._labels, self.filled = keys, labels, keys != 0
        values, numbers = np.unique(keys, return_inverse=True)
        self.count = np.count_nonzero(values)
        alone = len(values) + np.arange(len(keys))
        self.units = np.unique(np.where(self.filled, numbers, alone), return_inverse=True)[1]
        self.sizes = np.bincount(self.units)
        self.tied = self.sizes[self.units] > 1

    def joined(self, other: "_Ties") -> "_Ties":
        return _Ties(1 + splits.linked(self.units, other.units), self._labels)

    def _cells(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pair of a unit and a label among these images, and its count."""
        classes = int(self._labels.max()) + 1
        pairs, counts = np.unique((self.units * classes + self._labels)[rows], return_counts=True)
        return pairs // classes, pairs % classes, counts

    @functools.cached_property
    def decides_label(self) -> bool:
        """Whether images that are tied always have one class."""
        return len(self._cells(self.tied)[0]) == self.num_repeated

    @property
    def num_repeated(self) -> int:
        return int(np.sum(self.sizes > 1))

    @property
    def varies_within_a_class(self) -> bool:
        labels = self._cells(self.filled)[1]
        return len(labels) > len(np.unique(labels))

    @functools.cached_property
    def predicts_label(self) -> bool:
        """Whether tied images share their label more often than chance allows (Pearson's test)."""
        from scipy import special

        units, labels, counts = self._cells(self.tied)
        expected = np.bincount(units, counts)[units] * np.bincount(labels, counts)[labels]
        statistic = counts.sum() * (np.sum(counts**2 / expected) - 1)
        freedom = (len(np.unique(units)) - 1) * (len(np.unique(labels)) - 1)
        return len(counts) > 0 and freedom > 0 and special.chdtrc(freedom, statistic) < 1e-3

    @property
    def restates_class(self) -> bool:
        """Whether most classes would lie in one group each, which no split could share out."""
        _, labels, counts = self._cells(self.filled)
        in_one_unit = np.bincount(labels)[labels] == 1
        is_most = bool(2 * counts[in_one_unit].sum() > counts.sum())
        return is_most and int(self.count) <= len(np.unique(labels))


def _with_bare_numbers_joined(texts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where a column has both P007 and 7, and no other prefix before 7, they are one patient."""
    key_of = {
        cells.identifier(text): key for text, key in dict(zip(texts, keys, strict=True)).items()
    }
    prefixed = collections.defaultdict(list)
    for spelling, key in key_of.items():
        if (match := re.fullmatch(r"\D+ (\d+)", spelling)) and match[1] in key_of:
            prefixed[key_of[match[1]]].append(key)
    joined = {bare: others[0] for bare, others in prefixed.items() if len(others) == 1}
    return np.array([joined.get(key, key) for key in keys], np.uint64) if joined else keys


class _Column(_Ties):
    def __init__(self, name: str, parts: Sequence[Part]) -> None:
        self.name, self.texts = name, np.concatenate([part.column(name) for part in parts])
        self.values = [text for text in set(self.texts) if not cells.is_unknown(text)]
        keys = np.concatenate([part.column_fingerprints(name) for part in parts])
        if 0 < sum(map(str.isdecimal, self.values)) < len(self.values):
            keys = _with_bare_numbers_joined(self.texts, keys)
        super().__init__(keys, np.concatenate([part.labels for part in parts]))
        by_part = np.split(keys, np.cumsum(list(map(len, parts)))[:-1])
        self.spans_parts = sum(np.count_nonzero(np.unique(each)) for each in by_part) > self.count
        self.is_folder = path_columns.FOLDER.fullmatch(name) is not None
        self.is_from_path = self.is_folder or name == path_columns.FILE_ID
        self.is_patient = column_names.names_patients(name)
        self.is_named_as_group = (
            column_names.names_groups(name) or name == path_columns.NUMBERED_FOLDER
        )
        self.is_property = column_names.names_property(name) or self.mostly(_MAGNIFICATION)
        self.is_last_resort = self.is_property

    def mostly(self, pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.match(text)) for text in self.values) > len(self.values)

    def why_no_group(self) -> str | None:
        """Judged by itself."""
        has_real_repeats = self.decides_label and self.num_repeated >= _LEAST_GROUPS
        is_chance = self.tied.mean() < 0.25 and not has_real_repeats and self.mostly(_NUMBER)
        if not self.is_named_as_group and (is_chance or not self.tied.any()):
            return "few of its values repeat" if self.tied.any() else _UNIQUE
        if self.restates_class:
            return "one value for all" if self.count == 1 else "it goes with the class"
        is_numbered_group = self.is_named_as_group and (self.count > 2 or self.mostly(_WITH_DIGIT))
        if self.count < _LEAST_GROUPS and not (self.decides_label or is_numbered_group):
            return f"only {self.count} values"
        has_other_groups = self.num_repeated >= _LEAST_GROUPS or self.is_named_as_group
        if 2 * self.sizes.max() > len(self.keys) and not (has_other_groups or self.predicts_label):
            return "most images have one value"
        stands_for_groups = self.predicts_label and self.count >= 2 * _LEAST_GROUPS
        if self.is_property and (self.spans_parts or not stands_for_groups):
            return _DESCRIBES
        return None


class _FileIds(_Column):
    """The identifiers in the files' names. Their own words stand in for a column's name."""

    def __init__(self, name: str, parts: Sequence[Part]) -> None:
        super().__init__(name, parts)
        words = path_columns.id_words(self.texts.tolist())
        self.is_named_as_group = bool(words & {"individual", "sample"})
        self.is_property = not words  # The start of a name could be a date or a row.
        # Slides are often numbered anew for each patient.
        self.is_last_resort = not words & {"individual", "short form"}
        self._parts = parts

    def _only_count_images(self) -> bool:
        """Whether these are numbers such as "normal case 7", which restart in each class and part.

        Patients are the exception, since before/patient7 and after/patient7 belong together.
        """
        places = [
            (number, label, text)
            for number, part in enumerate(self._parts)
            for label, text in zip(part.labels.tolist(), part.column(self.name), strict=True)
            if text
        ]
        if len(set(places)) < len(places):
            return False
        return not (self.tied.any() and any(map(column_names.names_patients, self.values)))

    def why_no_group(self) -> str | None:
        if self._only_count_images():
            return _UNIQUE
        reason = super().why_no_group()
        if reason == _DESCRIBES:
            return f"such as {min(self.values)}; if those are patients, set group_key to it"
        return reason


def _ask(source: str, columns: Sequence[_Column]) -> InputError:
    options = " or ".join(
        f"{c.name} ({c.count:,} values, such as {min(c.values)})" for c in columns
    )
    return InputError(
        f"the images of {source} may be grouped by {options}, and keeping both whole would leave "
        "too few groups. Set group_key to the one that names the patient or the like, or to none"
    )


def _check_values(found: SourceData, column: _Column, needs_every_value: bool) -> None:
    for text in column.values if not column.is_property else ():
        if cells.is_mangled(text) and not column.mostly(cells.DATE):
            raise InputError(
                f"the {column.name} {text} in {found.name} is an identifier that a spreadsheet has "
                "rounded, or made into a date. Store that column as text"
            )
    if needs_every_value and not column.filled.all():
        names = [name for part in found.parts.values() for name in part.names]
        raise InputError(
            f"{found.name} has no {column.name} for {np.sum(~column.filled):,} of its images, such "
            f"as {names[column.filled.argmin()]}. Fill it in, or set group_key to another column "
            "or to none"
        )


def _joined(columns: Sequence[_Ties]) -> _Ties:
    return functools.reduce(_Ties.joined, columns)


def _why_not_added(source: str, column: _Column, chosen: list[_Column]) -> str | None:
    """Of a column that could be the group, beside those that already are."""
    groups = _joined(chosen)
    joined, has_patient = groups.joined(column), any(c.is_patient for c in chosen)
    if len(joined.sizes) == len(groups.sizes):
        return _WITHIN
    is_coarser, is_few = len(joined.sizes) == len(column.sizes), joined.count < _LEAST_GROUPS
    # Beside patients, only something like a family is more than a property of theirs.
    is_family = column.decides_label and not is_few and 4 * joined.count >= len(groups.sizes)
    if column.is_last_resort or (has_patient and not (is_family or column.is_patient)):
        return _DESCRIBES if column.is_property or is_coarser else _ACROSS
    if column.spans_parts and not (column.decides_label or column.is_named_as_group):
        return "its values recur in several of the given parts"
    largest = max(len(column.keys) / 2, groups.sizes.max(), column.sizes.max())
    if joined.sizes.max() <= largest and not is_few and not joined.restates_class:
        return None
    is_settled = any(c.predicts_label for c in chosen) and not column.predicts_label
    if not is_coarser and (is_settled or column.count < _LEAST_GROUPS) and not column.is_patient:
        return _ACROSS
    raise _ask(source, [chosen[0], column])


def _only_folders(source: str, columns: Sequence[_Column]) -> list[_Column]:
    """Where a class is sorted into a few folders, those are its groups for want of better."""
    if numbered := [c for c in columns if c.name == path_columns.NUMBERED_FOLDER and c.count > 1]:
        return numbered
    levels = [
        column
        for column in columns
        if not column.is_property
        and 2 * column.filled.sum() >= len(column.keys)
        and column.tied.any()
        and column.varies_within_a_class
    ]
    if len(levels) > 1:
        raise _ask(source, levels[:2])
    return levels


def _recognised(columns: Sequence[_Column], known: KnownGroups) -> list[_Column]:
    """The columns of a stored run's groups, by their names or else by their values."""
    names = {cells.plain_name(name) for name in known.columns}

    def has_known_name(column: _Column) -> bool:
        return cells.plain_name(column.name) in names

    def has_known_values(column: _Column) -> bool:
        matches = np.isin(np.unique(column.keys), known.fingerprints).sum()
        if column.is_folder or has_known_name(column) or not column.mostly(_NUMBER):
            return bool(matches)
        # Small numbers under another name could be anything.
        is_telling = column.count >= _LEAST_GROUPS or column.mostly(re.compile(r"\d{3}"))
        return is_telling and 2 * matches > column.count and not column.is_property

    return [
        column
        for column in columns
        if (has_known_name(column) and not column.is_from_path) or has_known_values(column)
    ]


class _Choice(NamedTuple):
    """The columns to keep whole; finer ones that could have been; and why each other is not."""

    whole: list[_Column]
    inner: list[_Column]
    reasons: dict[str, str]


def _choose(found: SourceData, columns: list[_Column]) -> _Choice:
    def rank(column: _Column) -> tuple[object, ...]:
        """A patient first. Then the columns that most likely tie images, finer before coarser."""
        is_likely = column.predicts_label and not column.is_last_resort
        order = not column.is_patient, not is_likely, column.is_last_resort, -column.count
        return *order, isinstance(column, _FileIds)

    chosen, reasons = list[_Column](), {}
    for column in sorted((column for column in columns if column.count), key=rank):
        reason = None if column.is_patient else column.why_no_group()
        if not reason and chosen:
            reason = _why_not_added(found.name, column, chosen)
        if reason:
            reasons[column.name] = reason
        else:
            chosen.append(column)
    if not chosen and found.has_class_folders:
        chosen = _only_folders(found.name, [column for column in columns if column.is_folder])
    for column in sorted(chosen, key=lambda column: -column.count):
        _check_values(found, column, column.is_patient)
        rest = [other for other in chosen if other is not column]
        if rest and len(_joined(rest).sizes) == len(_joined(chosen).sizes):
            chosen, reasons[column.name] = rest, _WITHIN
    kept = {column.name for column in chosen}
    inner = [
        c
        for c in columns
        if reasons.get(c.name) == _WITHIN and not (c.is_property or c.is_from_path)
    ]
    return _Choice(chosen, inner, {name: why for name, why in reasons.items() if name not in kept})


def _given(found: SourceData, columns: list[_Column], group_key: str) -> list[_Column]:
    chosen = [column for column in columns if column.name == group_key] or [
        column for column in columns if cells.plain_name(column.name) == cells.plain_name(group_key)
    ]
    if not chosen:
        names = ", ".join(repr(column.name) for column in columns[: 3 * _MOST_LISTED])
        raise InputError(
            f"group_key does not apply: {found.name} has "
            + (f"no column named {group_key!r}, only {names}" if columns else "no groups")
        )
    _check_values(found, chosen[0], not chosen[0].is_from_path)
    return chosen[:1]


def _group_names(chosen: list[_Column], image_names: Sequence[str]) -> np.ndarray:
    """(N,): one spelling for each group. An image without a value is a group by itself."""
    units, coarsest = _joined(chosen).units, min(chosen, key=lambda column: column.count)
    spellings = np.where(coarsest.filled, coarsest.texts, np.array(image_names, object))
    firsts = np.unique(units, return_index=True)[1]
    return spellings[firsts][units].astype(str)


def _in_words(found: SourceData, reasons: dict[str, str]) -> dict[str, str]:
    def is_worth_saying(name: str, why: str) -> bool:
        if name == path_columns.FILE_ID:
            return why not in (_WITHIN, _UNIQUE)
        if path_columns.FOLDER.fullmatch(name):
            return found.has_class_folders and why != _WITHIN
        return True

    listed = [f"{name} ({why})" for name, why in reasons.items() if is_worth_saying(name, why)]
    more = [f"{len(listed) - _MOST_LISTED:,} more"] if len(listed) > _MOST_LISTED else []
    return {"not used as groups": ", ".join(listed[:_MOST_LISTED] + more)} if listed else {}


def assign(
    found: SourceData, group_key: str | None, known: KnownGroups | None = None
) -> SourceData:
    """The source with its groups: those of `group_key`, or else those that its columns show.

    `known` groups are recognised even where there are too few images to tell by themselves.
    """
    parts = list(found.parts.values())
    if group_key == "none":
        return found._replace(parts={k: part.grouped(None) for k, part in found.parts.items()})
    if parts[0].groups is not None:  # of a built-in set, or one that was loaded before
        return found
    columns = [
        (_FileIds if name == path_columns.FILE_ID else _Column)(name, parts)
        for name in parts[0].column_names
    ]
    recognised = _recognised(columns, known) if known else []
    if group_key:
        choice = _Choice(_given(found, columns, group_key), [], {})
    else:
        choice = _Choice(recognised, [], {}) if recognised else _choose(found, columns)
    found = found._replace(notes={**found.notes, **_in_words(found, choice.reasons)})
    if not choice.whole:
        return found
    inner = [column.name for column in choice.inner]
    for column in columns:
        if (
            known
            and np.isin(cells.within_column(column.name, column.keys), known.fingerprints).any()
        ):
            inner.append(column.name)
    names = _group_names(choice.whole, [name for part in parts for name in part.names])
    by_part = np.split(names, np.cumsum(list(map(len, parts)))[:-1])
    used = tuple(dict.fromkeys(column.name for column in choice.whole + recognised))
    return found._replace(
        parts={
            key: part.grouped(groups, used, tuple(inner))
            for (key, part), groups in zip(found.parts.items(), by_part, strict=True)
        }
    )
