"""A checksum of a user's code, with all of their own functions, classes and constants it uses.

Comments, layout, docstrings and unrelated code in the same file leave it as it is.
"""

import ast
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import importlib
import itertools
import linecache
import numbers
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from flax import linen as nn

_MUTATORS = ("append", "extend", "add", "update", "setdefault", "insert", "pop", "clear")
_OWN_DUNDERS = ("__call__", "__init__", "__post_init__")


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> dict[types.CodeType, str]:
    """The text of each function in a file, by the code that it compiles to."""
    tree, by_line = ast.parse(text), {}
    codes = list(_nested(compile(tree, "", "exec", dont_inherit=True)))
    functions = [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.Lambda)]
    for node in functions:
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    for node in functions:
        line = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
        by_line[line] = None if line in by_line else ast.unparse(node)
    return {code: found for code in codes if (found := by_line.get(code.co_firstlineno))}


def _text(code: types.CodeType) -> str:
    """Its source, which no version of Python changes, if that is what runs. Else its bytecode."""
    linecache.checkcache(code.co_filename)
    with contextlib.suppress(SyntaxError, KeyError):
        return _definitions("".join(linecache.getlines(code.co_filename)))[code]

    def plain(constant: Any) -> Any:
        return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant

    return repr(
        [
            (c.co_code, c.co_names, [plain(k) for k in c.co_consts if not hasattr(k, "co_code")])
            for c in _nested(code)
        ]
    )


def _globals_used(function: Any) -> Iterator[tuple[str, Any]]:
    """Without those that it changes itself, such as a cache or a counter."""
    steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
    stores = any(step.opname == "STORE_SUBSCR" for step in steps)
    changed = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    changed |= {
        a.argval
        for a, b in itertools.pairwise(steps)
        if b.argval in _MUTATORS and isinstance(a.argval, str)
    }
    used = {s.argval for s in steps if s.opname == "LOAD_GLOBAL"} & function.__globals__.keys()
    values = {name: function.__globals__[name] for name in used}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            values[name] = cell.cell_contents
    for name in sorted(values):
        container = isinstance(values[name], dict | list | set)
        if not (
            name in changed and (container or isinstance(values[name], numbers.Number))
        ) and not (stores and container):
            yield name, values[name]
    for step in steps:
        if step.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError, ValueError):
                yield step.argval, importlib.import_module(step.argval)


class _Walk:
    def __init__(self, home: str) -> None:
        self._home, self._seen = home, dict[int, Any]()
        names = ("stdlib", "platstdlib", "purelib", "platlib")
        self._installed = tuple(sysconfig.get_path(name) + os.sep for name in names)

    def _is_own(self, module_name: Any) -> bool:
        """Not installed, or in the package of the model itself."""
        package = str(module_name).partition(".")[0]
        if package == "nptn_jax" or package in sys.stdlib_module_names:
            return False
        path = getattr(sys.modules.get(module_name), "__file__", None) or ""
        installed = path.startswith(self._installed) or "-packages" + os.sep in path
        return package == self._home or not installed

    def words(self, value: Any, attributes: frozenset[str] = frozenset()) -> Iterator[str]:
        """Of a module, only its `attributes` count."""
        if value is None or isinstance(
            value, numbers.Number | str | bytes | enum.Enum | range | np.dtype
        ):
            yield repr(value)
        elif isinstance(value, types.ModuleType):
            if self._is_own(value.__name__):
                for name in sorted(attributes & vars(value).keys()):
                    yield from self.words(vars(value)[name], attributes - {name})
            else:
                yield value.__name__
        elif id(value) not in self._seen:
            self._seen[id(value)] = value  # Holding it keeps its id its own.
            for part in self._parts(value):
                yield from part if isinstance(part, types.GeneratorType) else self.words(part)
            del self._seen[id(value)]

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(" ".join(self.words(item)) for item in value)
        if isinstance(value, list | tuple):
            return [len(value), *value]
        if isinstance(value, type):
            own = [kind for kind in value.__mro__ if self._is_own(kind.__module__)]
            return [value.__name__, *(self._members(kind) for kind in own)]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if hasattr(value, "__array__"):
            with contextlib.suppress(TypeError):  # A random key is no array of NumPy's.
                return [hashlib.sha256(np.asarray(value).tobytes()).hexdigest()]
            return [repr(value)]
        if dataclasses.is_dataclass(value):
            names = [f.name for f in dataclasses.fields(value) if f.name != "parent"]
            return [type(value), *(getattr(value, name, None) for name in names)]
        if self._is_own(type(value).__module__) or isinstance(value, types.SimpleNamespace):
            return [type(value), getattr(value, "__dict__", None)]
        inner = (getattr(value, name, None) for name in ("__wrapped__", "fget", "func", "wrapped"))
        return [getattr(value, "__name__", None), *filter(None, inner)]

    def _members(self, kind: type) -> dict[str, Any]:
        """Without what dataclasses and linen add."""
        found = {
            name: member
            for name, member in vars(kind).items()
            if name in (*_OWN_DUNDERS, "setup")
            or not (name.startswith("__") or hasattr(nn.Module, name))
        }
        if dataclasses.is_dataclass(kind):
            found.pop("__init__", None)
            found |= {f.name: (f.default, f.default_factory) for f in dataclasses.fields(kind)}
        return {name: found[name] for name in sorted(found) if name not in _OF_LINEN}

    def _function(self, function: Any) -> list[Any]:
        wrapped = getattr(function, "__wrapped__", None)
        used = dict(_globals_used(function)) if not wrapped or self._runs_own(function) else {}
        if not self._runs_own(function):  # A library made it, perhaps from the user's values.
            closed = [used[name] for name in function.__code__.co_freevars if name in used]
            return [wrapped] if wrapped else [function.__name__, *closed]
        names = frozenset(name for code in _nested(function.__code__) for name in code.co_names)
        defaults = function.__defaults__, function.__kwdefaults__
        return [_text(function.__code__), defaults, *(self.words(v, names) for v in used.values())]

    def _runs_own(self, function: Any) -> bool:
        return self._is_own(function.__globals__.get("__name__"))


class _Empty(nn.Module):
    pass


_OF_LINEN = {"parent", "name", *vars(_Empty)} - {*_OWN_DUNDERS, "setup"}


def code_checksum(target: Any, options: Mapping[str, Any]) -> str:
    """Of a class or function, and of the objects among its arguments."""
    home = str(getattr(target, "__module__", "")).partition(".")[0]
    libraries = ("flax", "jax")
    words = _Walk("" if home in libraries else home).words([target, sorted(options.items())])
    return hashlib.sha256("\0".join(words).encode(errors="surrogateescape")).hexdigest()[:16]
