"""Why a network lost its symmetry, from the two arrays on either side of the break."""

from typing import Any

import numpy as np

from nptn_jax._src.analysis.tracing import Passage
from nptn_jax._src.layers import centering, nnx
from nptn_jax._src.layers.group import GroupConv
from nptn_jax._src.layers.orbit import TN
from nptn_jax._src.ops.geometry import resolve
from nptn_jax._src.transformations.groups import Group, group_of

FLATTEN = (
    "a flatten: each position or orientation gets weights of its own. Take the mean over H and W, "
    "after symmetry.group_pool on a group map"
)


def group_of_layer(module: Any) -> Group | None:
    if isinstance(module, GroupConv | nnx.GroupConv):
        return Group.named(vars(module)["group"])
    if isinstance(module, TN | nnx.TN):
        return group_of(module._elements() if isinstance(module, TN) else module.transformations)
    return None


def of_filters(module: Any, group: Group) -> str | None:
    """Why a layer's filters do not have the group, if they do not."""
    if isinstance(module, TN | nnx.TN) and np.max(vars(module)["kernel_size"]) == 1:
        return None
    if own := group_of_layer(module):
        return None if own.contains(group) else f"its group {own} does not contain {group}"
    is_layer = hasattr(module, "kernel_size") and hasattr(module, "kernel_dilation")
    if is_layer and np.max(module.kernel_size) > 1:
        return "its filters do not turn with the image. Use GroupConv or TN"
    return None


def _of_windows(module: Any, x: np.ndarray) -> str | None:
    """Why a convolution's windows are not centred on the image, if they are not."""
    names = ("kernel_size", "strides", "padding", "input_dilation", "kernel_dilation")
    if not all(hasattr(module, name) for name in names) or np.size(module.kernel_size) != 2:
        return None
    maps = np.zeros((0, *x.shape[1:3], 1), np.float32)
    _, found = resolve(maps, tuple(module.kernel_size), **centering.geometry_of(module))  # type: ignore[arg-type]
    if len(set(found.strides)) > 1 or len(set(found.dilation)) > 1:
        return "its strides or dilations differ between H and W"
    for axis, (low, high) in enumerate(found.padding):
        side, stride = found.input_shape[axis], found.strides[axis]
        if stride > 1 and (side + 2 * low - found.extent[axis]) % stride:
            return (
                f"a stride of {stride} on a side of {side}, {'an even size, ' * (1 - side % 2)}"
                "which leaves its windows nearer one end. GroupConv and TN centre theirs"
            )
        if low != high or found.padding[0] != found.padding[1]:
            return f"its padding {found.padding} is not the same on all sides"
    return None


def _of_shapes(before: tuple[int, ...], after: tuple[int, ...]) -> str:
    change = f"from {before[1:]} to {after[1:]}"
    if len(before) == len(after) == 5 and after[3] != before[3]:
        return f"pooling the group's axis, {change}, as Flax's pooling does. Use symmetry.max_pool"
    if len(before) >= 4 and len(after) >= 4 and after[1:3] != before[1:3]:
        if 2 * after[1] <= before[1] + 1:
            return (
                f"a stride or pooling, {change}, whose windows are nearer one end, as with a "
                "stride on an even size or a dropped last row. Use symmetry.max_pool or avg_pool"
            )
        return f"padding, cropping or resizing, {change}, that is not the same on all sides"
    if len(before) >= 4 and len(after) < 4:
        return (
            "a stride, pooling or crop before the mean whose windows are nearer one end, as Flax's "
            "pooling is on an odd side. Use symmetry.max_pool or avg_pool"
        )
    return "it treats positions or orientations differently, as a position embedding does"


def cause(before: Passage, after: Passage, in_order: bool, group: Group) -> str:
    """`in_order` says that `before` is still a map or an invariant, and not just their values."""
    x = before.value
    if not in_order:
        return (
            FLATTEN
            if x.ndim < 4
            else "it mixes or scales channels that hold orientations or positions"
        )
    if before.is_input and before.name == after.name and not after.is_input:
        causes = [of_filters(after.module, group)]
        causes += [_of_windows(after.module, x)] if x.ndim >= 4 else []
        if any(causes):
            return "; and ".join(filter(None, causes))
    return _of_shapes(x.shape, after.value.shape)
