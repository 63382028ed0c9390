"""The choices of `--layer`, initialised as the experiments are."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
from flax import linen as nn

from nptn_jax._src.layers import transformations
from nptn_jax._src.layers.linen import NPTN
from nptn_jax._src.layers.maxout import Maxout
from nptn_jax._src.layers.orbit import TN
from nptn_jax._src.models import baseline_conv
from nptn_jax._src.models.base import uniform


@dataclasses.dataclass(frozen=True)
class PaperLayer:
    """Called like Conv. Weights and biases start uniform in +-1 / sqrt(fan-in)."""

    kind: str
    num_transforms: int = 1
    reduction: str = "sum"
    implementation: str | None = None

    def __call__(
        self, features: int, kernel_size: tuple[int, int], **options: Any
    ) -> Callable[[jax.Array], jax.Array]:
        return lambda x: self._module(x.shape[-1], features, kernel_size, options)(x)

    def _module(
        self, inputs: int, features: int, window: tuple[int, int], options: dict[str, Any]
    ) -> Any:
        init = uniform(
            1 / math.sqrt(math.prod(window) * (inputs if self.reduction == "sum" else 1))
        )
        options = options | {"kernel_init": init, "bias_init": init}
        if self.kind == "conv" and self.implementation == "cpu":
            return baseline_conv.FusedConv(features, window, **options)
        if self.kind == "conv":
            return nn.Conv(
                features, window, conv_general_dilated=baseline_conv.convolution, **options
            )
        if self.kind == "maxout":
            return Maxout(features, window, num_transforms=self.num_transforms, **options)
        options |= {"reduction": self.reduction, "implementation": self.implementation}
        if self.kind == "nptn":
            options |= {"use_filter_bias": options.get("use_bias", True), "use_bias": False}
            options |= {"filter_bias_init": init, "filter_spread": 1.0}
            return NPTN(features, window, num_transforms=self.num_transforms, **options)
        side = math.isqrt(self.num_transforms)
        if self.kind == "tn_shifts":  # The window grows; more padding keeps the output's size.
            margin = 0 if options["padding"] == "VALID" else options["padding"]
            options["padding"] = ((margin + (side - 1) // 2, margin + side // 2),) * 2
        chosen = {
            "tn_turns": transformations.quarter_turns(),
            "tn_flips_turns": transformations.flips_and_turns(),
            "tn_shifts": transformations.shifts(side),
            "tn_rotations": transformations.rotations(self.num_transforms),
        }
        return TN(features, window, transformations=chosen[self.kind], **options)
