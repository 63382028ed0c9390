"""Finds a study: built in, or a user's."""

import copy
from typing import Any

from nptn_jax._src import names, references
from nptn_jax._src.errors import InputError, check_choice
from nptn_jax._src.studies.study import Study


def get(study: Any) -> Study:
    """Returns the study of a built-in's name or of `module:name`, or the given study itself."""
    found = references.find("the study", study, names.STUDIES) if isinstance(study, str) else study
    if not isinstance(found, Study):
        raise InputError(f"the study {study!r} must be a nptn_jax.Study, and is {type(found)}")
    return found


def builtin() -> list[Study]:
    return [get(name) for name in names.STUDIES]


def builtin_study(name: str) -> Study:
    """Returns a built-in study, to read or to extend with `dataclasses.replace`.

    Example:
        >>> import dataclasses
        >>> paper = builtin_study("mnist_rotation")
        >>> more = {"maxout": {"layer": "maxout", "channels": 12}}
        >>> mine = dataclasses.replace(paper, variants={**paper.variants, **more})
        >>> list(mine.variants)[-1], mine.published["conv"]
        ('maxout', [0.75, 1.16, 2.05, 3.32])
    """
    check_choice("the study", name, names.STUDIES)
    # A change to the copy, even in place, is a study of the user's, and its records say so.
    return copy.deepcopy(get(name))
