"""Refuses a network that would train, and learn the wrong thing."""

from typing import Any

import jax
from flax import linen as nn

from nptn_jax._src.errors import InputError
from nptn_jax._src.layers.linen import NPTN
from nptn_jax._src.layers.maxout import Maxout
from nptn_jax._src.models.network import Network


def _refuse_norms_over_g(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
    """Flax's wrappers take a kernel's last axis for its features, and here that is G."""
    wrapper = context.module
    if context.method_name == "__call__" and isinstance(wrapper, nn.WeightNorm | nn.SpectralNorm):
        layer, axes = wrapper.layer_instance, getattr(wrapper, "feature_axes", -1)
        if isinstance(layer, NPTN | Maxout) and jax.tree.leaves(axes) == [-1]:
            raise InputError(
                f"{type(wrapper).__name__} would take the G axis of {type(layer).__name__}'s "
                "kernel for its features. Use nn.WeightNorm with feature_axes=(-2, -1)"
            )
    return method(*args, **kwargs)


def check_trainable(network: Network, normalizes_single_images: bool) -> None:
    if not all(code.is_ours for code in network.components.parts):
        with nn.intercept_methods(_refuse_norms_over_g):
            jax.eval_shape(lambda: network.init(0))
    if normalizes_single_images and (
        single := [p for p, n in network.batch_norms.items() if n == 1]
    ):
        raise InputError(
            f"with batch_size=1 the BatchNorm {'/'.join(single[0])} sees one value of each "
            "channel, so it passes nothing on and nothing is learned. Raise batch_size"
        )
