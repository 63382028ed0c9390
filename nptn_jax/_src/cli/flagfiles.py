"""Expands --flagfile=FILE. absl's own reader takes each whole line for one argument.

A backslash at the end of a line is ignored, and elsewhere it is plain text.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nptn_jax._src.errors import InputError

_ARGUMENT = re.compile(
    r"""
    (?P<flag>--?[A-Za-z]\w*(?:=|(?=\s|$)))? \s*
    (?: "(?P<double>.*?)" | '(?P<single>.*?)' | [“‘](?P<curly>.*?)[”’] | (?P<bare>.*?) )
    (?: (?:\s+|(?<=\s))(?=--\w) | (?:\s+|(?<=\s))\#.* | \s*$ )
    """,
    re.VERBOSE,
)
# A flag whose two hyphens have become one, or a dash, as word processors make them.
_MISSPELT_FLAG = re.compile(r"(?:^|\s)([-\u2010-\u2015\u2212]{1,2}[A-Za-z]\w*)(?:=|\s|$)")


def _arguments(line: str) -> Iterator[str]:
    """A value ends at its closing quote, or else at the next flag, a comment or the line's end."""
    line = re.sub(r"(^|\s)\\$", "", line.strip()).strip()
    while line and not line.startswith(("#", "//")):
        found = _ARGUMENT.match(line)
        assert found  # A bare value matches any text.
        if misspelt := _MISSPELT_FLAG.search(found["bare"] or ""):
            raise InputError(
                f"the flagfile's line {line!r} has {misspelt[1]}. Start a flag with two plain "
                "hyphens, or put a value that holds this in quotes"
            )
        flag, *values = found.groups()
        value = next(value for value in values if value is not None)
        yield from [flag + value] if (flag or "").endswith("=") else filter(None, [flag, value])
        line = line[found.end() :]


def expand(argv: Sequence[str], within: tuple[Path, ...] = ()) -> list[str]:
    expanded: list[str] = []
    rest = iter(argv)
    for argument in rest:
        if argument == "--":
            return [*expanded, argument, *rest]
        if not re.match(r"--?flagfile(=|$)", argument):
            expanded.append(argument)
            continue
        name = argument.partition("=")[2] if "=" in argument else next(rest, "")
        path = Path(os.path.expanduser(name)).absolute()
        if path in within:
            raise InputError(f"the flagfile {name} includes itself")
        try:
            content = path.read_bytes()
            lines = content.decode(json.detect_encoding(content)).splitlines()
        except OSError as error:
            raise InputError(f"cannot read the flagfile {name}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise InputError(f"the flagfile {name} must be saved as UTF-8 ({error})") from error
        expanded += expand([item for line in lines for item in _arguments(line)], (*within, path))
    return expanded
