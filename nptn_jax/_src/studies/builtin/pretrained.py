"""Does pooling a pretrained network's features over turns and flips pay?"""

from typing import Any

from nptn_jax._src.names import USUAL_WEIGHTS
from nptn_jax._src.studies.builtin.real_images import DATASETS
from nptn_jax._src.studies.study import Claim, Study

_NETWORKS = {
    "resnet18": ("ResNet-18", "timm/resnet18.a1_in1k"),
    "dinov2": ("DINOv2", USUAL_WEIGHTS),
}
_DRAWS_BY_SIZE = {100: 5, 500: 5, 4000: 3}
_CONDITIONS: dict[str, dict[str, Any]] = {
    f"{data}_{model}_{count}": {
        "label": f"{data_label}, {model_label}, {count:,} images",
        "dataset": dataset,
        "model": model,
        "pretrained": weights,
        "train_examples": count,
        "seeds": draws,
    }
    for data, (data_label, dataset) in DATASETS.items()
    for model, (model_label, weights) in _NETWORKS.items()
    for count, draws in _DRAWS_BY_SIZE.items()
}
for _model, (_label, _) in _NETWORKS.items():  # All the training tiles allow only one draw.
    _CONDITIONS[f"histology_{_model}_4000"] |= {
        "label": f"Histology, {_label}, 4,039 images",
        "train_examples": None,
        "seeds": 1,
    }

_FROZEN = {"frozen": True, "image_size": 112}
_FINE_TUNED = {
    "seeds": 3,
    "conditions": [f"{data}_resnet18_500" for data in DATASETS],
    "eval_every": 10,
    "image_size": 64,
}


def _drawn(data: str) -> list[str]:
    """Lists a dataset's conditions that have several draws, and so can get a verdict."""
    return [k for k, v in _CONDITIONS.items() if k.startswith(data) and v["seeds"] > 1]


study = Study(
    name="pretrained",
    title="Symmetry on pretrained networks",
    metric="balanced_accuracy",
    settings={"balance": "weights"},
    variants={
        "plain": {"label": "No symmetry", **_FROZEN},
        "averaged": {
            "label": "Averaged over d4 at test time",
            **_FROZEN,
            "symmetry": "d4",
            "group_pooling": "test_time",
        },
        "pooled": {"label": "Pooled over d4", **_FROZEN, "symmetry": "d4"},
        "auto": {"label": "Pooled over the group that auto chose", **_FROZEN, "symmetry": "auto"},
        "tuned_conv": {"label": "Fine-tuned", "layer": "conv", **_FINE_TUNED},
        "tuned_nptn": {"label": "Fine-tuned as an NPTN", "layer": "nptn", **_FINE_TUNED},
    },
    conditions=_CONDITIONS,
    condition_title="Data and weights",
    redraws=True,
    claims=[
        *(
            Claim(f"Our pretrained study, {label}: {text}", [variant], _drawn(data), against)
            for text, variant, against in (
                ("pooling over d4 beats no symmetry", "pooled", "plain"),
                ("pooling over d4 beats averaging at test time", "pooled", "averaged"),
                ("auto beats no symmetry", "auto", "plain"),
            )
            for data, (label, _) in DATASETS.items()
        ),
        Claim(
            "Our pretrained study: ResNet-18 fine-tunes better as an NPTN",
            ["tuned_nptn"],
            [f"{data}_resnet18_500" for data in DATASETS],
            "tuned_conv",
        ),
    ],
    note="Frozen networks see 112 pixels a side, and fine-tuned ones 64. Histology is tested on "
    "other slides than it is trained on.",
)
