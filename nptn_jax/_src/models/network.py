"""Makes the model that a resolved config describes, and counts it."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util

from nptn_jax._src.errors import InputError
from nptn_jax._src.models.base import Classifier
from nptn_jax._src.models.capsnet import CapsNet
from nptn_jax._src.models.eth80 import Eth80Net
from nptn_jax._src.models.layer_choice import PaperLayer
from nptn_jax._src.models.resnet import ResNet
from nptn_jax._src.models.two_layer import TwoLayerNet

MAX_PARAMS = 10**9
MAX_ACTIVATIONS = 2**32


def build_model(config: Any, num_classes: int, axis_name: str | None = None) -> Classifier:
    layer = PaperLayer(config.layer, config.num_transforms, config.reduction, config.implementation)
    options = {"dtype": jnp.dtype(config.dtype), "axis_name": axis_name}
    if config.model == "resnet":
        return ResNet(layer, num_classes, depth=config.depth, widths=config.widths, **options)
    if config.model == "two_layer":
        return TwoLayerNet(layer, num_classes, config.channels, config.pool, **options)
    network = {"eth80": Eth80Net, "capsnet": CapsNet}[config.model]
    return network(layer, num_classes, config.channels, **options)


def init_variables(model: Classifier, seed: Any, image_shape: Sequence[int]) -> dict[str, Any]:
    variables = model.init(jax.random.key(seed), jnp.zeros((1, *image_shape)))
    return {"batch_stats": {}, **variables}


def count(config: Any, num_classes: int, image_shape: Sequence[int]) -> dict[str, int]:
    """The numbers of 2-D filters and of parameters. Refuses a model that is too large to build."""
    model = build_model(config, num_classes)
    params = jax.eval_shape(lambda: init_variables(model, 0, image_shape))["params"]
    copies = {"kernel": 1, "template": config.num_transforms}
    num_filters = sum(
        math.prod(leaf.shape[2:]) * copies.get(path[-1], 0)
        for path, leaf in traverse_util.flatten_dict(params).items()
        if leaf.ndim >= 4
    )
    num_params = sum(leaf.size for leaf in jax.tree.leaves(params))
    if max(num_params, num_filters) > MAX_PARAMS:
        raise InputError(
            f"the model has {num_params:,} parameters and {num_filters:,} filters, and the limit "
            f"is {MAX_PARAMS:,}; lower channels, widths, depth, num_transforms or image_size"
        )
    values = config.batch_size * math.prod(image_shape[:2]) * config.channels
    if values > MAX_ACTIVATIONS:
        raise InputError(
            f"the first layer gives {values:,} values a batch, and the limit is "
            f"{MAX_ACTIVATIONS:,}; lower batch_size, channels or image_size"
        )
    return {"num_filters": num_filters, "num_params": num_params}
