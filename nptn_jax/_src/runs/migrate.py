"""All that is known of earlier formats: how their files become today's.

A migrated record states every setting. Two of its keys say how it differs from a new run:
`retired_rules` names behaviour of layers that no setting reaches, on which its predictions depend.
`earlier_defaults` names the settings whose defaults have changed since, so that a study still
knows the run as its own.
"""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nptn_jax._src import names
from nptn_jax._src.config import Config, make_config
from nptn_jax._src.data.picture import PAGES_AS_BANDS, PILLOW
from nptn_jax._src.models.components import Components, component_of, is_ours, label
from nptn_jax._src.transformations import catalog
from nptn_jax._src.transformations.groups import Element, Rotation, elements_of

_TURNING_LAYERS = (
    *("p4", "p4m", "tn_turns", "tn_flips_turns", "tn_rotations"),
    *("nptn_jax:GroupConv", "nptn_jax:TN"),
)
_MODELS_WITH_CENTERED_WINDOWS = ("two_layer", "eth80", "stn", "seven_layer")
_LATER_SETTINGS: dict[str, Any] = {"eval_every": 1, "warmup_epochs": 0.0, "label_smoothing": 0.0}
_LATER_SETTINGS |= {"balance": "none"}
_MOVED_ELEMENTS = ("_src.layers.transformations:", "_src.transformations.groups:")
_OF_SOURCE_ALONE = "+source"  # marks a checksum of format 1, which did not see a class's helpers
_RATES_OF_FORMAT_2 = {"small_resnet": 0.01, "group_resnet": 0.01, "two_layer": 0.001}
_RECIPE = ("optimizer", "learning_rate", "schedule", "weight_decay", "clip_norm")
_SIZES = ("channels", "pool", "depth", "widths")
# This study was built in up to format 2, so its records do not hold its definition.
_TRANSFER = {
    "name": "transfer",
    "title": "Fine-tuning a pretrained ResNet-18",
    "metric": "accuracy",
    "variants": {
        "conv": {"label": "Conv"},
        "nptn_2": {"label": "NPTN (2 filters a node)"},
        "nptn_3": {"label": "NPTN (3 filters a node)"},
    },
    "conditions": {
        "eth80": {"label": "ETH-80 by object"},
        "cifar10": {"label": "CIFAR-10, 1,000 images"},
    },
    "condition_title": "Data",
    "tune": {"learning_rate": [3e-4, 1e-3, 3e-3]},
    "presets": {"paper": [10, 5]},
    "claims": [
        [f"ResNet-18 fine-tunes better as an NPTN on {data}", ["nptn_2", "nptn_3"], [condition]]
        for condition, data in {"eth80": "ETH-80", "cifar10": "CIFAR-10"}.items()
    ],
    "note": "The widths stay, so an NPTN has two or three times the filters.",
}


def _as_in_format_1(config: dict[str, Any], model: str, layer: Any, shape: Sequence[int]) -> Any:
    """The settings that spell out what format 1 did, where today's default does otherwise."""
    options: dict[str, dict[str, Any]] = {"model_options": {}, "layer_options": {}}
    if model == "tigranet":
        options["model_options"]["standardize"] = False
    if model == "group_cnn" and (shape[0] % 2 or shape[1] % 2):
        options["model_options"]["centered"] = False
    if layer in _TURNING_LAYERS and model not in _MODELS_WITH_CENTERED_WINDOWS:
        options["layer_options"]["centered"] = False
    merged = {name: new | dict(config.get(name) or {}) or None for name, new in options.items()}
    return merged | {"batch_statistics": config.get("batch_statistics") or "running"}


def _study_position(position: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """The first release did not state what a study's flags had changed."""
    layer = config["layer"] in names.LAYERS and component_of("layer", config["layer"])
    overrides = {
        "smoke": config["max_examples"] is not None,
        **{name: config[name] for name in ("epochs", "dtype")},
        "reduction": config["reduction"] if layer and layer.takes("reduction") else None,
    }
    return {"overrides": overrides, "tuned": {}, "defined_at": 0} | position


def _retired_rules(config: dict[str, Any]) -> list[str]:
    """A user's network may hold any of our layers, whose options no setting reaches."""
    if not all(is_ours(role, config[role]) for role in ("model", "layer") if config[role]):
        return ["interpolated_templates", "uncentered_windows", "unstandardized_statistics"]
    return ["interpolated_templates"] if config["layer"] in ("tn_rotations", "nptn_jax:TN") else []


def _defaults_of_format_1(config: dict[str, Any]) -> list[str]:
    changed = ["batch_statistics", "model_options", "layer_options"]
    if config["model"] == "two_layer" and config["dataset"] not in names.DATASETS:
        changed += ["model", *_SIZES, *_RECIPE]
    if config.get("pretrained") and config["layer"] == "nptn":
        changed += ["layer", "num_transforms"]
    if config.get("pretrained"):
        changed += ["image_size", *_RECIPE]
    if config["model"] == "tigranet":
        changed += ["learning_rate"]
    return changed


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    config, record = _LATER_SETTINGS | dict(record["config"]), dict(record)
    config |= _as_in_format_1(
        config, config["model"], config["layer"], record.get("image_shape", ())
    )
    text = json.dumps(config).replace(*_MOVED_ELEMENTS)
    config = json.loads(text.replace("groups:_Rotation", "groups:Rotation"))
    if "study" in record:
        record["study"] = _study_position(dict(record["study"]), config)
    if "num_filters" in record and "label" not in record:
        record["label"] = label(make_config(config))
    checksums = record.pop("source_checksums", {})
    preparation = {"background": 255, "value_range": None, "cuts_to_8_bits": True}
    record |= {"config": config, "checksums": checksums, "preparation": preparation}
    fill = "black" if "mnist" in config["dataset"] else "reflect"
    return record | {"format_version": 2, "first_format": 1, "fill": fill, "class_counts": []}


def _from_format_2(record: dict[str, Any]) -> dict[str, Any]:
    record, config = dict(record), Config.usual() | dict(record["config"])
    retired, changed = [], []
    if record.pop("first_format") == 1:
        retired, changed = _retired_rules(config), _defaults_of_format_1(config)
        record["checksums"] = {
            role: checksum + _OF_SOURCE_ALONE for role, checksum in record["checksums"].items()
        }
    preparation = dict(record["preparation"])
    preparation["reading"] = PILLOW if preparation.pop("cuts_to_8_bits") else PAGES_AS_BANDS
    if _RATES_OF_FORMAT_2.get(config["model"]) == config["learning_rate"]:
        changed.append("learning_rate")
    if preparation.get("crop"):
        config["crop"] = True
        changed.append("crop")
    record |= {"preparation": preparation, "group_columns": [], "temperature": None}
    if "groups" in record:
        counts = ", ".join(f"{count:,} {part}" for part, count in record["groups"].items())
        record["data_notes"] = {"groups": f"kept whole: {counts}"}
    if record.get("study", {}).get("name") == "transfer":
        record["study"] = {"definition": _TRANSFER} | record["study"]
    record |= {"config": config, "retired_rules": retired, "earlier_defaults": changed}
    return record | {"format_version": 3}


def run_record(record: dict[str, Any]) -> dict[str, Any]:
    """The content of a run.json or a result.json, in today's format."""
    if record["format_version"] < 2:
        record = _from_format_1(record)
    if record["format_version"] < 3:
        record = _from_format_2(record)
    return record


def predictions(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The content of a predictions.safetensors. Format 2 held probabilities, and not logits."""
    arrays = dict(arrays)
    if "probabilities" in arrays:
        smallest, confidence = np.finfo(np.float32).tiny, arrays.pop("confidence").astype(float)
        arrays["logits"] = np.log(np.maximum(arrays.pop("probabilities"), smallest))
        arrays["log_odds"] = np.log(confidence / np.maximum(1 - confidence, 2.0**-25))
    return arrays


def checkpoint(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A checkpoint's arrays. Up to format 2, the sums over an epoch were not kept by name."""
    arrays = {re.sub(r"^sown\.", "sums.", name): array for name, array in arrays.items()}
    if "totals" in arrays:
        totals = zip(("loss", "errors", "images"), arrays.pop("totals"), strict=True)
        arrays |= {f"sums.{name}": np.asarray(total) for name, total in totals}
    return arrays


def _interpolated(element: Element) -> Element:
    """Format 1 turned a TN's templates as it turned images."""
    if not isinstance(element, Rotation):
        return element
    turn = dataclasses.replace(catalog.builtin("rotation"), amounts=[element.degrees])
    return elements_of(turn)[0]


# By a rule's name: the method of our layers that it changes, and what it makes of the result.
RETIRED_RULES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "interpolated_templates": ("_elements", lambda elements: tuple(map(_interpolated, elements))),
    "uncentered_windows": ("_is_centered", lambda _: False),
    "unstandardized_statistics": ("_standardizes", lambda _: False),
}


@functools.cache
def interceptor(rules: tuple[str, ...]) -> Callable[..., Any] | None:
    """For `nn.intercept_methods`: it makes our layers follow these retired rules."""
    changes = dict(RETIRED_RULES[rule] for rule in rules)

    def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        result = method(*args, **kwargs)
        return changes[context.method_name](result) if context.method_name in changes else result

    return intercept if rules else None


def changed_checksums(
    stored: Mapping[str, str], now: Mapping[str, str], code: Components | None
) -> list[str]:
    """The keys of a run's checksums that no longer hold, each computed as the run computed it."""
    now = dict(now)
    for part in code.parts if code else ():
        if stored.get(part.role, "").endswith(_OF_SOURCE_ALONE):
            now[part.role] = stored[part.role]  # Without its source, no edit can be seen.
            with contextlib.suppress(OSError, TypeError):
                text = inspect.getsource(part.target)
                now[part.role] = hashlib.sha256(text.encode()).hexdigest()[:16] + _OF_SOURCE_ALONE
    return [key for key, checksum in stored.items() if now.get(key, checksum) != checksum]


def wrote_outputs(folder: Path) -> bool:
    """Whether format 1, which kept no list of its outputs, wrote a report or scores here."""
    with contextlib.suppress(OSError, ValueError):
        text = (folder / "report.md").read_text(encoding="utf-8")
        return text.startswith("# Results\n") and "Ours is the mean ± the standard" in text
    for name in ("evaluation.json", "invariance.json", "nptn/run.json"):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            record = json.loads((folder / name).read_bytes())
            return 1 in (record.get("format_version"), record.get("first_format"))
    return False
