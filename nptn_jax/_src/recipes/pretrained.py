"""Reads timm's ResNet weights, from the model hub or a folder."""

import dataclasses
import importlib.util
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.config import MAX_IMAGE_SIDE
from nptn_jax._src.data.preparation import FILTERS
from nptn_jax._src.errors import InputError, check_count, check_number

IMAGE_SIZE_FOR_SMALL_SETS = 64
_ARCHITECTURES = ("resnet18", "resnet34", "resnet50")
_VARIABLES = {
    "running_mean": ("batch_stats", "mean"),
    "running_var": ("batch_stats", "var"),
    "bias": ("params", "bias"),
}


def source_name(given: Any) -> str:
    """A folder's absolute path, or else the name on the hub."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"pretrained must be a name on the model hub or a folder, got {given!r}")
    if (folder := files.absolute(given)).is_dir():
        return str(folder)
    if not isinstance(given, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", given):
        raise InputError(
            f"pretrained must be a folder, or a name such as timm/resnet18.a1_in1k; got {given!r}"
        )
    return given


def _file(source: str, name: str) -> Path:
    if os.path.isabs(source):
        if not Path(source, name).is_file():
            raise InputError(f"the pretrained folder {source} has no {name}")
        return Path(source, name)
    if importlib.util.find_spec("huggingface_hub") is None:
        raise InputError(f'downloading {source} needs an extra: pip install ".[pretrained]"')
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(source, name))
    except Exception as error:  # The hub's client raises many types.
        raise InputError(
            f"{source} is no folder, and its {name} could not be had from the model hub: {error}"
        ) from error


def _unsupported(source: str, reason: str) -> InputError:
    return InputError(
        f"{source} is not supported: {reason}. Use timm's {', '.join(_ARCHITECTURES)}, such as "
        "timm/resnet18.a1_in1k"
    )


@dataclasses.dataclass(frozen=True)
class Description:
    """From config.json. The mean and deviation are on the scale 0 to 255."""

    architecture: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    image_size: int
    filter: str
    crop: float


def describe(source: str) -> Description:
    path = _file(source, "config.json")
    with files.damaged(path):
        config = dict(json.loads(path.read_bytes()))
    if not {"architecture", "pretrained_cfg"} <= config.keys():
        kind = config.get("model_type") or config.get("architectures") or "another library"
        raise _unsupported(source, f"it is a model of {kind}, and only timm's weights can be read")
    if config["architecture"] not in _ARCHITECTURES:
        raise _unsupported(source, f"it holds a {config['architecture']}")
    with files.damaged(path):
        given: dict[str, Any] = {
            "input_size": [224],
            "interpolation": "bicubic",
            "crop_pct": 0.875,
        }  # timm's
        given |= config["pretrained_cfg"]
        mean, deviation = given["mean"], given["std"]
        channels = {len(mean), len(deviation)}
    if channels != {3}:
        raise _unsupported(source, "its images do not have three channels")
    if given["interpolation"] not in tuple(FILTERS):
        raise _unsupported(source, f"it resizes images by {given['interpolation']}")
    with files.damaged(path):
        return Description(
            str(config["architecture"]),
            tuple(255 * check_number("mean", value) for value in mean),
            tuple(255 * check_number("std", value, 0) for value in deviation),
            check_count("input_size", given["input_size"][-1], 1, MAX_IMAGE_SIDE),
            given["interpolation"],
            min(1, check_number("crop_pct", given["crop_pct"], 0)),
        )


def variables(source: str) -> dict[tuple[str, ...], np.ndarray]:
    """By (collection, module, name), with Flax's names and order of axes."""
    import safetensors.numpy

    path = _file(source, "model.safetensors")
    found: dict[tuple[str, ...], np.ndarray] = {}
    try:
        tensors = safetensors.numpy.load_file(path)
    except (TypeError, AttributeError) as error:  # NumPy has no such type of number.
        raise _unsupported(source, f"its numbers cannot be read ({error})") from error
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    for key, tensor in tensors.items():
        module, _, name = key.rpartition(".")
        if name == "num_batches_tracked":
            continue
        array = tensor.astype(np.float32)
        if not np.isfinite(array).all():
            raise InputError(f"{path} is damaged: {key} is not finite")
        collection, name = _VARIABLES.get(name, ("params", "kernel" if array.ndim > 1 else "scale"))
        array = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
        found[collection, "head" if module == "fc" else module.replace(".", "_"), name] = array
    return found
