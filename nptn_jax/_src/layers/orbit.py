"""The parametric transformation layer: a node's filters are the orbit of one template."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from nptn_jax._src.errors import InputError
from nptn_jax._src.layers import common
from nptn_jax._src.layers.attributes import with_attributes
from nptn_jax._src.layers.initializers import uniform_start
from nptn_jax._src.layers.linen import ConvLike
from nptn_jax._src.ops.geometry import explicit_padding
from nptn_jax._src.transformations.base import Transformation
from nptn_jax._src.transformations.groups import (
    Element,
    Group,
    are_turns,
    elements_of,
    group_of,
    quarter_turns,
    shifts,
)


def orbit(template: jax.Array, transformations: Sequence[Element]) -> jax.Array:
    """Templates (*window, M, N) to filters (*window', M, N, G)."""
    if (group := group_of(transformations)) and not group.moves_whole_pixels:
        group.check_window(template.shape[:-2])
    filters = [transform(template) for transform in transformations]
    shapes = {f.shape for f in filters}
    if len(shapes) != 1 or filters[0].shape[-2:] != template.shape[-2:]:
        raise InputError(
            f"transformations must give filters of one shape (*window, M, N), but the template "
            f"{template.shape} gave {sorted(shapes)}. Turns need a square 2-D window."
        )
    return jnp.stack(filters, axis=-1)


def chosen_elements(
    transformations: Sequence[Element] | Transformation | None, group: str | None
) -> tuple[Element, ...]:
    if group is None:
        return quarter_turns() if transformations is None else elements_of(transformations)
    if transformations is not None:
        raise InputError("a TN takes a group or transformations, not both")
    return Group.named(group).elements


class TN(ConvLike):
    """A transformation layer whose G filters are given transformations of one template w.

        y[p, n] = bias[n] + sum_m max_g <patch(x_m, p), g(template[:, m, n])>

    If the transformations are a unitary group, each node is invariant to them (the paper's
    Lemma 1). It takes Conv's arguments and runs on `nptn_conv`. The parameters are `template`
    (*window, M, N) and `bias` (N,). The output has a positive mean, so normalise it in deep nets.

    Attributes:
        group: As in `GroupConv`. The default is the four quarter turns.
        transformations: In its place, functions from templates (*window, M, N) to filters of one
            common shape. `nptn_jax.transformations` has the usual sets. A geometric
            `Transformation` gives one filter for each of its amounts.
        reduction: "sum" or "mean", over input channels.
        implementation: As in `nptn_conv`.
        centered: As in `GroupConv`. It applies to the sets of turns and flips.

    Example:
        >>> layer = TN(1, (3, 3), padding="VALID", group="c8")
        >>> patch = jnp.arange(9.0).reshape(3, 3, 1)
        >>> y, variables = layer.init_with_output(jax.random.key(0), patch)
        >>> bool(jnp.allclose(y, layer.apply(variables, jnp.rot90(patch)), atol=1e-5))
        True
    """

    group: str | None = dataclasses.field(default=None, kw_only=True)
    transformations: Sequence[Element] | Transformation | None = dataclasses.field(
        default=None, kw_only=True
    )
    reduction: str = dataclasses.field(default="sum", kw_only=True)
    implementation: str | None = dataclasses.field(default=None, kw_only=True)
    centered: bool = dataclasses.field(default=True, kw_only=True)

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        self.param("template", self.kernel_init, self._conv_shape(inputs), self.param_dtype)
        filters, (x, geometry) = self._filter_sets(), self._placed(inputs)
        return common.convolve(self, x, *filters, self._bias(), geometry)

    def _elements(self) -> tuple[Element, ...]:
        return chosen_elements(self.transformations, self.group)

    def _is_centered(self) -> bool:
        return self.centered and np.size(self.kernel_size) == 2 and are_turns(self._elements())

    @nn.nowrap
    def _filter_sets(self) -> tuple[jax.Array, None]:
        template = nn.meta.unbox(self.get_variable("params", "template"))
        template = common.masked(template[..., None], self.mask)[..., 0]
        return orbit(template, self._elements()), None


@with_attributes(
    label="TN", num_transforms=lambda options: len(Group.named(options.get("group", "p4")))
)
def tn(
    features: int,
    kernel_size: int | Sequence[int],
    *arguments: Any,
    group: str = "p4",
    reduction: str = "sum",
    implementation: str | None = None,
    **options: Any,
) -> TN:
    """`--layer=tn`. A 1x1 window has no orientation, so it gets a single filter."""
    if np.max(kernel_size) == 1 and not Group.named(group).moves_whole_pixels:
        group = "c1"
    options |= {"group": group, "reduction": reduction, "implementation": implementation}
    return TN(features, kernel_size, *arguments, **uniform_start(reduction) | options)


@with_attributes(label="TN turns", num_transforms=4)
def tn_turns(
    *arguments: Any, reduction: str = "sum", implementation: str | None = None, **options: Any
) -> TN:
    """`--layer=tn_turns`."""
    return tn(*arguments, group="c4", reduction=reduction, implementation=implementation, **options)


@with_attributes(label="TN flips_turns", num_transforms=8)
def tn_flips_turns(
    *arguments: Any, reduction: str = "sum", implementation: str | None = None, **options: Any
) -> TN:
    """`--layer=tn_flips_turns`."""
    return tn(*arguments, group="d4", reduction=reduction, implementation=implementation, **options)


@with_attributes(label="TN rotations")
def tn_rotations(
    *arguments: Any,
    num_transforms: int = 8,
    reduction: str = "sum",
    implementation: str | None = None,
    **options: Any,
) -> TN:
    """`--layer=tn_rotations`."""
    options |= {"reduction": reduction, "implementation": implementation}
    return tn(*arguments, group=f"c{num_transforms}", **options)


@with_attributes(label="TN shifts")
def tn_shifts(
    *arguments: Any,
    num_transforms: int = 4,
    reduction: str = "sum",
    implementation: str | None = None,
    padding: Any = "SAME",
    **options: Any,
) -> TN:
    """`--layer=tn_shifts`. The window grows, and more padding keeps the output's size."""
    if (side := math.isqrt(num_transforms)) ** 2 != num_transforms:
        raise InputError(f"num_transforms must be a square for tn_shifts, got {num_transforms}")
    if padding == "VALID" or not isinstance(padding, str):
        pairs = explicit_padding(0 if padding == "VALID" else padding, 2)
        padding = tuple((low + (side - 1) // 2, high + side // 2) for low, high in pairs)
    options |= {"implementation": implementation, "padding": padding}
    options |= {"transformations": shifts(side), "reduction": reduction}
    return TN(*arguments, **uniform_start(reduction) | options)
