"""A command with its own absl flags, so that its help shows only what applies."""

import dataclasses
import difflib
import inspect
import json
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from absl import flags

from nptn_jax._src.cli import flagfiles
from nptn_jax._src.config import Config
from nptn_jax._src.errors import InputError
from nptn_jax._src.setting_rules import RANGES


@dataclasses.dataclass(frozen=True)
class Flag:
    name: str
    kind: type  # str, int, float, bool, list (of strings), tuple (of integers) or dict (JSON)
    help: str
    default: Any = None
    required: bool = False
    setting: bool = False  # If so, it is passed on only where it was given.

    def define(self, values: flags.FlagValues) -> None:
        definers: dict[type, Any] = {
            str: flags.DEFINE_string,
            int: flags.DEFINE_integer,
            float: flags.DEFINE_float,
            bool: flags.DEFINE_boolean,
            dict: flags.DEFINE_string,
            list: flags.DEFINE_multi_string,
        }
        definers.get(self.kind, flags.DEFINE_list)(
            self.name, self.default, self.help, flag_values=values
        )

    def read(self, values: flags.FlagValues) -> Any:
        value = values[self.name].value
        if value == "" or (self.required and value is None):
            raise InputError(f"--{self.name} needs a value. {self.help}")
        if self.kind is list and value is not None:  # With commas, or by repeating the flag.
            return [item.strip() for items in value for item in items.split(",")]
        if self.kind is dict and value is not None:
            try:
                return json.loads(value)
            except ValueError as error:
                example = f"""--{self.name}='{{"width": 8}}'"""
                raise InputError(f"--{self.name} must be JSON, as in {example}: {error}") from error
        if self.kind is tuple and value is not None:
            return tuple(int(item) if item.isdecimal() else item for item in value)
        return value

    def describe(self) -> str:
        name = f"--[no]{self.name}" if self.kind is bool else f"--{self.name}"
        note = "" if self.default is None else f" Default: {self.default}."
        note += " Required." * self.required
        return textwrap.fill(
            self.help + note, 100, initial_indent=f"  {name:23} ", subsequent_indent=" " * 26
        )


def config_flags(names: Iterable[str] | None = None) -> list[Flag]:
    """The flags of these fields of `Config`, or of all."""
    result = []
    for field in dataclasses.fields(Config):
        if names is None or field.name in names:
            rule = field.metadata
            choices = [*rule.get("choices", ()), *rule.get("builtin", ())]
            choices += ["your own as module:name"] * ("builtin" in rule)
            text = rule["help"] + f" Choices: {', '.join(choices)}." * bool(choices)
            kind = str if rule["kind"] == RANGES else rule["kind"]
            result.append(Flag(field.name, kind, text, rule["usual"], setting=True))
    return result


@dataclasses.dataclass(frozen=True)
class Command:
    """`action(*arguments, **flags)`, whose docstring is the help."""

    action: Callable[..., None]
    flags: Sequence[Flag]
    arguments: str = ""  # as the usage line shows them
    least: int = 0
    most: float = 0

    @property
    def name(self) -> str:
        return self.action.__name__

    @property
    def description(self) -> str:
        return inspect.getdoc(self.action) or ""

    @property
    def usage(self) -> str:
        return " ".join(filter(None, ["usage: nptn", self.name, self.arguments, "[flags]"]))

    def help(self) -> str:
        described = "\n".join(flag.describe() for flag in self.flags)
        return (
            f"{self.usage}\n\n{self.description}\n\nFlags (also from --flagfile=FILE):\n{described}"
        )

    def __call__(self, argv: Sequence[str]) -> None:
        values = flags.FlagValues()
        for flag in self.flags:
            flag.define(values)
        try:
            arguments = values([self.name, *flagfiles.expand(argv)])[1:]
        except flags.UnrecognizedFlagError as error:
            names = [f"--{flag.name}" for flag in self.flags]
            valid = ", ".join(difflib.get_close_matches(f"--{error.flagname}", names) or names)
            raise InputError(
                f"unknown flag --{error.flagname}; valid ones include {valid}"
            ) from error
        except flags.Error as error:
            raise InputError(str(error)) from error
        if not self.least <= len(arguments) <= self.most:
            raise InputError(
                f"expected {self.arguments or 'only flags'}, got {arguments}\n{self.usage}"
            )
        passed = [flag for flag in self.flags if values[flag.name].present or not flag.setting]
        self.action(*arguments, **{flag.name: flag.read(values) for flag in passed})
