"""The settings and the weights that a run takes over: from `init_from`, or from `pretrained`."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from nptn_jax._src import files
from nptn_jax._src.config import (
    AUGMENTATION_SETTINGS,
    DATA_SETTINGS,
    MODEL_SETTINGS,
    changed_settings,
)
from nptn_jax._src.data.dataset import Dataset
from nptn_jax._src.errors import InputError
from nptn_jax._src.models.code import NetworkCode
from nptn_jax._src.models.network import Network, Variables
from nptn_jax._src.names import DATASETS, MODELS
from nptn_jax._src.runs.run import Run, load_run, stored_spec
from nptn_jax._src.runs.spec import Spec
from nptn_jax._src.training import pretrained

Path = tuple[str, ...]


def _with_pretrained_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    source, dataset = pretrained.source_name(given["pretrained"]), given.get("dataset")
    settings = {name: value for name, value in given.items() if value is not None}
    if "model" not in settings:
        settings["model"] = pretrained.describe(source).architecture
        if settings["model"] not in MODELS:
            raise InputError(f"{source} holds a {settings['model']}, which is not built in")
    if not isinstance(dataset, Dataset):
        small = dataset is None or (isinstance(dataset, str) and dataset in DATASETS)
        usual = pretrained.IMAGE_SIZE_FOR_SMALL_SETS if small else pretrained.IMAGE_SIZE
        settings.setdefault("image_size", usual)
    return settings | {"pretrained": source}


def with_inherited_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, over the network of its `init_from` run and, with no dataset given, its data."""
    if given.get("pretrained"):
        return _with_pretrained_settings(given)
    origin = given.get("init_from")
    if not isinstance(origin, Run | str | os.PathLike) or origin == "":
        return dict(given)
    folder = origin.workdir if isinstance(origin, Run) else files.absolute(origin)
    source = origin._spec if isinstance(origin, Run) else stored_spec(folder)
    given = {name: value for name, value in given.items() if value is not None}
    code = source.code or NetworkCode.stored(source.config, given.get("model"), given.get("layer"))
    stored, names = changed_settings(source.config), [*MODEL_SETTINGS, "image_size"]
    inherited: dict[str, Any] = {"model": code.model.target, "model_options": code.model.options}
    if code.layer and given.get("layer") in (None, code.layer.name, code.layer.target):
        inherited |= {"layer": code.layer.target, "layer_options": code.layer.options}
        names += ["num_transforms", "reduction"]
    if isinstance(given.get("dataset"), Dataset):
        names.remove("image_size")
    if "dataset" not in given:
        if source.config.dataset == "arrays":
            raise InputError(f"{folder} was trained on arrays; pass a dataset to continue it on")
        names += ["dataset", *DATA_SETTINGS, *AUGMENTATION_SETTINGS]
    inherited |= {name: stored[name] for name in names if name in stored}
    return inherited | given | {"init_from": folder}


def _head(network: Network) -> set[Path]:
    """The variables whose shapes depend on the number of classes."""
    code = network.code.model
    options = {name: value for name, value in code.options.items() if name != "num_classes"}
    wider = dataclasses.replace(
        network,
        code=NetworkCode(dataclasses.replace(code, options=options), network.code.layer),
        num_classes=network.num_classes + 1,
    )
    one, other = (traverse_util.flatten_dict(n.variable_shapes) for n in (network, wider))
    return {path for path in one if one[path].shape != other[path].shape}


def _converted(name: str, shape: tuple[int, ...], old: Mapping[str, Any], has_bias: bool) -> Any:
    """A convolution's parameters, as those of a layer with G filters that computes the same."""
    if name in ("kernel", "bias") and np.shape(old.get(name, 0)) == shape[:-1] != ():
        return np.repeat(old[name][..., None], shape[-1], axis=-1)
    if name == "filter_bias" and np.shape(old.get("kernel", 0))[-2:] == shape[:2]:
        bias = old["bias"] if "bias" in old and not has_bias else np.zeros(shape[1], np.float32)
        return np.broadcast_to(bias[None, :, None] / shape[0], shape)
    return None


def _from_run(spec: Spec) -> tuple[dict[Path, Any], bool]:
    """The `init_from` run's variables, at this network's paths, and whether its head serves."""
    network, code = spec.network, spec.network.code
    given = {
        c.role: functools.partial(c.target, **c.options) for c in (code.model, code.layer) if c
    }
    source = load_run(str(spec.config.init_from), **given)
    # Linen names modules after their classes, so those of another layer are matched by order.
    ours, theirs = network.modules_in_order(), source._network.modules_in_order()
    places = dict(zip(theirs, ours, strict=True)) if len(ours) == len(theirs) else {}
    arrays = {
        (path[0], *places.get(path[1:-1], path[1:-1]), path[-1]): array
        for path, array in traverse_util.flatten_dict(source.variables).items()
    }
    return arrays, source.class_names == spec.class_names


def _from_pretrained(spec: Spec) -> tuple[dict[Path, Any], bool]:
    arrays = pretrained.variables(str(spec.config.pretrained))
    head = np.shape(arrays.get(("params", "head", "bias"), ()))
    return arrays, head == (len(spec.class_names),) == (1000,)  # ImageNet's


def starting_variables(spec: Spec, fresh: Variables) -> Variables:
    """The variables that are taken over, in this network. New classes get a `fresh` head."""
    config, arrays = spec.config, traverse_util.flatten_dict(fresh)
    given, same_classes = (_from_pretrained if config.pretrained else _from_run)(spec)
    misfit = f"{config.pretrained or config.init_from} does not fit this network"
    old: dict[Path, dict[str, Any]] = {}
    for path, array in given.items():
        old.setdefault(path[:-1], {})[path[-1]] = array
    if spare := sorted(old.keys() - {path[:-1] for path in arrays}):
        raise InputError(f"{misfit}, which has no {'.'.join(spare[0])}")
    for path in sorted(arrays.keys() - (set() if same_classes else _head(spec.network))):
        name, like, found = path[-1], arrays[path], old.get(path[:-1], {})
        array = found.get(name)
        if array is None or array.shape != like.shape:
            array = _converted(name, like.shape, found, (*path[:-1], "bias") in arrays)
            if array is not None and config.reduction == "mean" and name != "bias":
                array = array * like.shape[-3]
        if array is None:
            there = f"has shape {np.shape(found[name])}" if name in found else "is missing"
            raise InputError(
                f"{misfit}: {'.'.join(path)} {there} there, and has shape {like.shape} here"
            )
        arrays[path] = np.asarray(array, like.dtype)
    return jax.tree.map_with_path(lambda path, _: arrays[tuple(k.key for k in path)], fresh)
