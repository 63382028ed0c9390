"""A CSV or TSV table of image files and labels, with optional parts and further columns.

Commas, semicolons, tabs, a byte-order mark, backslashes, stray spaces, empty or repeated rows, the
order of rows and a title above the header make no difference.
"""

import csv
import io
import itertools
import json
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nptn_jax._src.config import DataSettings
from nptn_jax._src.data import cells, column_names, folders, path_columns
from nptn_jax._src.data.dataset import Part, SourceData
from nptn_jax._src.data.originals import ImageFiles
from nptn_jax._src.errors import InputError, prefixed
from nptn_jax._src.text import counted

MAX_TABLE_BYTES = 2**30
_ROWS_ABOVE_HEADER, _MOST_LISTED = 50, 20
# The obvious names of each column, in lower case and without spaces or signs.
_OBVIOUS = {
    "image_key": "(image|img|photo|picture|tile)?(file(name|path)?|path)|(image|img)(name)?|fname",
    "label_key": "(class|label|category|diagnosis|species|target)(name|label)?",
    "part_key": "part|partition|split|set|subset",
}
_NEEDED = ("image_key", "label_key")

Keys = Mapping[str, str | None]  # the columns to find, by their setting, and any given names


class _Row(NamedTuple):
    path: str
    label: str
    part: str
    cells: tuple[str, ...]  # one for each column of the header
    number: int


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"it is over the limit of {MAX_TABLE_BYTES:,} bytes")
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))  # UTF-8, 16 or 32
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f'line {line} is not Unicode; save the table as "CSV UTF-8"') from error


def _stripped(row: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", cell.strip("\ufeff").strip()) for cell in row]


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its number in a spreadsheet."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number = 0
    try:
        for number, row in enumerate(reader, 1):
            if any(_stripped(row)):
                yield number, row
    except csv.Error as error:
        raise InputError(f"row {number + 1} may have an unclosed quote: {error}") from error


def _matches(header: list[str], key: str, given: str | None) -> list[int]:
    if given:
        exact = [i for i, name in enumerate(header) if name == given]
        return exact or [
            i for i, name in enumerate(header) if cells.plain_name(name) == cells.plain_name(given)
        ]
    return [
        i for i, name in enumerate(header) if re.fullmatch(_OBVIOUS[key], cells.plain_name(name))
    ]


def _header(text: str, keys: Keys) -> tuple[str, int, list[str]]:
    """The delimiter, and the number and cells of the row that best names the columns."""
    needed = [key for key in _NEEDED if key in keys]

    def fit(found: tuple[str, int, list[str]]) -> tuple[int, int]:
        named = sum(bool(_matches(found[2], key, keys[key])) for key in needed)
        return named, 0 if named == len(needed) else sum(map(bool, found[2]))

    start = text[:100_000]
    rows = [
        (d, number, _stripped(row))
        for d in ",;\t|"
        for number, row in itertools.islice(_rows(start, d), _ROWS_ABOVE_HEADER)
    ]
    if not rows:
        raise InputError("it is empty")
    return max(rows, key=fit)


def _columns(header: list[str], keys: Keys) -> dict[str, int]:
    """Where the file, the label and any part are, by their setting."""
    columns = {}
    for key in (key for key in _OBVIOUS if key in keys):
        given = keys[key]
        taken = [
            i for k, name in keys.items() if k != key and name for i in _matches(header, k, name)
        ]
        found = [i for i in _matches(header, key, given) if given or i not in taken]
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
        if found:
            columns[key] = found[0]
    return columns


def _spellings(folder: Path, written: str) -> tuple[str, str]:
    path = os.path.normpath(os.path.join(folder, written.replace("\\", "/")))
    return path, unicodedata.normalize("NFD", path)  # macOS's accents


def _file(folder: Path, written: str) -> str:
    spellings = _spellings(folder, written)
    if found := next(filter(os.path.isfile, spellings), None):
        return found
    if re.match(r"[A-Za-z]:[\\/]|\\\\", written):
        raise InputError(f"{written} is on a Windows drive; make it relative to the table")
    raise InputError(f"there is no file {spellings[0]}" if written else "it names no file")


def _check_quotes(folder: Path, row: list[str], delimiter: str) -> None:
    """A cell may have several lines, but one that holds other rows has lost its closing quote."""
    for cell in (cell for cell in row if "\n" in cell or "\r" in cell):
        pieces = (piece.strip(' "') for piece in re.split(f"[\r\n{delimiter}]", cell))
        for piece in pieces:
            if any(map(os.path.isfile, _spellings(folder, piece))):
                raise InputError(
                    f"a quote that opens before {cell.strip().splitlines()[0][:30]!r} is not "
                    f"closed, and takes in the row of {piece}. Close or remove it"
                )


def _refuse(problems: dict[int, str]) -> None:
    """`problems` are by the row's number."""
    lines = [f"\n  row {number}: {problems[number]}" for number in sorted(problems)]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"\n  and {len(lines) - _MOST_LISTED:,} more"]
    if lines:
        raise InputError(f"{counted(len(problems), 'row')} cannot be used:{''.join(lines)}")


def _read(path: Path, keys: Keys) -> tuple[dict[int, str], list[_Row], dict[int, str]]:
    """The names of the further columns by place, the rows, and what is wrong with other rows."""
    text = _text(path)
    delimiter, header_number, header = _header(text, keys)
    columns, rows, problems = _columns(header, keys), [], {}

    def parsed(number: int, row: list[str]) -> _Row:
        if any(row[len(header) :]):
            raise InputError(f"it has more cells than the header; quote a {delimiter!r} in a value")
        row = row + [""] * (len(header) - len(row))
        tidy = tuple(" ".join(cell.replace("\0", "").split()) for cell in row)
        label = tidy[columns["label_key"]] if "label_key" in columns else ""
        part = tidy[columns["part_key"]] if "part_key" in columns else "train"
        if part.lower() not in folders.PART_OF_NAME:
            raise InputError(
                f"its part {part!r} is not train, val or test; or set part_key to none"
            )
        file = _file(path.parent, row[columns["image_key"]])
        return _Row(file, label, folders.PART_OF_NAME[part.lower()], tidy, number)

    for number, row in _rows(text, delimiter):
        try:
            _check_quotes(path.parent, row, delimiter)
            if number > header_number and _stripped(row) != header:
                rows.append(parsed(number, _stripped(row)))
        except InputError as error:
            problems[number] = str(error)
    if not rows and not problems:
        raise InputError("it has no rows below its header")
    further = {}
    for i, name in enumerate(header):
        if i not in columns.values():
            is_clear = name and header.index(name) == i
            further[i] = " ".join(name.split()) if is_clear else f"unnamed{i + 1}"
    return further, rows, problems


def _label_problems(rows: list[_Row]) -> Iterator[tuple[int, str]]:
    labels = {row.label for row in rows}
    reasons = {label: cells.why_not_one_label(label, labels) for label in labels}
    of_file: dict[str, _Row] = {}
    spellings: dict[str, _Row] = {}
    for row in rows:
        if reason := reasons[row.label]:
            advice = ". Give it one class, or remove the row; rename a class of that name"
            yield row.number, f"its label {reason}{advice if row.label else ''}"
            continue
        first, usual = (
            of_file.setdefault(row.path, row),
            spellings.setdefault(cells.label_key(row.label), row),
        )
        if (first.label, first.part) != (row.label, row.part):
            yield row.number, f"it contradicts row {first.number}, which has the same file"
        elif usual.label != row.label:
            yield row.number, f"{row.label!r} is spelled {usual.label!r} in row {usual.number}"


def _check_not_merged(name: str, values: list[str], labels: list[str]) -> None:
    """Merged cells are saved with their value in the first row only, and so would tie nothing."""
    starts = [i for i, value in enumerate(values) if value]
    runs = list(itertools.pairwise([*starts, len(values)]))
    is_sparse = values[0] and len(starts) >= 4 and 2 * len(starts) <= len(values)
    if not is_sparse or len({values[i] for i in starts}) < len(starts):
        return
    if all(len(set(labels[start:end])) == 1 for start, end in runs):
        raise InputError(
            f"{name} has a value only in the first of each run of rows, as merged cells have. Fill "
            "it in on every row, or set group_key to another column or to none"
        )


def _source(path: Path, settings: DataSettings) -> SourceData:
    keys = {key: getattr(settings, key) for key in (*_OBVIOUS, "group_key")}
    further, rows, problems = _read(path, keys)
    _refuse(problems | dict(_label_problems(rows)))
    if not settings.group_key and not any(map(column_names.names_patients, further.values())):
        for i, name in further.items():
            if not column_names.names_property(name):
                _check_not_merged(name, [row.cells[i] for row in rows], [row.label for row in rows])
    once: dict[str, _Row] = {}
    for row in rows:
        first = once.setdefault(row.path, row)
        for i, name in further.items() if first is not row else ():
            is_group = column_names.names_groups(name) or name == settings.group_key
            if is_group and cells.identifier(first.cells[i]) != cells.identifier(row.cells[i]):
                problems[row.number] = (
                    f"its {name} contradicts row {first.number}, of the same file"
                )
    _refuse(problems)

    rows = sorted(once.values(), key=lambda row: (row.label, row.path))
    paths = [row.path for row in rows]
    numbers = {name: number for number, name in enumerate(sorted({row.label for row in rows}))}
    labels = [numbers[row.label] for row in rows]
    depth = len(Path(os.path.commonpath(list(map(os.path.dirname, paths)))).parts)
    columns = path_columns.of_folders([file.split(os.sep)[depth:-1] for file in paths])
    columns |= path_columns.of_file_names(paths, labels)
    columns |= {name: [row.cells[i] for row in rows] for i, name in further.items()}
    everything = Part.of(
        ImageFiles(path, paths),
        labels,
        split_keys=np.fromiter(map(folders.split_key, paths), np.uint32),
    ).with_columns(columns)
    of_row = np.array([row.part for row in rows])
    parts = {str(part): everything.subset(of_row == part) for part in dict.fromkeys(of_row)}
    return SourceData(str(path), tuple(numbers), parts)


def load(path: Path, settings: DataSettings) -> SourceData:
    """The order of the rows plays no part, and a file that is repeated counts once."""
    with prefixed(path):
        return _source(path, settings)


def files_of(path: Path, image_key: str | None) -> list[Path]:
    """The image files that a table names, in its order. It needs no labels."""
    with prefixed(path):
        _, rows, problems = _read(path, {"image_key": image_key})
        _refuse(problems)
    return [Path(row.path) for row in rows]
