"""Adds the settings that a run takes over from `init_from`, or from `pretrained`."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from nptn_jax._src import files
from nptn_jax._src.config import AugmentationSettings, DataSettings, NetworkSettings
from nptn_jax._src.data.dataset import Dataset
from nptn_jax._src.errors import InputError
from nptn_jax._src.models.components import Components
from nptn_jax._src.names import DATASETS
from nptn_jax._src.recipes import pretrained
from nptn_jax._src.runs.run import Run, stored_spec


def _with_pretrained_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    source, dataset = pretrained.source_name(given["pretrained"]), given.get("dataset")
    # A dry run that names its model and size needs no download, so this is read only on demand.
    describe = functools.partial(pretrained.describe, source)
    settings = dict(given)
    if "model" not in settings:
        settings["model"] = describe().architecture
    if settings["model"] == "dinov2":
        settings["model_options"] = {**describe().options, **given.get("model_options", {})}
    # A frozen run's size goes by its images.
    if not (isinstance(dataset, Dataset) or given.get("frozen") or "image_size" in settings):
        is_small = dataset is None or (isinstance(dataset, str) and dataset in DATASETS)
        settings["image_size"] = describe().small_image_size if is_small else describe().image_size
    return settings | {"pretrained": source}


def with_inherited_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Fills in `given` from its `pretrained` weights, or from its `init_from` run.

    That run supplies the network's settings and, if no dataset is given, those of the data too.
    """
    if given.get("pretrained") == "none":
        given = {name: value for name, value in given.items() if name != "pretrained"}
    if given.get("pretrained"):
        return _with_pretrained_settings(given)
    origin = given.get("init_from")
    if not isinstance(origin, Run | str | os.PathLike) or origin == "":
        return dict(given)
    folder = origin.workdir if isinstance(origin, Run) else files.absolute(origin)
    source = origin.spec if isinstance(origin, Run) else stored_spec(folder)
    components = source.components or Components.stored(source.config, given)
    stored, names = source.config.changed(), [*NetworkSettings.names(reaches="model"), "image_size"]
    inherited: dict[str, Any] = {}
    for part in components.parts:
        if part.role == "model" or given.get(part.role) in (None, part.name, part.target):
            inherited |= {part.role: part.target, f"{part.role}_options": part.options}
    keeps_symmetry = "layer" in inherited or not (components.layer and components.takes_group)
    if source.symmetry and "symmetry" not in given and keeps_symmetry:
        inherited["symmetry"] = source.symmetry
        names += ["group_pooling"]
    if "layer" in inherited:
        names += ["num_transforms", "reduction"]
    if isinstance(given.get("dataset"), Dataset):
        names.remove("image_size")
    if "dataset" not in given:
        if source.config.dataset == "arrays":
            raise InputError(f"{folder} was trained on arrays; pass a dataset to continue it on")
        names += DataSettings.names()
        if "augment" not in given:
            names += AugmentationSettings.names()
        names += ["rotation", "translation"]
    inherited |= {name: stored[name] for name in names if name in stored}
    return inherited | dict(given) | {"init_from": folder}
