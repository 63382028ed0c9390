"""Reads pretrained weights from the model hub or a folder: DINOv2, or timm's ResNets."""

import dataclasses
import functools
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.config import MAX_IMAGE_SIDE
from nptn_jax._src.data.preparation import FILTERS
from nptn_jax._src.errors import InputError, check_count, check_number
from nptn_jax._src.names import USUAL_WEIGHTS

Arrays = dict[tuple[str, ...], np.ndarray]  # by (collection, *modules, name), as Flax has them
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# By our model's option: its name in a config.json of transformers, and its value if that has none.
_DINOV2_SIZES = {
    "width": ("hidden_size", 768),
    "blocks": ("num_hidden_layers", 12),
    "heads": ("num_attention_heads", 12),
    "patch": ("patch_size", 14),
}
_USUAL_MEGABYTES = 88
_ARCHITECTURES = ("resnet18", "resnet34", "resnet50")
_VARIABLES = {
    "running_mean": ("batch_stats", "mean"),
    "running_var": ("batch_stats", "var"),
    "bias": ("params", "bias"),
}


class Unavailable(InputError):
    """Weights are neither in the cache, nor to be had from the model hub."""


def source_name(given: Any) -> str:
    """Returns a folder's absolute path, or else the name on the hub."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"pretrained must be a name on the model hub or a folder, got {given!r}")
    if (folder := files.absolute(given)).is_dir():
        return str(folder)
    if not isinstance(given, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", given):
        raise InputError(
            f"pretrained must be a folder, or a name such as {USUAL_WEIGHTS}; got {given!r}"
        )
    return given


def _file(source: str, name: str) -> Path:
    if os.path.isabs(source):
        if not Path(source, name).is_file():
            raise InputError(f"the pretrained folder {source} has no {name}")
        return Path(source, name)
    return _from_the_hub(source, name)


@functools.cache
def _from_the_hub(source: str, name: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(source, name))
    except Exception as error:  # The hub's client raises many types.
        raise Unavailable(
            f"{source} is no folder, and its {name} could not be had from the model hub: {error}"
        ) from error


def fetch(source: str) -> None:
    """Makes sure that the weights are at hand, and says so first if that takes a download."""
    import huggingface_hub

    is_folder = os.path.isabs(source)
    if not is_folder and not huggingface_hub.try_to_load_from_cache(source, "model.safetensors"):
        size = f" ({_USUAL_MEGABYTES} MB)" if source == USUAL_WEIGHTS else ""
        print(
            f"Downloading {source}{size} from the Hugging Face hub, once. To do without it, give "
            "--pretrained=none.",
            file=sys.stderr,
        )
    describe(source)
    _file(source, "model.safetensors")


def _unsupported(source: str, reason: str) -> InputError:
    return InputError(
        f"{source} is not supported: {reason}. Use DINOv2, such as {USUAL_WEIGHTS}, or timm's "
        f"{', '.join(_ARCHITECTURES)}, such as timm/resnet18.a1_in1k"
    )


@dataclasses.dataclass(frozen=True)
class Description:
    """What a config.json says of a network and of the images that it takes.

    Attributes:
        architecture, options: Our model's name, and its arguments.
        mean, deviation: Of each channel, on the scale 0 to 255.
        image_size: The side that it was made for.
        small_image_size: The side at which it is fine-tuned on the built-in sets.
        filter, crop: As in `Preparation`.
    """

    architecture: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    image_size: int
    filter: str
    crop: float
    small_image_size: int = 64
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def _describe_dinov2(source: str, config: Mapping[str, Any], path: Path) -> Description:
    usual = {"num_channels": 3, "hidden_act": "gelu", "qkv_bias": True}
    for name in (name for name in usual if config.get(name, usual[name]) != usual[name]):
        raise _unsupported(source, f"its {name} is {config[name]}")
    with files.damaged(path):
        options: dict[str, Any] = {
            option: check_count(name, config.get(name, value), 1, 8192)
            for option, (name, value) in _DINOV2_SIZES.items()
        }
        patch = options["patch"]
        options["grid"] = check_count("image_size", config.get("image_size", 224), patch) // patch
        options["mlp_ratio"] = check_number("mlp_ratio", config.get("mlp_ratio", 4), 0)
        options["epsilon"] = check_number("layer_norm_eps", config.get("layer_norm_eps", 1e-6), 0)
        options["swiglu"] = bool(config.get("use_swiglu_ffn"))
    mean, deviation = (
        tuple(255 * v for v in each) for each in (_IMAGENET_MEAN, _IMAGENET_DEVIATION)
    )
    return Description("dinov2", mean, deviation, 16 * patch, "bicubic", 0.875, 8 * patch, options)


def describe(source: str) -> Description:
    path = _file(source, "config.json")
    with files.damaged(path):
        config = dict(json.loads(path.read_bytes()))
    if config.get("model_type") == "dinov2":
        return _describe_dinov2(source, config, path)
    if not {"architecture", "pretrained_cfg"} <= config.keys():
        kind = config.get("model_type") or config.get("architectures") or "another library"
        raise _unsupported(source, f"it is a model of {kind}")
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


def _from_timm(key: str, array: np.ndarray) -> Arrays:
    module, _, name = key.rpartition(".")
    if name == "num_batches_tracked":
        return {}
    collection, name = _VARIABLES.get(name, ("params", "kernel" if array.ndim > 1 else "scale"))
    array = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
    return {(collection, "head" if module == "fc" else module.replace(".", "_"), name): array}


def _from_dinov2(key: str, array: np.ndarray) -> Arrays:
    """A classifier that transformers put on top is passed over, and so is the token for masking."""
    *modules, name = key.removeprefix("dinov2.").split(".")
    if name == "mask_token" or modules in ([], ["classifier"]):
        return {}
    if modules == ["embeddings"]:
        return {("params", name, "embedding"): array[0]}
    block = ["_".join(modules[1:3])] if modules[0] == "encoder" else []
    if name == "lambda1":
        return {("params", *block, modules[-1]): array}
    if name == "weight":
        name = "kernel" if array.ndim > 1 else "scale"
    # The convolution that cuts the image into patches is a dense layer on each patch.
    array = array.transpose(2, 3, 1, 0).reshape(-1, len(array)) if array.ndim == 4 else array.T
    return {("params", *block, modules[-1], name): array}


def variables(source: str) -> Arrays:
    """Returns the weights with Flax's names and order of axes. The runs of a study share them."""
    path = _file(source, "model.safetensors")
    status = path.stat()
    return _read(source, path, describe(source).architecture, (status.st_size, status.st_mtime_ns))


@functools.lru_cache(maxsize=2)
def _read(source: str, path: Path, architecture: str, _version: object) -> Arrays:
    import safetensors.numpy

    try:
        tensors = safetensors.numpy.load_file(path)
    except (TypeError, AttributeError) as error:  # NumPy has no such type of number.
        raise _unsupported(source, f"its numbers cannot be read ({error})") from error
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    convert, found = _from_dinov2 if architecture == "dinov2" else _from_timm, {}
    for key, tensor in tensors.items():
        if not np.isfinite(tensor).all():
            raise InputError(f"{path} is damaged: {key} is not finite")
        for place, array in convert(key, tensor).items():
            found[place] = np.ascontiguousarray(array, np.float32)
    return found
