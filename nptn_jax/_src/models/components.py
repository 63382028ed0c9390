"""A run's model, layer and method. A built-in one and a user's are read in the same way."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

from flax import linen as nn

from nptn_jax._src import names, references
from nptn_jax._src.config import NetworkSettings
from nptn_jax._src.errors import InputError, check_names
from nptn_jax._src.models.code_checksum import code_checksum
from nptn_jax._src.setting_rules import AUTO
from nptn_jax._src.transformations.groups import Group

BUILTIN = {"model": names.MODELS, "layer": names.LAYERS, "method": names.METHODS}
_LINEN_FIELDS = ("parent", "name")


def is_ours(role: str, name: str) -> bool:
    """Whether a stored name stands for code of this package."""
    return name in BUILTIN[role] or hasattr(references.public_object(name), "apply")


@dataclasses.dataclass(frozen=True, eq=False)
class Component:
    """A class or function, the name that a run stores for it, and its further arguments."""

    role: str  # "model", "layer" or "method"
    name: str
    target: Any
    options: Mapping[str, Any]

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        """Equal code shares its compilations. A function's repr tells it from its namesakes."""
        if not isinstance(other, Component) or self.target is not other.target:
            return False
        return repr(self) == repr(other) and self.checksum == other.checksum

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.target).parameters

    def takes(self, name: str) -> bool:
        return name in self.parameters

    def attribute(self, name: str, default: Any = None) -> Any:
        """An optional attribute, such as `label`. An argument of that name is not one."""
        return default if self.takes(name) else getattr(self.target, name, default)

    @property
    def label(self) -> str:
        return self.attribute("label", self.name.rpartition(":")[2])

    @property
    def is_ours(self) -> bool:
        return is_ours(self.role, self.name)

    @functools.cached_property
    def checksum(self) -> str | None:
        """Of a user's code, and of any objects among the options. None if there is neither."""
        objects = {
            name: value
            for name, value in self.options.items()
            if references.holds_object(references.plain(value))
        }
        return None if self.is_ours and not objects else code_checksum(self.target, objects)


def _unwrap(value: Any) -> tuple[Any, dict[str, Any]]:
    """A partial or a built module, as its class or function and its arguments."""
    if isinstance(value, functools.partial) and not value.args:
        return value.func, dict(value.keywords)
    if not isinstance(value, nn.Module):
        return value, {}
    arguments = {}
    for field in dataclasses.fields(value):
        given = getattr(value, field.name)
        # A built model's sizes are its own, even at their defaults.
        fixed = field.name in NetworkSettings.names(reaches="model", usual=None)
        if field.init and field.name not in _LINEN_FIELDS and (given is not field.default or fixed):
            arguments[field.name] = given
    return type(value), arguments


def component_of(role: str, given: Any, options: Mapping[str, Any] | None = None) -> Component:
    """From a built-in's name, `module:name`, a class, a function, a partial or a built model."""
    builtin = BUILTIN[role]
    value = references.find(role, given, builtin) if isinstance(given, str) else given
    if not callable(value):
        raise InputError(f"{role} {given!r} must be a class or a function, and is {value!r}")
    if role != "model" and isinstance(value, nn.Module):
        raise InputError(
            f"the {role} {type(value).__name__} is already built; pass its class, with "
            f"{role}_options"
        )
    target, arguments = _unwrap(value)
    name = references.name_of(target)
    if not hasattr(target, "__qualname__"):  # A callable object is known by its content too.
        name = references.plain(target)[references.OBJECT]
    if ":" not in name:
        name = f"{references.name_of(target)} {name}"
    if target.__module__.startswith("nptn_jax."):
        name = next((n for n in builtin if references.find(role, n, builtin) is target), name)
    code = Component(role, name, target, arguments | dict(options or {}))
    if not any(p.kind is p.VAR_KEYWORD for p in code.parameters.values()):
        known = [name for name in code.parameters if name not in _LINEN_FIELDS]
        check_names(f"option of the {role} {code.name}", code.options, known)
    return code


def group_of(settings: NetworkSettings) -> Group | None:
    """Returns the group that the setting `symmetry` names, if it names one."""
    return None if settings.symmetry in (None, "none", AUTO) else Group.named(settings.symmetry)


def _with_group(code: Component, group: Group) -> Component:
    if Group.named(code.options.get("group", group)) != group:
        raise InputError(
            f"symmetry={group} contradicts the {code.role}'s own group {code.options['group']}"
        )
    return dataclasses.replace(code, options={"group": str(group), **code.options})


def _without_layer(model: Component) -> tuple[Component, Any]:
    options = dict(model.options)
    return dataclasses.replace(model, options=options), options.pop("layer", None)


@dataclasses.dataclass(frozen=True)
class Components:
    """`layer` is None for a model that takes none. A `method` wraps the model."""

    model: Component
    layer: Component | None
    method: Component | None = None

    @classmethod
    def of(cls, settings: NetworkSettings, default_model: str, default_layer: str) -> "Components":
        """What a user's settings name. It imports their modules."""
        model = component_of("model", settings.model or default_model, settings.model_options)
        model, own_layer = _without_layer(model)
        layer = method = None
        if own_layer is not None and settings.layer not in (None, own_layer):
            raise InputError(f"the model {model.name} already has a layer; give only one")
        if model.takes("layer"):
            chosen = own_layer or settings.layer or default_layer
            layer = component_of("layer", chosen, settings.layer_options)
        elif settings.layer or settings.layer_options:
            raise InputError(f"the model {model.name} takes no layer")
        if settings.method:
            method = component_of("method", settings.method, settings.method_options)
            if not method.takes("network"):
                raise InputError(f"the method {method.name} needs a field `network`, to wrap")
        elif settings.method_options:
            raise InputError("method_options needs a method")
        if group := group_of(settings):
            if layer and layer.takes("group"):
                layer = _with_group(layer, group)
            elif model.takes("group"):
                model = _with_group(model, group)
        return cls(model, layer, method)

    @classmethod
    def stored(cls, settings: NetworkSettings, given: Mapping[str, Any]) -> "Components":
        """A stored run's: built in, or else `given`, by role. A stored name is never imported."""

        def find(role: str, code: Any = None) -> Any:
            name, options = getattr(settings, role), getattr(settings, f"{role}_options")
            return name and _stored(role, name, options, given.get(role) or code)

        model, own_layer = _without_layer(find("model"))
        return cls(model, find("layer", own_layer), find("method"))

    @property
    def parts(self) -> list[Component]:
        return [part for part in (self.model, self.layer, self.method) if part]

    @property
    def takes_group(self) -> bool:
        """Says whether the layer or the model builds a symmetry in by itself."""
        return any(part.takes("group") for part in (self.model, self.layer) if part)

    def attribute(self, name: str, default: Any = None) -> Any:
        """The method's, or else the model's."""
        default = self.model.attribute(name, default)
        return self.method.attribute(name, default) if self.method else default

    def checksums(self) -> dict[str, str]:
        return {code.role: code.checksum for code in self.parts if code.checksum}


def _stored(role: str, name: str, options: Mapping[str, Any] | None, given: Any) -> Component:
    options = references.plain(options or {})
    public = references.public_object(name)
    ours = name if name in BUILTIN[role] else public if hasattr(public, "apply") else None
    if ours is None and given is None:
        raise InputError(
            f"this run has the {role} {name}, and opening a run never imports code. Pass it: "
            f"load_run(..., {role}={name.rpartition(':')[2]}), or --{role}={name}"
        )
    code = component_of(role, ours if given is None else given)
    if code.name.rpartition(":")[2] != name.rpartition(":")[2]:
        if ours is None:
            message = f"this run was trained with the {role} {name}, not {code.name}"
            warnings.warn(message, stacklevel=2)
        else:  # It was meant for another of several runs.
            code = component_of(role, ours)
    for key, value in options.items():
        if references.holds_object(value) and key not in code.options:
            raise InputError(
                f"this run's {role} {name} was given an object as {key}, which no record can "
                f"hold. Pass it: load_run(..., {role}=functools.partial(..., {key}=...))"
            )
    kept = {key: value for key, value in options.items() if not references.holds_object(value)}
    objects = {k: v for k, v in code.options.items() if k == "layer" or k in options}
    return dataclasses.replace(code, name=name, options=objects | kept)


def with_sizes(name: str, channels: int | None, transforms: int | None = None) -> str:
    """What the paper writes as NPTN (12, 3)."""
    counts = {"channel{}": channels, "filter{} a node": transforms}
    sizes = [f"{n} {words.format('s' * (n > 1))}" for words, n in counts.items() if n]
    return name + f" ({', '.join(sizes)})" * bool(sizes)


def label(config: NetworkSettings, code: Components | None = None) -> str:
    """A resolved config's network in words, such as "ConvNet (36 channels)"."""
    role, name = ("layer", config.layer) if config.layer else ("model", config.model)
    known = (
        getattr(code, role) if code else component_of(role, name) if name in BUILTIN[role] else None
    )
    text = known.label if known else name.rpartition(":")[2]
    single = known is not None and known.attribute("num_transforms") == 1
    text = with_sizes(text, config.channels, None if single else config.num_transforms)
    if config.method:
        text += f", {code.method.label if code and code.method else config.method.split(':')[-1]}"
    if (group := group_of(config)) and len(group) > 1:
        text += f", with {group.in_words} built in"
    return text
