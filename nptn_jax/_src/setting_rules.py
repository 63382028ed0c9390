"""How a setting is declared and checked. Its field holds its type, limits and help."""

import dataclasses
import json
import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

from nptn_jax._src import names, references
from nptn_jax._src.errors import InputError, check_choice, check_count, check_names

MAX_CHANNELS = 8192
RANGES = "ranges"  # the kind of `augment`
AUTO = "auto"  # in place of all ranges, or of one: it is found while training


def setting(kind: Any, help: str, usual: Any = None, **rules: Any) -> Any:
    """`usual` is its value where neither the user, the dataset nor the network gives one."""
    metadata = {"kind": kind, "help": help, "usual": usual, **rules}
    return dataclasses.field(default=None, hash=kind not in (dict, RANGES), metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Some of a run's settings. None always means "not given"."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not None:
                vars(self)[field.name] = _checked(field.name, value, field.metadata)

    @classmethod
    def names(cls, **rules: Any) -> list[str]:
        """Of the settings that were declared with these rules."""
        return [f.name for f in dataclasses.fields(cls) if rules.items() <= f.metadata.items()]

    @classmethod
    def usual(cls) -> dict[str, Any]:
        return {field.name: field.metadata["usual"] for field in dataclasses.fields(cls)}

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def changed(self) -> dict[str, Any]:
        """Those that are given, and not at their usual value, which suits any data and network."""
        usual = self.usual()
        return {name: value for name, value in self.given().items() if value != usual[name]}


def _number(name: str, value: Any, most: float, zero: bool = True) -> float:
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    if not 0 <= number <= most or (number == 0 and not zero):
        low = "at least 0" if zero else "above 0"
        raise InputError(f"{name} must be {low} and at most {most:g}, got {value!r}")
    return number


def _parsed_ranges(text: str) -> Any:
    """Reads "none", JSON, or "rotation=30,d2". An angle, a flip or a group needs no range."""
    ranges: dict[str, Any] = {}
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text)
        given = [] if text == "none" else [item.strip() for item in text.split(",")]
        for item in (move for each in given for move in names.GROUP_MOVES.get(each, [each])):
            name, has_range, limit = (part.strip() for part in item.partition("="))
            if ":" not in name:
                check_names("transformation", [name], names.TRANSFORMATIONS)
            unit, most = names.TRANSFORMATIONS.get(name, ("own", 0))
            if name in ranges or not (has_range or unit in ("", "degrees")):
                raise ValueError(f"{name} needs one range")
            ranges[name] = limit if limit == AUTO else float(limit if has_range else most)
    except ValueError as error:
        raise InputError(
            f"augment must be like rotation=30,flip=1, none or auto: {error}"
        ) from error
    return ranges


def searches(augment: Any) -> bool:
    """Says whether a checked `augment` leaves any range to be found while training."""
    return augment == AUTO or AUTO in dict(augment or {}).values()


def checked_ranges(value: Any) -> dict[Any, Any]:
    ranges = _parsed_ranges(value) if isinstance(value, str) else value
    if not isinstance(ranges, Mapping):
        raise InputError(f'augment must be a dict such as {{"rotation": 30}}, got {value!r}')
    checked = {}
    for key, limit in ranges.items():
        name = str(getattr(key, "name", key))
        most = names.TRANSFORMATIONS[name][1] if name in names.TRANSFORMATIONS else 1e30
        checked[key] = AUTO if str(limit) == AUTO else _number(f"the range of {name}", limit, most)
    return checked


def _checked(name: str, value: Any, rule: Mapping[str, Any]) -> Any:
    """The value in its plain Python type."""
    kind = rule["kind"]
    if kind is int:
        return check_count(name, value, *rule["limits"])
    if kind is float:
        return _number(name, value, rule["most"], rule.get("zero", True))
    if kind == RANGES:
        return AUTO if str(value) == AUTO else checked_ranges(value)
    if "builtin" in rule and callable(value):
        return value
    if kind is dict:
        if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
            raise InputError(f'{name} must be a dict such as {{"width": 8}}, got {value!r}')
        return dict(value) or None
    if kind is tuple:
        if not isinstance(value, list | tuple) or not value:
            raise InputError(f"{name} must be a list of whole numbers, got {value!r}")
        return tuple(check_count(name, item, 1, MAX_CHANNELS) for item in value)
    if "choices" in rule:
        check_choice(name, value, rule["choices"])
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, kind) or value == "":
        raise InputError(
            f"{name} must be a {'non-empty ' * (kind is str)}{kind.__name__}, got {value!r}"
        )
    if "builtin" in rule:
        references.check_reference(name, str(value), rule["builtin"])
    return value
