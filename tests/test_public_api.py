"""What has been released stays: public_api.txt may gain lines, and never lose one.

After adding a public name, argument or flag: python -m tests.test_public_api
"""

import dataclasses
import importlib
import inspect
from pathlib import Path

import nptn_jax
from nptn_jax._src import names
from nptn_jax._src.cli.commands import COMMANDS
from nptn_jax._src.studies import catalog, plan

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = ["", ".analysis", ".cli", ".nnx", ".tfds", ".transformations"]
RETURNED_ONLY = (
    nptn_jax.Run,
    nptn_jax.Dataset,
    nptn_jax.Report,
    nptn_jax.InvarianceReport,
    nptn_jax.Benchmark,
    nptn_jax.Check,
    nptn_jax.Evaluation,
)


def arguments(name, function):
    for position, p in enumerate(inspect.signature(function).parameters.values()):
        if p.name not in (("self",) if inspect.isfunction(function) else ("parent", "name")):
            place = position if p.kind is p.POSITIONAL_OR_KEYWORD else p.kind.name.lower()
            plain = p.default is None or isinstance(p.default, int | float | str)
            default = f" = {p.default!r}" if plain else "" if p.default is p.empty else " = ..."
            yield f"{name}({place}: {p.name}{default})"


def members(kind):
    fields = (
        [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
    return sorted(name for name in {*vars(kind), *fields} if not name.startswith("_"))


def describe():
    for module in (importlib.import_module(f"nptn_jax{suffix}") for suffix in MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            if value in RETURNED_ONLY:
                yield from (f"{name}.{member}" for member in members(value))
            elif inspect.isfunction(value) or dataclasses.is_dataclass(value):
                yield from arguments(name, value)
    yield from arguments("nptn_jax.nnx.NPTN", nptn_jax.nnx.NPTN.__init__)
    yield from arguments("nptn_jax.nnx.TN", nptn_jax.nnx.TN.__init__)
    yield from (line for line in arguments("selection", plan.plan) if "keyword_only" in line)
    for command in COMMANDS.values():
        yield from (f"nptn {command.name} --{f.name} = {f.default}" for f in command.flags)
    for field in dataclasses.fields(nptn_jax.Config):
        yield from (
            f"--{field.name}={choice}"
            for choice in field.metadata.get("choices", field.metadata.get("builtin", ()))
        )
    yield from (f"--dataset={name}" for name in names.DATASETS)
    yield from (f"--suites={name}" for name in names.BENCHMARK_SUITES)
    yield from (f"--preset={name}" for name in names.PRESETS)
    for study in catalog.builtin():
        yield from (f"nptn study {study.name} --variants={key}" for key in study.all_variants)
        yield from (f"nptn study {study.name} --conditions={key}" for key in study.conditions)


def test_nothing_released_is_gone_and_nothing_is_public_by_accident():
    pinned, current = set(PINNED.read_text().splitlines()), set(describe())
    assert pinned - current == set(), "this breaks programs written against a release"
    assert current - pinned == set(), "pin these, if they are meant to stay for good"


if __name__ == "__main__":
    old = PINNED.read_text().splitlines()
    PINNED.write_text("\n".join(dict.fromkeys([*old, *describe()])) + "\n")
