"""All that is known of earlier formats: how to read their files, and to finish their runs.

Format 1 had other defaults. A run that began in it keeps them, as `first_format` says.
"""

import contextlib
import dataclasses
import hashlib
import inspect
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from flax import linen as nn

from nptn_jax._src import files, names
from nptn_jax._src.config import Config, DataSettings, make_config
from nptn_jax._src.data import selection, splits
from nptn_jax._src.data.dataset import Dataset, Part, SourceData, fixed_order
from nptn_jax._src.models.components import Components, component_of, label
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


def run_record(record: dict[str, Any]) -> dict[str, Any]:
    """The content of a run.json or a result.json, in today's format."""
    if record["format_version"] == files.FORMAT_VERSION:
        return record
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


def _interpolated(element: Element) -> Element:
    """Format 1 turned a TN's templates as it turned images."""
    if not isinstance(element, Rotation):
        return element
    turn = dataclasses.replace(catalog.builtin("rotation"), amounts=[element.degrees])
    return elements_of(turn)[0]


def format_1_interceptor(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
    """For the layers inside a user's network, which no setting reaches."""
    module = context.module
    if (
        type(module) is nn.Dropout
        and context.method_name == "__call__"
        and module.has_rng("params")
    ):
        off = args[1] if len(args) > 1 else kwargs.get("deterministic", module.deterministic)
        if not off and module.rate and kwargs.get("rng") is None:  # One key served a whole batch.
            kwargs = kwargs | {"rng": module.make_rng(module.rng_collection)}
    if context.method_name == "_elements":
        return tuple(map(_interpolated, method(*args, **kwargs)))
    changed = context.method_name in ("_is_centered", "_standardizes")
    return False if changed else method(*args, **kwargs)


def format_1_command(settings: dict[str, Any]) -> dict[str, Any]:
    """The given settings, with the defaults that chose format 1's network and image size."""
    dataset = settings.get("dataset", "mnist_sample")
    name = dataset.name if isinstance(dataset, Dataset) else dataset
    built_in = isinstance(name, str) and name in names.DATASETS
    if not settings.get("pretrained"):
        return (
            settings if built_in or settings.get("init_from") else {"model": "two_layer"} | settings
        )
    usual: dict[str, Any] = {"layer": "nptn", "warmup_epochs": 0}
    if not isinstance(dataset, Dataset):
        usual["image_size"] = 64 if built_in else 128
    if settings.get("optimizer", "adamw") != "sgd":
        usual["learning_rate"] = 1e-3
    return usual | settings


def format_1_config(config: Config, code: Components, image_shape: Sequence[int]) -> Config:
    """What a command meant in format 1."""
    layer = code.layer and code.layer.name
    settings = _as_in_format_1(vars(config), code.model.name, layer, image_shape)
    if code.model.name == "tigranet":
        settings["learning_rate"] = config.learning_rate or 1e-4
    return dataclasses.replace(config, **settings)


def format_1_checksums(code: Components) -> dict[str, str]:
    """Of the text of a user's class or function alone."""
    sums = {}
    for part in (part for part in code.parts if not part.is_ours):
        with contextlib.suppress(OSError, TypeError):
            text = inspect.getsource(part.target)
            sums[part.role] = hashlib.sha256(text.encode()).hexdigest()[:16]
    return sums


def format_1_data(
    found: SourceData, config: DataSettings, image_shape: Sequence[int] | None = None
) -> Dataset:
    """Its splits knew no copies or groups, and it brought images to `image_shape` in two steps."""

    def hold_out(part: Part, fraction: float) -> tuple[Part, Part]:
        return splits.hold_out(part, fraction, np.arange(len(part)))

    def at_most(_: str, part: Part) -> Part:
        count = config.max_examples or len(part)
        return part.subset(fixed_order(len(part))[:count]) if len(part) > count else part

    def converted(_: str, part: Part) -> Part:
        if part.image_shape == preparation.shape:
            return part
        return Part.of(part.images, part.labels).prepared(preparation)

    if found.whole:  # It merged the parts within the classes.
        found = found._replace(parts={"train": found.whole})
    found = found._replace(
        parts={k: dataclasses.replace(p, groups=None) for k, p in found.parts.items()}
    )
    preparation = found.usual_preparation(config.image_size, cut=True)
    data = selection.split(found.prepared(preparation), config, hold_out)
    data = selection.with_parts(data, at_most)
    preparation = dataclasses.replace(preparation, shape=tuple(image_shape or preparation.shape))
    return selection.with_parts(data, converted, _checksum=data.checksum)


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
