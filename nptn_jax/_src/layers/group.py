"""Group convolution (Cohen and Welling, 2016), for quarter turns and for turns with flips."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from nptn_jax._src.errors import InputError, check_choice
from nptn_jax._src.layers.attributes import with_attributes
from nptn_jax._src.layers.initializers import uniform_start
from nptn_jax._src.layers.linen import ConvLike
from nptn_jax._src.layers.orbit import orbit
from nptn_jax._src.ops.best import first_max
from nptn_jax._src.transformations.groups import flips_and_turns, quarter_turns

GROUPS = {"p4": quarter_turns(), "p4m": flips_and_turns()}


@functools.cache
def _quotients(group: str) -> np.ndarray:
    """(g, h): the number of the element k for which g k = h."""
    with jax.ensure_compile_time_eval():
        moved = [element(jnp.arange(4).reshape(2, 2)) for element in GROUPS[group]]
        products = [[g(k).tolist() for k in moved] for g in GROUPS[group]]
    return np.array([[row.index(h.tolist()) for h in moved] for row in products])


class GroupConv(ConvLike):
    """A convolution that is equivariant to quarter turns ("p4"), or to those and flips ("p4m").

        y[p, g, n] = bias[n] + sum_h sum_m <patch(x[:, h, m], p), g(kernel[:, g^-1 h, m, n])>

    Images (B, H, W, M) are lifted to maps on the group (B, H, W, |group|, N), which later layers
    take. Turning the image turns these maps and permutes their group axis. A BatchNorm after it
    shares its statistics over that axis, as it must. See Cohen and Welling, "Group Equivariant
    Convolutional Networks", ICML 2016.

    It takes Conv's arguments, for a square window without groups or a mask, and is exact at every
    size and stride. `kernel` is (h, w, 1 or |group|, M, N).

    Attributes:
        group: "p4" or "p4m".
        pool: Whether to take the maximum over the group, which gives (B, H, W, N).
        implementation: None for XLA's convolution, or "cpu" for the NPTN's CPU kernel.
        centered: Where Conv's windows would lean to one side, as with a stride of 2 on an even
            size, they are centred, on the means of neighbouring pixels if need be. False places
            them as Conv does, which loses the symmetry.

    Example:
        >>> layer, x = GroupConv(2, (3, 3), pool=True), jnp.arange(25.0).reshape(1, 5, 5, 1)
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
        check_choice("group", self.group, GROUPS)
        elements, (*window, channels, features) = GROUPS[self.group], self._conv_shape(inputs)
        x = inputs[..., None, :] if inputs.ndim == 4 else inputs
        if x.ndim != 5 or (inputs.ndim == 5 and x.shape[3] != len(elements)):
            raise InputError(
                f"GroupConv takes (B, H, W, M) or (B, H, W, {len(elements)}, M), got {inputs.shape}"
            )
        if len(window) != 2 or self.feature_group_count != 1 or self.mask is not None:
            raise InputError("GroupConv needs a 2-D window, and takes no feature groups or mask")
        flat = (*window, x.shape[3] * channels, features)

        def init(key: jax.Array, shape: Any, dtype: Any) -> jax.Array:
            return self.kernel_init(key, flat, dtype).reshape(shape)

        kernel = self.param("kernel", init, (*window, *x.shape[3:], features), self.param_dtype)
        turned = orbit(kernel.reshape(flat), elements).reshape(*kernel.shape, -1)
        filters = [
            turned[..., g][:, :, sources if inputs.ndim == 5 else slice(None)]
            for g, sources in enumerate(_quotients(self.group))
        ]
        params = {"kernel": jnp.stack(filters, axis=-2).reshape(*flat[:-1], -1)}
        if (bias := self._bias()) is not None:
            params["bias"] = jnp.tile(bias, len(elements))
        y = self._plain_conv(jax.lax.collapse(x, 3), params, self.implementation)
        y = y.reshape(*y.shape[:3], len(elements), features)
        return first_max(y, 3) if self.pool else y


@with_attributes(label="p4, pooled", num_transforms=4, implementations=("cpu",))
def p4(*arguments: Any, implementation: str | None = None, **options: Any) -> GroupConv:
    """`--layer=p4`. Each layer pools over its turns, so that it fits any network."""
    options |= {"group": "p4", "pool": True, "implementation": implementation}
    return GroupConv(*arguments, **uniform_start() | options)


@with_attributes(label="p4m, pooled", num_transforms=8, implementations=("cpu",))
def p4m(*arguments: Any, implementation: str | None = None, **options: Any) -> GroupConv:
    """`--layer=p4m`."""
    options |= {"group": "p4m", "pool": True, "implementation": implementation}
    return GroupConv(*arguments, **uniform_start() | options)
