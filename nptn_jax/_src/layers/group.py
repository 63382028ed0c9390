"""Group convolution (Cohen and Welling, 2016), for any number of turns, with or without flips."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.typing import Initializer

from nptn_jax._src.errors import InputError
from nptn_jax._src.layers import centering
from nptn_jax._src.layers.attributes import with_attributes
from nptn_jax._src.layers.conv import IMPLEMENTATIONS, apply_conv
from nptn_jax._src.layers.initializers import uniform_start
from nptn_jax._src.layers.linen import ConvLike
from nptn_jax._src.ops.best import first_max
from nptn_jax._src.transformations.groups import Group


def kernel_shape(layer: Any, conv_shape: Sequence[int], lift: bool) -> tuple[int, ...]:
    """(h, w, 1 or |group|, M, N). Refuses the options that a group convolution cannot have."""
    group, (*window, inputs, outputs) = Group.named(layer.group), conv_shape
    if len(window) != 2 or layer.feature_group_count != 1 or layer.mask is not None:
        raise InputError("GroupConv needs a 2-D window, and takes no feature groups or mask")
    if lift or window != [1, 1]:  # On group maps, a 1x1 window still mixes the orientations.
        group.check_window(window)
    return (*window, 1 if lift else len(group), inputs, outputs)


def as_for_a_conv(kernel_init: Initializer, group: str) -> Initializer:
    """Calls `kernel_init` with a Conv's shape, and makes up for the part that cannot be steered."""

    def draw(key: jax.Array, shape: Any, dtype: Any) -> jax.Array:
        *window, orientations, inputs, outputs = shape
        kept = np.trace(Group.named(group).matrices(window)[0]) / math.prod(window)
        drawn = kernel_init(key, (*window, orientations * inputs, outputs), dtype)
        return drawn.reshape(shape) / math.sqrt(kept)

    def init(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        if isinstance(key, jax.core.Tracer):
            return draw(key, shape, dtype)
        # It runs once, and optimising the random numbers' code would take over a second.
        quickly = {"xla_backend_optimization_level": 0}
        return jax.jit(lambda key: draw(key, shape, dtype), compiler_options=quickly)(key)

    return init


def _filters(kernel: jax.Array, group: Group) -> jax.Array:
    """The kernel (h, w, S, M, N) in each orientation, as a Conv's (h, w, S * M, |group| * N)."""
    *window, sources, inputs, _ = kernel.shape
    turns = jnp.asarray(group.matrices(window), kernel.dtype)
    turned = jnp.einsum(
        "gpq,qkmn->gpkmn", turns, jax.lax.collapse(kernel, 0, 2), precision="highest"
    )
    if sources > 1:
        reorder = jnp.asarray(np.eye(sources)[group.quotients], kernel.dtype)
        turned = jnp.einsum("ghk,gpkmn->gphmn", reorder, turned, precision="highest")
    return jnp.moveaxis(turned, 0, 3).reshape(*window, sources * inputs, -1)


def group_convolution(
    layer: Any, inputs: jax.Array, kernel: jax.Array, bias: jax.Array | None, centered: bool
) -> jax.Array:
    """The output of a linen or NNX `GroupConv`."""
    group, (*window, sources, channels, features) = Group.named(layer.group), kernel.shape
    if (
        inputs.shape[3:] not in ((sources, channels), (channels,) * (sources == 1))
        or inputs.ndim < 4
    ):
        raise InputError(
            f"GroupConv of {group} takes images (B, H, W, M) or group maps (B, H, W, {len(group)}, "
            f"M), got {inputs.shape}"
        )
    x, geometry = jax.lax.collapse(inputs, 3), centering.geometry_of(layer)
    if centered:
        x, geometry = centering.centered(x, window, geometry)
    params = {"kernel": _filters(kernel, group)}
    params |= {} if bias is None else {"bias": jnp.tile(bias, len(group))}
    y = apply_conv(layer, x, geometry, params)
    y = y.reshape(*y.shape[:3], len(group), features)
    return first_max(y, 3) if layer.pool else y


class GroupConv(ConvLike):
    """A convolution that is equivariant to a group of turns, or of turns and flips.

        y[p, g, n] = bias[n] + sum_h sum_m <patch(x[:, h, m], p), g(kernel[:, g^-1 h, m, n])>

    Images (B, H, W, M) are lifted to group maps (B, H, W, |group|, N), which later layers take.
    Turning the image turns these maps and permutes their group axis. See Cohen and Welling, "Group
    Equivariant Convolutional Networks", ICML 2016.

    It takes Conv's arguments, for a square window without groups or a mask. At quarter turns and
    flips it is exact, at every size and stride. `kernel` is (h, w, 1 or |group|, M, N).

    Attributes:
        group: "cN" for N angles, or "dN" for those with and without a flip. "p4" is "c4", and
            "p4m" is "d4". Unless N is 1, 2 or 4, only the kernel's steerable part is used, and a
            window of k pixels serves up to 4 (k - 1) angles.
        pool: Whether to take the maximum over the group, which gives (B, H, W, N).
        implementation: As in `Maxout`.
        centered: Where Conv's windows would lean to one side, as with a stride of 2 on an even
            size, they are centred, on the means of neighbouring pixels if need be. False places
            them as Conv does, which loses the symmetry.

    Example:
        >>> layer = GroupConv(2, (3, 3), group="c8", pool=True)
        >>> x = jnp.arange(25.0).reshape(1, 5, 5, 1)
        >>> y, variables = layer.init_with_output(jax.random.key(0), x)
        >>> turned = layer.apply(variables, jnp.rot90(x, axes=(1, 2)))
        >>> bool(jnp.allclose(turned, jnp.rot90(y, axes=(1, 2)), atol=1e-4))
        True
    """

    group: str = dataclasses.field(default="p4", kw_only=True)
    pool: bool = dataclasses.field(default=False, kw_only=True)
    implementation: str | None = dataclasses.field(default=None, kw_only=True)
    centered: bool = dataclasses.field(default=True, kw_only=True)

    def _is_centered(self) -> bool:
        return self.centered

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        shape = kernel_shape(self, self._conv_shape(inputs), lift=inputs.ndim == 4)
        init = as_for_a_conv(self.kernel_init, self.group)
        kernel = self.param("kernel", init, shape, self.param_dtype)
        return group_convolution(self, inputs, kernel, self._bias(), self._is_centered())


@with_attributes(label="p4, pooled", num_transforms=4, implementations=IMPLEMENTATIONS)
def p4(*arguments: Any, implementation: str | None = None, **options: Any) -> GroupConv:
    """`--layer=p4`. Each layer pools over its turns, so that it fits any network."""
    options |= {"group": "p4", "pool": True, "implementation": implementation}
    return GroupConv(*arguments, **uniform_start() | options)


@with_attributes(label="p4m, pooled", num_transforms=8, implementations=IMPLEMENTATIONS)
def p4m(*arguments: Any, implementation: str | None = None, **options: Any) -> GroupConv:
    """`--layer=p4m`."""
    options |= {"group": "p4m", "pool": True, "implementation": implementation}
    return GroupConv(*arguments, **uniform_start() | options)
