"""The parametric transformation layer: a node's filters are the orbit of one template."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn

from nptn_jax._src.errors import InputError
from nptn_jax._src.layers import common
from nptn_jax._src.layers.linen import ConvLike
from nptn_jax._src.layers.transformations import Transformation, quarter_turns


def orbit(template: jax.Array, transformations: Sequence[Transformation]) -> jax.Array:
    """Templates (*window, M, N) to filters (*window', M, N, G)."""
    filters = [transform(template) for transform in transformations]
    shapes = {f.shape for f in filters}
    if len(shapes) != 1 or filters[0].shape[-2:] != template.shape[-2:]:
        raise InputError(
            f"transformations must give filters of one shape (*window, M, N), but the template "
            f"{template.shape} gave {sorted(shapes)}. Turns need a square 2-D window."
        )
    return jnp.stack(filters, axis=-1)


class TN(ConvLike):
    """A transformation layer whose G filters are given transformations of one template w.

        y[p, n] = bias[n] + sum_m max_g <patch(x_m, p), g(template[:, m, n])>

    If the transformations are a unitary group, each node is invariant to them (the paper's
    Lemma 1). It takes Conv's arguments and runs on `nptn_conv`. The parameters are `template`
    (*window, M, N) and `bias` (N,). The output has a positive mean, so normalise it in deep nets.

    Attributes:
        transformations: Functions from templates (*window, M, N) to filters of one common shape.
            `nptn_jax.transformations` has the usual sets.
        reduction: "sum" or "mean", over input channels.
        implementation: As in `nptn_conv`.

    Example:
        >>> layer = TN(1, (3, 3), padding="VALID", transformations=quarter_turns())
        >>> patch = jnp.arange(9.0).reshape(3, 3, 1)
        >>> y, variables = layer.init_with_output(jax.random.key(0), patch)
        >>> bool(jnp.allclose(y, layer.apply(variables, jnp.rot90(patch))))
        True
    """

    transformations: Sequence[Transformation] = dataclasses.field(
        default=quarter_turns(), kw_only=True
    )
    reduction: str = dataclasses.field(default="sum", kw_only=True)
    implementation: str | None = dataclasses.field(default=None, kw_only=True)

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        template = self.param(
            "template", self.kernel_init, self._conv_shape(inputs), self.param_dtype
        )
        kernel = orbit(common.masked(template[..., None], self.mask)[..., 0], self.transformations)
        return common.convolve(self, inputs, kernel, None, self._bias())
