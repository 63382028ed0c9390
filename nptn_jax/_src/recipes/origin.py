"""Loads the weights that a run starts from: those of `init_from`, or of `pretrained`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from nptn_jax._src import files
from nptn_jax._src.config import Config
from nptn_jax._src.data.preparation import Preparation
from nptn_jax._src.errors import InputError
from nptn_jax._src.layers.convert import repeated
from nptn_jax._src.models.components import Components
from nptn_jax._src.models.network import Network, Variables
from nptn_jax._src.names import LAYERS
from nptn_jax._src.recipes import pretrained
from nptn_jax._src.runs import checkpoints, examples
from nptn_jax._src.runs.run import Run, load_run
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.runs.trained_images import TrainedImages

Path = tuple[str, ...]
_TAKE_A_CONVOLUTIONS_WEIGHTS = ("conv", "nptn", "maxout")
# Images are small if their side is at most this share of the side that the weights were made for.
_SMALL_SHARE = 2 / 3


@dataclasses.dataclass(frozen=True)
class Origin:
    """Holds the first weights by path, and describes the images that they expect.

    `run` is None for pretrained weights.
    """

    name: str
    arrays: Mapping[Path, np.ndarray]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    preparation: Preparation
    trained: TrainedImages = TrainedImages()
    run: Run | None = None

    @functools.cached_property
    def checksum(self) -> str:
        return checkpoints.digest({".".join(k): array for k, array in self.arrays.items()})[:16]

    def frozen_side(self, original_sizes: np.ndarray) -> int:
        """Chooses the side for a frozen network: half its own for images (N, 2) that are small.

        That takes a quarter of the time, and small images have no more detail to show.
        """
        side = self.preparation.shape[0]
        return side // 2 if np.median(original_sizes.max(axis=1)) <= _SMALL_SHARE * side else side

    def preparation_for(self, own: Preparation, image_size: int | None) -> Preparation:
        """Adapts the preparation that the data would have by itself. No channel of it is dropped.

        Images are cropped only if `own` asks for that, and then as far as the weights expect.
        """
        size = (image_size, image_size) if image_size else self.preparation.shape[:2]
        channels, theirs = own.shape[-1], len(self.mean)
        if channels != theirs != 1 and (channels, theirs) != (1, 3):
            raise InputError(
                f"{self.name} takes images of {theirs} channels, and these have {channels}. Choose "
                f"{theirs} of them, or train from scratch"
            )
        shape, crop = (*size, max(channels, theirs)), own.crop and (self.preparation.crop or 1.0)
        return dataclasses.replace(own, shape=shape, filter=self.preparation.filter, crop=crop)


def origin_of(config: Config, code: Components, data_dir: files.PathLike | None) -> Origin | None:
    if config.init_from:
        given = {c.role: functools.partial(c.target, **c.options) for c in code.parts}
        run = load_run(config.init_from, **given)
        arrays, spec = traverse_util.flatten_dict(run.variables), run.spec
        trained = examples.trained_on(run, data_dir)
        return Origin(
            str(run.workdir), arrays, spec.mean, spec.deviation, spec.preparation, trained, run
        )
    if not config.pretrained:
        return None
    weights = pretrained.describe(config.pretrained)
    if weights.architecture != code.model.name:
        raise InputError(
            f"{config.pretrained} holds a {weights.architecture}, not a {code.model.name}"
        )
    _check_layer(config.pretrained, "conv", code)
    side, arrays = weights.image_size, pretrained.variables(config.pretrained)
    preparation = Preparation((side, side, 3), filter=weights.filter, crop=weights.crop)
    return Origin(config.pretrained, arrays, weights.mean, weights.deviation, preparation)


def _check_layer(name: str, theirs: str | None, code: Components) -> None:
    layer = code.layer.name if code.layer else theirs
    if theirs == "conv" and layer in LAYERS and layer not in _TAKE_A_CONVOLUTIONS_WEIGHTS:
        raise InputError(
            f"{name} holds free convolutions, and the filters of the layer {layer} are tied or "
            f"arranged otherwise. Choose one of {', '.join(_TAKE_A_CONVOLUTIONS_WEIGHTS)}"
        )


def _head(network: Network) -> set[Path]:
    """Returns the paths of the variables whose shapes depend on the number of classes."""
    model = network.components.model
    options = {name: value for name, value in model.options.items() if name != "num_classes"}
    wider = dataclasses.replace(
        network,
        components=dataclasses.replace(
            network.components, model=dataclasses.replace(model, options=options)
        ),
        num_classes=network.num_classes + 1,
    )
    one, other = (traverse_util.flatten_dict(n.variable_shapes) for n in (network, wider))
    return {path for path in one if one[path].shape != other[path].shape}


def _converted(name: str, shape: tuple[int, ...], old: Mapping[str, Any], has_bias: bool) -> Any:
    """Converts a convolution's parameter for a layer with G filters that computes the same.

    Returns None if `old` has nothing that converts to this name and shape.
    """
    if name in ("kernel", "bias") and np.shape(old.get(name, 0)) == shape[:-1] != ():
        return repeated(old[name], shape[-1])
    if name == "filter_bias" and np.shape(old.get("kernel", 0))[-2:] == shape[:2]:
        bias = old["bias"] if "bias" in old and not has_bias else np.zeros(shape[1], np.float32)
        return np.broadcast_to(bias[None, :, None] / shape[0], shape)
    return None


def _in_colour(run: Run, channels: int) -> dict[Path, Any]:
    """Widens a grey run's variables to more channels. On grey images they compute the same."""
    wider = dataclasses.replace(run.predictor.network, image_shape=(*run.image_shape[:2], channels))
    shapes = traverse_util.flatten_dict(wider.variable_shapes)
    arrays = traverse_util.flatten_dict(run.variables)
    for path, array in arrays.items():
        changed = [(a, b) for a, b in zip(array.shape, shapes[path].shape, strict=True) if a != b]
        if changed not in ([], [(1, channels)]):
            raise InputError(
                f"{run.workdir} takes grey images, and its {'.'.join(path)} cannot be widened to "
                f"the {channels} channels of these. Make them grey, or train from scratch"
            )
        summed = changed and run.config.reduction == "sum" and (array.ndim > 1 or path[-1] == "mix")
        arrays[path] = np.broadcast_to(array / channels if summed else array, shapes[path].shape)
    return arrays


def _at_our_paths(origin: Origin, spec: RunSpec) -> tuple[Mapping[Path, Any], bool]:
    """Returns the origin's variables under this network's paths, and whether its head fits."""
    if (run := origin.run) is None:
        head = np.shape(origin.arrays.get(("params", "head", "bias"), ()))
        return origin.arrays, head == (len(spec.class_names),) == (1000,)  # ImageNet's classes
    _check_layer(origin.name, run.config.layer, spec.network.components)
    same_channels = run.image_shape[-1] == spec.image_shape[-1]
    given = origin.arrays if same_channels else _in_colour(run, spec.image_shape[-1])
    # Linen names modules after their classes, so those of another layer are matched by order.
    ours, theirs = spec.network.modules_in_order(), run.predictor.network.modules_in_order()
    places = dict(zip(theirs, ours, strict=True)) if len(ours) == len(theirs) else {}
    arrays = {(k[0], *places.get(k[1:-1], k[1:-1]), k[-1]): array for k, array in given.items()}
    return arrays, run.class_names == spec.class_names


def taken_over(origin: Origin, spec: RunSpec) -> Variables:
    """Returns the origin's variables in this network, with zeros for any that it lacks."""
    zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), spec.network.variable_shapes)
    return starting_variables(origin, spec, zeros)


def starting_variables(origin: Origin, spec: RunSpec, fresh: Variables) -> Variables:
    """Returns the origin's variables, fitted to this network. New classes get a `fresh` head."""
    if spec.config.method and spec.config.method != (origin.run and origin.run.config.method):
        if origin.run and origin.run.config.method:
            raise InputError(f"{origin.name} has another method, {origin.run.config.method}")
        plain = dataclasses.replace(spec.network.components, method=None)
        spec = dataclasses.replace(spec.with_settings(method=None), components=plain)
        inner = {name: values.get("network", {}) for name, values in fresh.items()}
        inner = starting_variables(origin, spec, inner)
        return {k: v | {"network": inner[k]} if inner[k] else v for k, v in fresh.items()}
    config, arrays = spec.config, traverse_util.flatten_dict(fresh)
    given, same_classes = _at_our_paths(origin, spec)
    misfit = f"{origin.name} does not fit this network"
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
