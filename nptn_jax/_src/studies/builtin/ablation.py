"""Why the NPTN is behind on CIFAR-10: which layer loses, and whether the optimiser matters."""

from typing import Any

from nptn_jax._src.studies.builtin import networks
from nptn_jax._src.studies.study import Claim, Study


def _one_nptn_layer(position: str, channels: int, other: int) -> dict[str, Any]:
    """The width keeps about the ConvNet's 912 filters."""
    label = f"NPTN in the {position} layer only ({channels} channels)"
    options = {"single_filter_layers": [other]}
    return {"label": label, "layer": "nptn", "channels": channels, "model_options": options}


_NETWORKS = networks.variants(48, 3) | {
    "maxout_16_3": networks.controls(48)["maxout_16_3"],
    "first_only": _one_nptn_layer("first", 36, other=2),
    "second_only": _one_nptn_layer("second", 18, other=1),
    "conv_16": networks.variants(16)["conv"],
}
_ADAMW = {"optimizer": "adamw", "schedule": "cosine", "warmup_epochs": 0.5}

# SGD keeps the paper's rate. Only AdamW's is tuned.
_WITH_SGD = {name: network | {"learning_rate": 0.1} for name, network in _NETWORKS.items()}
_WITH_ADAMW = {
    f"{name}_adamw": _NETWORKS[name] | _ADAMW | {"label": f"{_NETWORKS[name]['label']}, AdamW"}
    for name in ("conv", "first_only")
}
_QUESTION = "Our ablation: an NPTN in the first layer only beats the ConvNet"

study = Study(
    name="ablation",
    title="CIFAR-10 ablation",
    metric="loss",
    part="validation",
    settings={
        "dataset": "cifar10",
        "validation_fraction": 0.1,
        "eval_every": 5,
        "batch_statistics": "running",
    },
    variants=_WITH_SGD | _WITH_ADAMW,
    conditions={"standard": {"label": "CIFAR-10"}},
    tune={"learning_rate": [3e-3, 1e-2, 3e-2]},
    tune_epochs=5,
    presets={"cpu": (15, 3), "paper": (300, 5)},
    claims=[
        Claim(f"{_QUESTION} with SGD", ["first_only"], ["standard"]),
        Claim(f"{_QUESTION} with AdamW", ["first_only_adamw"], ["standard"], "conv_adamw"),
    ],
)
