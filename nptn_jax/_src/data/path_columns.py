"""Makes columns of the images' paths, where a patient is often written. groups.py judges them."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from nptn_jax._src.data import column_names

# Levels of folders are the columns folder1, folder2 and so on. One more holds at any depth.
NUMBERED_FOLDER = "numbered_folder"
FOLDER = re.compile(rf"folder\d+|{NUMBERED_FOLDER}")
FILE_ID = "id_in_file_name"

_NUMBERED_FOLDER = re.compile(
    r"(p|pt|pat|patient|sub|subj|subject|case|donor|animal)[\W_]*\d+", re.I
)
_LEAST_SHARE = 0.1  # Fewer files with an identifier in their names are taken for chance.


def _numbered(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_])(?:{words})[\W_]*(?:id[\W_]*)?\d+", re.I)


_NAMED_IDS = {
    "individual": _numbered(
        "patient|subject|participant|person|donor|volunteer|case|animal|mouse|rat"
    ),
    "short form": _numbered("p|pt|pat|sub|subj"),  # It may also mean a page, a part or a protein.
    "sample": _numbered("slide|specimen|lesion"),
}
_FIRST_WORD_WITH_DIGIT = re.compile(r"^\D*\d[^\W_]*")  # such as HC_03 in HC_03_left


def of_folders(folders: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    """Columns of the folders that each image lies in: one a level, and one for any depth."""
    columns = {}
    for level in range(max(map(len, folders))):
        columns[f"folder{level + 1}"] = [
            each[level] if level < len(each) else "" for each in folders
        ]
    matches = (next(filter(None, map(_NUMBERED_FOLDER.match, each)), None) for each in folders)
    numbered = [match[0] if match else "" for match in matches]
    if 2 * numbered.count("") <= len(numbered):
        columns[NUMBERED_FOLDER] = numbered
    return columns


def _named_id(stem: str) -> str:
    """The identifier that begins with a known word, or "". In slide1_P07, that is the patient."""
    individual, short_form, sample = (pattern.search(stem) for pattern in _NAMED_IDS.values())
    if sample and short_form and short_form.start() and not short_form[0].startswith("P"):
        short_form = None  # In slide1_p7, it is more likely a patch.
    match = individual or short_form or sample
    return match[0] if match else ""


def _unnamed_ids(stems: Sequence[str], labels: Sequence[int]) -> list[str]:
    """The start of each name; or none, if one start has most of a class, as a year may."""
    ids = [match[0] if (match := _FIRST_WORD_WITH_DIGIT.match(stem)) else "" for stem in stems]
    class_sizes, counts = Counter(labels), Counter(zip(ids, labels, strict=True))
    if any(text and 2 * count > class_sizes[label] for (text, label), count in counts.items()):
        return [""] * len(ids)
    return ids


def of_file_names(paths: Sequence[str], labels: Sequence[int]) -> dict[str, list[str]]:
    """The column of the identifier in each file's name, such as P07 in P07_tile3.png, if any."""
    stems = [os.path.splitext(os.path.basename(path))[0].rstrip(")]") for path in paths]
    named = [_named_id(stem) for stem in stems]
    others = _unnamed_ids(
        ["" if text else stem for text, stem in zip(named, stems, strict=True)], labels
    )
    ids = [text or other for text, other in zip(named, others, strict=True)]
    # mouse3.png is the third picture of a mouse, unless there is also a mouse3_left.png.
    shared = {text for text, stem in zip(ids, stems, strict=True) if text != stem}
    ids = [text if text in shared or column_names.names_patients(text) else "" for text in ids]
    return {FILE_ID: ids} if sum(map(bool, ids)) >= _LEAST_SHARE * len(ids) else {}


def id_words(ids: Sequence[str]) -> set[str]:
    """The keys of `_NAMED_IDS` whose words more than a few of the identifiers begin with."""
    counts = Counter(ids)
    return {
        kind
        for kind, pattern in _NAMED_IDS.items()
        if sum(n for text, n in counts.items() if pattern.match(text)) >= _LEAST_SHARE * len(ids)
    }
