"""Finds a study: built in, or a user's."""

from typing import Any

from nptn_jax._src import names, references
from nptn_jax._src.errors import InputError
from nptn_jax._src.studies.study import Study


def get(study: Any) -> Study:
    """From a built-in's name, `module:name`, or the study itself."""
    found = references.find("the study", study, names.STUDIES) if isinstance(study, str) else study
    if not isinstance(found, Study):
        raise InputError(f"the study {study!r} must be a nptn_jax.Study, and is {type(found)}")
    return found


def builtin() -> list[Study]:
    return [get(name) for name in names.STUDIES]
