"""Makes any network's BatchNorm and dropout compute the same on any number of devices."""

from typing import Any

import jax
from flax import linen as nn

DROPOUT = "nptn_jax_dropout"  # a stream of keys that is the same on all devices


def as_on_one_device(axis_name: str | None, ids: jax.Array) -> Any:
    """A context for a training step on the images `ids` (b,), this device's share of a batch."""

    def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        module: Any = context.module
        if context.method_name != "__call__":
            return method(*args, **kwargs)
        if isinstance(module, nn.BatchNorm) and axis_name and module.axis_name is None:
            assert module.scope is not None
            return module.clone(parent=module.scope.rewound(), axis_name=axis_name)(*args, **kwargs)
        if type(module) is nn.Dropout and args and "rng" not in kwargs and module.has_rng(DROPOUT):
            x, *others = args
            if x.shape[:1] == ids.shape and not {0, -x.ndim} & set(module.broadcast_dims):
                key = module.make_rng(DROPOUT)

                def one(image: jax.Array, number: jax.Array) -> jax.Array:
                    rng = jax.random.fold_in(key, number)
                    return method(image[None], *others, **kwargs, rng=rng)[0]

                return jax.vmap(one)(x, ids)
        return method(*args, **kwargs)

    return nn.intercept_methods(intercept)
