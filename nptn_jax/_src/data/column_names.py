"""What a column's name suggests. It is only a hint: groups.py judges a column by its values."""

import re

# These are kept whole whatever their values.
_PATIENTS = {"patient", "subject", "participant", "donor", "mrn"}
# These mostly name groups, but may also name a kind, as in animal: cat or dog.
_GROUPS = {
    *("group", "specimen", "slide", "case", "lesion", "pid"),
    *("animal", "mouse", "rat", "individual", "person"),
}
# These say what an image or its subject is like, and not which one it is.
_PROPERTIES = {
    *("age", "sex", "gender", "weight", "grade", "stage", "type", "subtype", "treatment", "dose"),
    *("scanner", "stain", "magnification", "view", "angle", "exposure", "quality", "fold"),
    *("x", "y", "z", "row", "col", "column", "tile", "patch", "frame", "slice"),
    *("width", "height", "size", "date", "year", "time", "note", "comment"),
}
_ENDINGS = {
    *("id", "no", "nr", "num", "number", "name", "code", "key", "index", "idx"),
    *("coord", "pos", "px", "mm", "um", "ms", "years", "model", "train", "val", "test"),
}
_KNOWN = _PATIENTS | _GROUPS | _PROPERTIES


def _subject(name: str) -> str:
    """The word that a name is about: "patient" in tile_patient_id, but "age" in PatientAge."""
    name = re.split(r"[(\[]|[ _](?:at|of|in)[ _]", name)[0]
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    while len(words) > 1 and (words[-1] in _ENDINGS or words[-1] == "ids"):
        words.pop()
    last = words[-1] if words else ""
    stems = (last.removesuffix(ending) for ending in ("", "s", *sorted(_ENDINGS)))
    return next((stem for stem in stems if stem in _KNOWN), last)


def names_patients(name: str) -> bool:
    """An array that is called just `groups` counts too, since the manual says so."""
    return _subject(name) in _PATIENTS or name == "groups"


def names_groups(name: str) -> bool:
    return _subject(name) in _PATIENTS | _GROUPS


def names_property(name: str) -> bool:
    return _subject(name) in _PROPERTIES
