"""A CSV or TSV table of image files and labels, with optional groups and parts.

Commas, semicolons, tabs, a byte-order mark, backslashes, stray spaces, empty or repeated rows, the
order of rows and a title above the header make no difference.
"""

import collections
import csv
import io
import itertools
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nptn_jax._src.config import DataSettings
from nptn_jax._src.data import folders
from nptn_jax._src.data.dataset import Part, SourceData
from nptn_jax._src.data.originals import ImageFiles
from nptn_jax._src.errors import InputError
from nptn_jax._src.text import counted

MAX_TABLE_BYTES = 2**30
_ROWS_ABOVE_HEADER, _MOST_LISTED = 50, 20
# The obvious names of each column, in lower case and without spaces or signs.
_OBVIOUS = {
    "image_key": "(image|img|photo|picture|tile)?(file(name|path)?|path)|(image|img)(name)?|fname",
    "label_key": "(class|label|category|diagnosis|species|target)(name|label)?",
    "group_key": "(group|patient|subject|participant|donor|animal|specimen|slide|case)(id|no)?",
    "part_key": "part|partition|split|set|subset",
}
_NEEDED = ("image_key", "label_key")
_NO_VALUE = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|NULL!|DIV/0!|NUM!)")  # a spreadsheet's errors


class _Row(NamedTuple):
    path: str
    label: str
    group: str
    part: str


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"it is over the limit of {MAX_TABLE_BYTES:,} bytes")
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))  # UTF-8, 16 or 32
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f'line {line} is not Unicode; save the table as "CSV UTF-8"') from error


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its number in a spreadsheet."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for number, row in enumerate(reader, 1):
        if any(
            cells := [unicodedata.normalize("NFC", cell.strip("\ufeff").strip()) for cell in row]
        ):
            yield number, cells


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _matches(header: list[str], key: str, given: str | None) -> list[int]:
    if given:
        exact = [i for i, name in enumerate(header) if name == given]
        return exact or [i for i, name in enumerate(header) if _plain(name) == _plain(given)]
    return [i for i, name in enumerate(header) if re.fullmatch(_OBVIOUS[key], _plain(name))]


def _header(text: str, settings: DataSettings) -> tuple[str, int, list[str]]:
    """The delimiter, and the number and cells of the row that best names the columns."""

    def fit(found: tuple[str, int, list[str]]) -> tuple[int, int]:
        named = sum(bool(_matches(found[2], key, getattr(settings, key))) for key in _NEEDED)
        return named, 0 if named == len(_NEEDED) else sum(map(bool, found[2]))

    start = text[:100_000]
    rows = [
        (d, *row) for d in ",;\t|" for row in itertools.islice(_rows(start, d), _ROWS_ABOVE_HEADER)
    ]
    if not rows:
        raise InputError("it is empty")
    return max(rows, key=fit)


def _columns(header: list[str], settings: DataSettings) -> list[int | None]:
    """Of the file, the label, the group and the part."""
    columns: list[int | None] = []
    for key in _OBVIOUS:
        given = getattr(settings, key)
        chosen = [
            i
            for k in _OBVIOUS
            if k != key and (g := getattr(settings, k))
            for i in _matches(header, k, g)
        ]
        found = [i for i in _matches(header, key, given) if given or i not in chosen]
        found = [] if given == "none" and key not in _NEEDED else found
        if len(found) > 1:
            names = " or ".join(repr(header[i]) for i in found)
            raise InputError(f"{key} could be the column {names}; set it to one of them")
        if not found and (key in _NEEDED or given not in (None, "none")):
            what = f"no column is named {given!r}" if given else "no column has an obvious name"
            raise InputError(
                f"{what} for {key}; set it to one of the header's names: "
                f"{', '.join(map(repr, filter(None, header[:_MOST_LISTED])))}"
            )
        columns.append(found[0] if found else None)
    return columns


def _file(folder: Path, written: str) -> str:
    path = os.path.normpath(os.path.join(folder, written.replace("\\", "/")))
    for spelling in (path, unicodedata.normalize("NFD", path)):  # macOS's accents
        if os.path.isfile(spelling):
            return spelling
    if re.match(r"[A-Za-z]:[\\/]|\\\\", written):
        raise InputError(f"{written} is on a Windows drive; make it relative to the table")
    raise InputError(f"there is no file {path}")


def _read(path: Path, settings: DataSettings) -> list[_Row]:
    text = _text(path)
    delimiter, header_number, header = _header(text, settings)
    columns, problems = _columns(header, settings), []
    listed: dict[str, tuple[int, _Row]] = {}
    spellings: dict[tuple[int, str], tuple[int, str]] = {}

    def value(cells: list[str], column: int | None) -> str:
        found = cells[column] if column is not None and column < len(cells) else ""
        if column is not None and (not found or _NO_VALUE.fullmatch(found)):
            raise InputError(f"its {header[column]} is {found or 'empty'}")
        return found

    def add(number: int, cells: list[str]) -> None:
        if any(cells[len(header) :]):
            raise InputError(f"it has more cells than the header; quote a {delimiter!r} in a value")
        written, label, group, part = (value(cells, column) for column in columns)
        label, group = (" ".join(text.replace("\0", "").split()) for text in (label, group))
        if part and part.lower() not in folders.PART_OF_NAME:
            raise InputError(
                f"its part {part!r} is not train, val or test; or set part_key to none"
            )
        row = _Row(
            _file(path.parent, written),
            label,
            group,
            folders.PART_OF_NAME.get(part.lower(), "train"),
        )
        if (first := listed.setdefault(row.path, (number, row)))[1] != row:
            raise InputError(f"it contradicts row {first[0]}, which has the same file {written}")
        for i, name in enumerate((label, group)):
            usual = spellings.setdefault(
                (i, re.sub(r"(?<=\d)\.0+$", "", name.casefold())), (number, name)
            )
            if usual[1] != name:
                raise InputError(f"{name!r} is spelled {usual[1]!r} in row {usual[0]}")

    for number, cells in _rows(text, delimiter):
        try:
            if number > header_number and cells != header:
                add(number, cells)
        except InputError as error:
            problems.append(f"\n  row {number}: {error}")
    if problems:
        more = f"\n  and {len(problems) - _MOST_LISTED:,} more" * (len(problems) > _MOST_LISTED)
        first = "".join(problems[:_MOST_LISTED])
        raise InputError(f"{counted(len(problems), 'row')} cannot be used:{first}{more}")
    if not listed:
        raise InputError("it has no rows below its header")
    return sorted((row for _, row in listed.values()), key=lambda row: (row.label, row.path))


def load(path: Path, settings: DataSettings) -> SourceData:
    """The order of the rows plays no part, and a row that is repeated counts once."""
    try:
        paths, labels, groups, parts = zip(*_read(path, settings), strict=True)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from error
    numbers = {name: number for number, name in enumerate(sorted(set(labels)))}
    everything = Part.of(
        ImageFiles(path, paths),
        [numbers[label] for label in labels],
        np.array(groups) if groups[0] else None,
        np.fromiter(map(folders.split_key, paths), np.uint32),
    )
    rows = collections.defaultdict(list)
    for row, part in enumerate(parts):
        rows[part].append(row)
    found = {part: everything.subset(np.array(chosen)) for part, chosen in rows.items()}
    return SourceData(str(path), tuple(numbers), found)
