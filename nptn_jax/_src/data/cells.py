"""What the text of a cell means: no value, one label, or an identifier however it is spelled."""

import hashlib
import re
import unicodedata
from collections.abc import Collection

import numpy as np

# As R, pandas, SQL, Stata and spreadsheets write a missing value. "none" may well be a class.
_NO_VALUE = re.compile(
    r"None|(?i:<?n ?[/.]? ?a\.?>?|n[/.]d\.?|nan|nat|null|\\n|tbd|unlabell?ed|missing|not available"
    r"|-9{3,}|[-?.\N{EN DASH}\N{EM DASH}]*|#(n/?a|nv|ref!|value!|name\?|null!|div/0!|num!))"
)
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
DATE = re.compile(rf"(\d\d?-{_MONTH}|{_MONTH}-\d\d)$")


def is_missing(text: str) -> bool:
    return _NO_VALUE.fullmatch(text) is not None


def is_unknown(text: str) -> bool:
    """For an identifier. As a label, "unknown" may be a class."""
    return is_missing(text) or text.casefold() == "unknown"


def is_mangled(text: str) -> bool:
    """Whether a spreadsheet has rounded a long number to 1.23E+11, or made 3-1 into 1-Mar."""
    return bool(_ROUNDED_NUMBER.fullmatch(text) or DATE.match(text))


def plain_name(name: str) -> str:
    """A column's name in lower case, without spaces or signs."""
    return re.sub(r"[\W_]", "", name.casefold())


def label_key(label: str) -> str:
    """Equal for labels that differ only in case, a doubt, or the spelling of a whole number."""
    number = re.fullmatch(r"0*(\d+)(\.0+)?", label)
    return number[1] if number else label.casefold().strip('?" ')


def why_not_one_label(label: str, labels: Collection[str]) -> str | None:
    """`labels` are those of all images."""
    if is_missing(label):
        return f"{label!r} stands for a missing value" if label else "is empty"
    pieces = [piece.strip(" '\"[](){}") for piece in re.split(r"[;|,/+&]| and | or ", label)]
    known = [piece in labels for piece in pieces]
    is_list = (";" in label or "|" in label) and any(known)
    if len(pieces) > 1 and (all(known) or is_list or re.fullmatch(r"\[.*,.*\]", label)):
        return f"{label!r} names several classes"
    return None


def identifier(text: str) -> str:
    """Equal for spellings such as P007, p-7 and 'P 07'; 1001, 1,001 and 1001.0; Zoë and ZOE."""
    text = text.strip("'\"= ")
    if thousands := re.fullmatch(r"([1-9]\d{0,2}([,.' ]\d{3})+)([.,]00?)?", text):
        text = re.sub(r"\D", "", thousands[1])
    if re.fullmatch(r"\d+[.,]\d+", text):
        text = text.rstrip("0")
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    # Only Latin accents go: in other scripts, the marks tell names apart.
    runs = re.findall(r"\d+|\D+", re.sub("[\u0300-\u036f]", "", decomposed))
    words = (run.lstrip("0") or "0" if run.isdecimal() else _letters(run) for run in runs)
    return " ".join(filter(None, words)) or text


def _letters(text: str) -> str:
    return "".join(c for c in text if unicodedata.category(c)[0] not in "PZC")


def fingerprint(text: str) -> int:
    """64 bits of the SHA-256 of an identifier, and 0 for a missing one."""
    if is_unknown(text):
        return 0
    digest = hashlib.sha256(identifier(text).encode(errors="surrogateescape"))
    return int.from_bytes(digest.digest()[:8])


def within_column(name: str, fingerprints: np.ndarray) -> np.ndarray:
    """Hashes that equal only those of a column of this name: slide 7 is not patient 7."""
    salt = np.uint64(fingerprint(f"column {name}"))
    return np.where(fingerprints, fingerprints ^ salt, np.uint64(0))
