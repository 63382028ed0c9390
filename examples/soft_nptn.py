"""Does a soft maximum over each node's filters beat the hard one?

nptn study soft_nptn:study --workdir=runs/soft    # in this folder
"""

from typing import Any

import jax
from flax import linen as nn

import nptn_jax


class SoftNPTN(nn.Module):
    """A layer is called like Conv. This one pools each node's responses by log-sum-exp."""

    features: int
    kernel_size: tuple[int, int]
    strides: int = 1
    padding: Any = "SAME"
    use_bias: bool = True
    dtype: Any = None
    num_transforms: int = 3  # --num_transforms sets it, since it has that name
    temperature: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (*self.kernel_size, x.shape[-1], self.features, self.num_transforms)
        kernel = self.param("kernel", nn.initializers.lecun_normal((0, 1, 2), 3, 4), shape)
        bias = self.param("bias", nn.initializers.zeros, shape[-3:]) if self.use_bias else None
        x, kernel, bias = nn.dtypes.promote_dtype(x, kernel, bias, dtype=self.dtype)
        geometry: dict[str, Any] = {"strides": self.strides, "padding": self.padding}
        responses = nptn_jax.nptn_responses(x, kernel, bias, **geometry)  # (B, h, w, M, N, G)
        pooled = self.temperature * jax.nn.logsumexp(responses / self.temperature, axis=-1)
        return pooled.sum(axis=-2)


class SmallNet(nn.Module):
    """A network is handed its layer and the number of classes, and is told whether it trains."""

    layer: Any
    num_classes: int
    width: int = 8

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for features in (self.width, 16):
            x = self.layer(features, (5, 5), strides=2)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        x = nn.Dropout(0.2, deterministic=not train)(x.reshape(x.shape[0], -1))
        return nn.Dense(self.num_classes)(x)


study = nptn_jax.Study(
    name="soft",
    title="Soft and hard maxima on rotated digits",
    settings={"model": SmallNet, "rotation": 90, "optimizer": "adamw", "epochs": 4},
    variants={
        "conv": {"layer": "conv", "model_options": {"width": 24}},  # as many filters
        "nptn": {"layer": "nptn"},
        "soft": {"layer": SoftNPTN, "layer_options": {"temperature": 0.5}},
    },
    conditions={"small": {"train_examples": 500}, "all": {}},
    baseline="conv",
    seeds=3,
    tune={"learning_rate": [3e-3, 1e-2]},
)

if __name__ == "__main__":
    print(nptn_jax.run_study(study, "runs/soft"))
