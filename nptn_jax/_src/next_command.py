"""Writes out a command for the user to run next."""

import json
import os
import shlex
from collections.abc import Mapping
from typing import Any

from nptn_jax._src import references


def _flag(name: str, value: Any) -> str | None:
    """Returns a setting as a flag, or None if it holds arrays or code that only Python can give."""
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    if isinstance(value, str | int | float | os.PathLike):
        return f"--{name}={value}"
    has_object_keys = isinstance(value, Mapping) and not all(isinstance(key, str) for key in value)
    if name == "dataset" or has_object_keys or references.holds_object(references.plain(value)):
        return None
    if isinstance(value, list | tuple):
        return f"--{name}={','.join(map(str, value))}"
    if name == "augment":
        return f"--augment={','.join(f'{key}={limit:g}' for key, limit in value.items()) or 'none'}"
    return f"--{name}={json.dumps(value)}"


def next_command(name: str, settings: Mapping[str, Any], *arguments: str) -> str:
    """Returns the shell's command, or else a Python call with `...` for each object.

    Example:
        >>> next_command("train", {"workdir": "my runs", "frozen": True, "seed": None})
        "nptn train '--workdir=my runs' --frozen"
    """
    given = {key: value for key, value in settings.items() if value is not None}
    flags = {key: _flag(key, value) for key, value in given.items()}
    if all(flags.values()):
        return shlex.join(["nptn", name, *map(str, flags.values()), *arguments])
    plain = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in given.items()}
    keywords = (f"{key}={plain[key]!r}" if flag else f"{key}=..." for key, flag in flags.items())
    return f"nptn_jax.{name}({', '.join(keywords)})"
