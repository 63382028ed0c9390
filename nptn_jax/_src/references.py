"""Objects by name and names of objects: built-in ones, and a user's as `module:name`."""

import dataclasses
import functools
import hashlib
import importlib
import numbers
import os
import pkgutil
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nptn_jax._src.errors import InputError

_PACKAGE = "nptn_jax"
OBJECT = "$object"  # the one key of a dict that stands for what JSON cannot hold


def check_reference(what: str, reference: str, builtin: Mapping[str, Any]) -> None:
    if reference not in builtin and ":" not in reference:
        ours = f"one of {', '.join(builtin)}, or " if builtin else ""
        raise InputError(f"{what} must be {ours}your own as module:name; got {reference!r}")


def find(what: str, reference: str, builtin: Mapping[str, str]) -> Any:
    """The built-in of that name, or else `module:name` or `path/to/file.py:name`, imported."""
    check_reference(what, reference, builtin)
    if reference in builtin:
        return pkgutil.resolve_name(f"{__package__}.{builtin[reference]}")
    source, _, name = reference.rpartition(":")
    folder, module_name = Path.cwd(), source
    if source.endswith(".py"):
        folder, module_name = Path(os.path.expanduser(source)).resolve().parent, Path(source).stem
    if not module_name or module_name.startswith("."):
        raise InputError(f"{what} {reference!r} names no module before the colon")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module is there, and its own import failed.
        raise InputError(
            f"{what} {reference!r}: there is no module {module_name} in {folder}, or installed"
        ) from None
    if source.endswith(".py") and Path(module.__file__ or "").resolve().parent != folder:
        raise InputError(f"{what} {reference!r}: {module!r} has taken that name; rename your file")
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [k for k in vars(module) if not k.startswith("_")]
        raise InputError(
            f"{what} {reference!r}: {module!r} has no {name!r}, only {', '.join(own[-12:])}"
        ) from None


def name_of(target: Any) -> str:
    """The `module:name` of a class or function. A script's are named as if it were imported."""
    if not hasattr(target, "__qualname__"):
        return name_of(type(target))
    module, name = target.__module__ or "", target.__qualname__
    if module == "__main__":
        module = Path(getattr(sys.modules[module], "__file__", module)).stem
    if module.startswith(f"{_PACKAGE}.") and name in sys.modules[_PACKAGE].__all__:
        module = _PACKAGE
    return f"{module}:{name}"


def public_object(name: str) -> Any:
    """What a name such as `nptn_jax:NPTN` stands for, or None. It imports no other package."""
    module, _, short = name.partition(":")
    package = sys.modules[_PACKAGE]
    return getattr(package, short) if module == _PACKAGE and short in package.__all__ else None


def plain(value: Any) -> Any:
    """`value` as a record holds it, with tuples for lists. An object becomes its description."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | range):
        return tuple(map(plain, value))
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    return {OBJECT: _describe(value)}


def _describe(value: Any) -> str:
    if isinstance(value, functools.partial):
        return f"{_describe(value.func)}{plain([*value.args, value.keywords])}"
    if hasattr(value, "__qualname__"):
        return name_of(value)
    if hasattr(value, "checksum"):
        return f"{name_of(value)} {value.checksum[:16]}"
    if hasattr(value, "tobytes"):
        return f"array {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
    if dataclasses.is_dataclass(value):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        return f"{name_of(value)}{plain(fields)}"
    return re.sub(r" at 0x\w+", "", repr(value))


def holds_object(value: Any) -> bool:
    """Whether a plain value has an object's description in it."""
    if isinstance(value, Mapping):
        return OBJECT in value or holds_object(list(value.values()))
    return isinstance(value, list | tuple) and any(map(holds_object, value))
