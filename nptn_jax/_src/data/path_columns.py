"""Makes columns of the images' paths, where a patient is often written. groups.py judges them."""

import os
import re
from collections.abc import Sequence

from nptn_jax._src.data import column_names

# Levels of folders are the columns folder1, folder2 and so on. One more holds at any depth.
NUMBERED_FOLDER = "numbered_folder"
FOLDER = re.compile(rf"folder\d+|{NUMBERED_FOLDER}")
FILE_ID = "id_in_file_name"

_NUMBERED_FOLDER = re.compile(
    r"(p|pt|pat|patient|sub|subj|subject|case|donor|animal)[\W_]*\d+", re.I
)
_INDIVIDUALS = "patient|subject|participant|person|donor|volunteer|case|animal|mouse|rat"
_SAMPLES = "slide|specimen|lesion"
_SHORT_FORMS = "p|pt|pat|sub|subj"  # These may also mean a page, a part or a protein.
_LEAST_NAMED_SHARE = 0.1  # Fewer files with an identifier in their names are taken for chance.


def _numbered(words: str) -> str:
    return rf"(?<![^\W_])(?:{words})[\W_]*(?:id[\W_]*)?\d+"


NAMED_ID = re.compile(_numbered(f"{_INDIVIDUALS}|{_SAMPLES}"), re.I)
SHORT_ID = re.compile(_numbered(_SHORT_FORMS), re.I)
_FIRST_NUMBERED_WORD = re.compile(r"^\D*\d[^\W_]*")  # such as HC_03 in HC_03_left
# The first of these that a name holds is its identifier. So in P3_slide1, that is the patient.
_FILE_IDS = (
    re.compile(_numbered(_INDIVIDUALS), re.I),
    re.compile(f"^{SHORT_ID.pattern}", re.I),
    NAMED_ID,
    SHORT_ID,
    _FIRST_NUMBERED_WORD,
)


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


def _file_id(path: str) -> str:
    stem = os.path.splitext(os.path.basename(path))[0]
    for pattern in _FILE_IDS:
        if match := pattern.search(stem):
            is_images_own = match[0] == stem and not column_names.names_patients(stem)
            return "" if is_images_own else match[0]  # mouse3.png is the third picture of a mouse.
    return ""


def of_file_names(paths: Sequence[str]) -> dict[str, list[str]]:
    """The column of the identifier in each file's name, such as P07 in P07_tile3.png, if any."""
    ids = [_file_id(path) for path in paths]
    return {FILE_ID: ids} if sum(map(bool, ids)) >= _LEAST_NAMED_SHARE * len(ids) else {}
