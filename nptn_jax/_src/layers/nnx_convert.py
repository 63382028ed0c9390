"""`nnx.convert`: swaps an NNX model's convolutions for NPTNs that compute the same."""

import math
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.layers.convert import repeated
from nptn_jax._src.layers.nnx import NPTN
from nptn_jax._src.layers.sharding import extended_metadata

_KEPT = (
    *("in_features", "out_features", "kernel_size", "strides", "padding", "input_dilation"),
    *("kernel_dilation", "feature_group_count", "dtype", "param_dtype", "precision"),
    *("use_bias", "preferred_element_type"),
)


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path)) or "the model"


def _repeated(kernel: Any, count: int) -> Any:
    """The variable with an axis of `count` copies. Its type, metadata and sharding stay."""
    value = kernel.get_raw_value()
    copies = repeated(value, count)
    if isinstance(sharding := getattr(value, "sharding", None), jax.NamedSharding):
        copies = jax.device_put(copies, sharding)
    metadata = extended_metadata(kernel.get_metadata(), value.ndim)
    return type(kernel).from_metadata(copies, metadata)


def _nptn(conv: nnx.Conv, kernel: Any) -> NPTN:
    options = {name: getattr(conv, name) for name in _KEPT}
    layer = nnx.eval_shape(
        lambda: NPTN(**options, num_transforms=kernel.shape[-1], rngs=nnx.Rngs(0))
    )
    layer.kernel, layer.bias = kernel, conv.bias
    if conv.mask is not None:
        layer.mask = nnx.data(conv.mask)
    return layer


def convert(
    model: Any, *, num_transforms: int = 3, where: Callable[[tuple[Any, ...]], bool] | None = None
) -> Any:
    """A copy of an NNX model in which `nnx.Conv` layers are NPTNs that compute the same function.

    Each kernel is repeated G times. Shared layers and weights stay shared, and dtypes, masks and
    sharding are kept. Attention, `ConvTranspose` and subclasses of Conv are left alone.

    Args:
        model: An NNX module.
        num_transforms: G.
        where: Chooses Convs by their path of attribute names and indices. The default takes all
            but 1x1 layers, which on non-negative input would gain only idle weights.

    Example:
        >>> rngs = nnx.Rngs(0)
        >>> model = nnx.Sequential(*(nnx.Conv(3, 3, (k, k), rngs=rngs) for k in (3, 1)))
        >>> [type(layer).__name__ for layer in convert(model).layers]
        ['NPTN', 'Conv']
    """
    if not isinstance(model, nnx.Module):
        raise InputError(
            f"model must be an NNX module, got a {type(model).__name__}; for linen, see "
            "params_from_conv"
        )
    check_count("num_transforms", num_transforms)
    kernels: dict[int, tuple[Any, Any]] = {}  # old and new, by the old one's identity

    def swap(path: tuple[Any, ...], node: Any) -> Any:
        if type(node) is not nnx.Conv or not (
            where(path) if where else math.prod(node.kernel_size) > 1
        ):
            return node
        hooks = node.conv_general_dilated, node.promote_dtype
        if hooks != (jax.lax.conv_general_dilated, nnx.nn.dtypes.promote_dtype):
            raise InputError(
                f"{_name(path)} has its own conv_general_dilated or promote_dtype, which an NPTN "
                "cannot keep; leave it out with where="
            )
        if id(node.kernel) not in kernels:
            kernels[id(node.kernel)] = node.kernel, _repeated(node.kernel, num_transforms)
        return _nptn(node, kernels[id(node.kernel)][1])

    converted = nnx.recursive_map(swap, nnx.clone(model))
    if not kernels:
        raise InputError("the model has no nnx.Conv to convert; 1x1 layers need where=")
    for path, node in nnx.iter_graph(converted):
        if id(node) in kernels:
            raise InputError(
                f"{_name(path)} is shared with a Conv, and would come apart from it; leave that "
                "Conv out with where="
            )
    return converted
