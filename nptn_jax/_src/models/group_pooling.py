"""Makes any network invariant to a group, by pooling its features over the group.

A node of the paper pools its responses over a group, and so is invariant to it (Lemma 1). Here the
whole network before the last layer takes the node's place.
"""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from nptn_jax._src.errors import InputError
from nptn_jax._src.names import GROUP_MOVES
from nptn_jax._src.transformations.groups import Group

Array = TypeVar("Array", jax.Array, np.ndarray)
TEST_TIME = "test_time"  # the pooling that training does without


def copies_of(images: jax.Array, group: Group) -> jax.Array:
    """Returns (|group| * B, H, W, C): the images (B, H, W, C), moved by each element in turn."""
    if not group.moves_whole_pixels:
        raise InputError(
            f"features can be pooled only over {', '.join(GROUP_MOVES)}, which move whole pixels. "
            f"For {group}, choose the layer tn or the model group_resnet"
        )
    if group.angles == 4 and images.shape[1] != images.shape[2]:
        raise InputError(f"the symmetry {group} needs square images; set image_size, or use d2")
    return jnp.concatenate([jax.vmap(element)(images) for element in group.elements])


def pooled(by_copy: Array, pooling: str | None) -> Array:
    """Reduces the first axis by its maximum if `pooling` is "max", and else by its mean."""
    return by_copy.max(axis=0) if pooling == "max" else by_copy.mean(axis=0)


def by_copy(values: jax.Array, group: Group) -> jax.Array:
    """Splits what a network made of `copies_of` as (|group|, B, ...)."""
    return values.reshape(len(group), values.shape[0] // len(group), *values.shape[1:])


class GroupPooled(nn.Module):
    """Runs `network` on each of the group's copies of an image, and pools what its head gets.

    It has the network's own variables, under the same names, so any weights of the network fit.

    Attributes:
        head: The path of the network's last layer. If it is empty, the scores are averaged.
        takes_train_as: The name of the network's argument that says whether it trains, if any.
    """

    network: nn.Module
    group: Group
    pooling: str | None
    head: tuple[str, ...]
    takes_train_as: tuple[str, ...]

    def setup(self) -> None:
        nn.share_scope(self, self.network)

    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        def pool_before_the_head(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            module = context.module
            is_called = context.method_name == "__call__" and args and module.scope is not None
            if is_called and self.head and module.path == self.path + self.head:
                features = by_copy(args[0], self.group)
                # Every copy goes on with the pooled features, so the batch keeps its size.
                shared = jnp.broadcast_to(pooled(features, self.pooling), features.shape)
                args = shared.reshape(args[0].shape), *args[1:]
            return method(*args, **kwargs)

        mode = dict.fromkeys(self.takes_train_as, train)
        if train and self.pooling == TEST_TIME:
            return self.network(images, **mode)
        with nn.intercept_methods(pool_before_the_head):
            scores = self.network(copies_of(images, self.group), **mode)
        # The copies' scores are equal, unless dropout follows or something bypasses the head.
        return by_copy(scores, self.group).mean(axis=0)
