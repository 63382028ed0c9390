"""Decides which columns tie images into groups, such as patients, that no split may divide.

A column is a table's, an array beside the labels, or a level of folders. Its name is only a hint.
What counts is whether its values repeat, and whether the images can still be split once they do.
Several columns are joined, and if they cannot be, the user is asked.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nptn_jax._src.data import cells, splits
from nptn_jax._src.data.dataset import Part, SourceData
from nptn_jax._src.errors import InputError

FOLDER = "folder"  # Levels of folders are the columns folder1, folder2 and so on.
_LEAST_GROUPS = 5  # With fewer values, a column is taken for a property such as sex or scanner.
_MANY_VALUES = 20
_MOST_LISTED = 8

_ID = "s?(ids?|no|nr|num|number|name|code|key)?"
_PERSON = re.compile(f"(patient|subject|participant|donor|animal|individual|person){_ID}")
_GROUP = re.compile(f"(group|specimen|slide|case){_ID}")
_NUMBERED_FOLDER = re.compile(
    r"(p|pt|pat|patient|sub|subj|subject|case|donor|animal)[\W_]*\d", re.I
)
_MAGNIFICATION = re.compile(r"\d+x|x\d+", re.IGNORECASE)
# Words for what an image or its subject is like, as opposed to which one it is.
_PROPERTIES = {
    *("age", "sex", "gender", "weight", "grade", "stage", "subtype", "year"),
    *("scanner", "stain", "magnification", "view", "angle", "quality", "fold"),
    *("x", "y", "z", "row", "col", "column", "tile", "patch", "frame", "slice"),
    *("width", "height", "size", "note", "notes", "comment", "comments"),
}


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
        return len(self._cells(self.filled)[0]) == self.count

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
    def why_unsplittable(self) -> str | None:
        _, labels, counts = self._cells(self.filled)
        in_one_unit = np.bincount(labels)[labels] == 1
        if self.count <= len(np.unique(labels)) and 2 * counts[in_one_unit].sum() > counts.sum():
            return "one value for all" if self.count == 1 else "it goes with the class"
        if self.count < _LEAST_GROUPS and not self.decides_label:
            return f"only {self.count} values"
        if 2 * self.sizes.max() > len(self.keys) and not self.predicts_label:
            return "most images have one value"
        return None


class _Column(_Ties):
    def __init__(self, name: str, parts: Sequence[Part]) -> None:
        self.name, self.texts = name, np.concatenate([part.column(name) for part in parts])
        keys = np.concatenate([part.column_fingerprints(name) for part in parts])
        super().__init__(keys, np.concatenate([part.labels for part in parts]))
        self.values = [text for text in set(self.texts) if not cells.is_missing(text)]
        in_parts = np.concatenate([np.unique(p.column_fingerprints(name)) for p in parts])
        self.spans_parts = np.count_nonzero(in_parts) > self.count
        self.is_folder = re.fullmatch(rf"{FOLDER}\d+", name) is not None
        self.is_person = _PERSON.fullmatch(cells.plain_name(name)) is not None
        words = map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
        self.is_property = not _PROPERTIES.isdisjoint(words) or self.mostly(_MAGNIFICATION)

    def mostly(self, pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.match(text)) for text in self.values) > len(self.values)

    @property
    def is_numeric(self) -> bool:
        return self.mostly(re.compile(r"[-+\d.,e ]+$"))

    @property
    def is_named_as_group(self) -> bool:
        named = _GROUP.fullmatch(cells.plain_name(self.name)) is not None
        return named or (self.is_folder and self.mostly(_NUMBERED_FOLDER))

    def why_no_group(self) -> str | None:
        """Judged by itself."""
        by_chance = self.is_numeric and self.tied.mean() < 0.5 and not self.predicts_label
        if not self.tied.any() or by_chance:
            return "it ties no images together"
        if reason := self.why_unsplittable:
            return reason
        if self.is_property and not (self.predicts_label and self.count >= 2 * _LEAST_GROUPS):
            return "a property"
        if self.spans_parts and not self.predicts_label and self.count < _MANY_VALUES:
            return "it runs across the given parts"
        return None


def _ask(source: str, columns: Sequence[_Column]) -> InputError:
    options = " or ".join(
        f"{c.name} ({c.count:,} values, such as {min(c.values)})" for c in columns
    )
    return InputError(
        f"the images of {source} may be grouped by {options}, and no split can keep both whole. "
        "Set group_key to the one that names the patient or the like, or to none"
    )


def _check_values(found: SourceData, column: _Column, needs_every_value: bool) -> None:
    for text in filter(cells.is_rounded_number, column.values):
        raise InputError(
            f"the {column.name} {text} in {found.name} is a long number that a spreadsheet has "
            "rounded. Store that column as text"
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
    joined, has_person = groups.joined(column), any(c.is_person for c in chosen)
    if len(joined.sizes) == len(groups.sizes):
        return "it lies within the groups"
    # Beside patients, only something like a family is more than a property of theirs.
    is_family = column.decides_label and 4 * joined.count >= len(groups.sizes)
    if column.is_property or (has_person and not is_family):
        return "a property"
    if column.spans_parts and not column.decides_label:
        return "it runs across the given parts"
    largest = max(len(column.keys) / 2, groups.sizes.max(), column.sizes.max())
    if joined.sizes.max() <= largest and not joined.why_unsplittable:
        return None
    is_settled = any(c.is_named_as_group or c.predicts_label for c in chosen)
    if has_person or (is_settled and not column.predicts_label and not column.is_named_as_group):
        return "it runs across the groups"
    raise _ask(source, [chosen[0], column])


def _only_folders(source: str, columns: Sequence[_Column]) -> list[_Column]:
    """Where a class is sorted into a few folders, those are its groups for want of better."""
    levels = [
        column
        for column in columns
        if column.is_folder
        and not column.is_property
        and 2 * column.filled.sum() >= len(column.keys)
        and column.tied.any()
        and len(column._cells(column.filled)[0]) > len(np.unique(column._labels[column.filled]))
    ]
    if len(levels) > 1:
        raise _ask(source, levels[:2])
    return levels


def _recognised(columns: Sequence[_Column], known: KnownGroups) -> list[_Column]:
    """The columns of a stored run's groups. Plain numbers under another name could be anything."""
    names = {cells.plain_name(name) for name in known.columns}
    return [
        column
        for column in columns
        if (cells.plain_name(column.name) in names and not column.is_folder)
        or (
            (column.is_folder or not column.is_numeric)
            and np.isin(column.keys, known.fingerprints).any()
        )
    ]


def _choose(found: SourceData, columns: list[_Column]) -> tuple[list[_Column], dict[str, str]]:
    """The columns to keep whole, and by name why each other is not."""
    columns = [column for column in columns if column.count]
    people = [column for column in columns if column.is_person]
    named = people or [column for column in columns if column.is_named_as_group]
    named.sort(key=lambda column: column.count)
    others = [column for column in columns if column not in named[:1]]
    others.sort(key=lambda c: (c not in named, c.is_property, not c.predicts_label, -c.count))
    chosen, reasons = named[:1], {}
    for column in others:
        reason = column.why_no_group()
        if not reason and chosen:
            reason = _why_not_added(found.name, column, chosen)
        if reason:
            reasons[column.name] = reason
        else:
            chosen.append(column)
    if not chosen and found.has_class_folders:
        chosen = _only_folders(found.name, columns)
    for column in sorted(chosen, key=lambda column: -column.count):
        rest = [other for other in chosen if other is not column]
        if rest and len(_joined(rest).sizes) == len(_joined(chosen).sizes):
            chosen, reasons[column.name] = rest, "it lies within the groups"
    for column in chosen:
        _check_values(found, column, column in named and not column.is_folder)
    return chosen, {
        name: why for name, why in reasons.items() if name not in (c.name for c in chosen)
    }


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
    _check_values(found, chosen[0], not chosen[0].is_folder)
    return chosen[:1]


def _group_names(chosen: list[_Column], image_names: Sequence[str]) -> np.ndarray:
    """(N,): one spelling for each group. An image without a value is a group by itself."""
    units, coarsest = _joined(chosen).units, min(chosen, key=lambda column: column.count)
    spellings = np.where(coarsest.filled, coarsest.texts, np.array(image_names, object))
    firsts = np.unique(units, return_index=True)[1]
    return spellings[firsts][units].astype(str)


def _in_words(found: SourceData, reasons: dict[str, str]) -> dict[str, str]:
    listed = [
        f"{name} ({why})"
        for name, why in reasons.items()
        if found.has_class_folders or not name.startswith(FOLDER)
    ]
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
    columns, reasons = [_Column(name, parts) for name in parts[0].column_names], dict[str, str]()
    if group_key:
        chosen = _given(found, columns, group_key)
    elif not (chosen := _recognised(columns, known) if known else []):
        chosen, reasons = _choose(found, columns)
    found = found._replace(notes={**found.notes, **_in_words(found, reasons)})
    if not chosen:
        return found
    names = _group_names(chosen, [name for part in parts for name in part.names])
    by_part = np.split(names, np.cumsum(list(map(len, parts)))[:-1])
    used = tuple(column.name for column in chosen)
    return found._replace(
        parts={
            key: part.grouped(groups, used)
            for (key, part), groups in zip(found.parts.items(), by_part, strict=True)
        }
    )


def folder_columns(folders: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    """A column for each level of the folders that each image lies in."""
    return {
        f"{FOLDER}{level + 1}": [each[level] if level < len(each) else "" for each in folders]
        for level in range(max(map(len, folders)))
    }


def names_groups(key: str) -> bool:
    """Whether a name such as patient_ids or groups_train has a word for a group in it."""
    return any(_PERSON.fullmatch(word) or _GROUP.fullmatch(word) for word in key.split("_"))
