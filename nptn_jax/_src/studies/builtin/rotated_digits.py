"""The field's standard test: digits turned through the full circle, in a seven-layer network."""

from typing import Any

from nptn_jax._src.studies.study import Claim, Study

_HNET_RECIPE = {"learning_rate": 0.0076, "schedule": "three_steps", "batch_size": 46, "epochs": 200}
_NETWORKS: dict[str, dict[str, Any]] = {
    "conv": {"label": "ConvNet (20 channels)", "layer": "conv"},
    "p4": {
        "label": "Group convolution, P4CNN (10 channels)",
        "model": "group_cnn",
        "batch_statistics": "running",
    },
    "hnet": {"label": "H-Net (8 channels), our version", "model": "hnet", **_HNET_RECIPE},
    "nptn": {"label": "NPTN (11 channels, 3 filters a node)", "layer": "nptn"},
    "maxout": {"label": "Maxout (11 channels, 3 filters a node)", "layer": "maxout"},
    "tn_turns": {
        "label": "TN of quarter turns (9 channels, 4 filters a node)",
        "layer": "tn_turns",
    },
    "prc": {"label": "PRC-NPTN (20 channels), our sizes", "layer": "prc"},
}
_WITHOUT_DROPOUT = {
    f"{name}_no_dropout": {
        **_NETWORKS[name],
        "label": f"{_NETWORKS[name]['label']}, no dropout",
        "model_options": {"dropout": 0.0},
        "batch_statistics": "running",
    }
    for name in ("conv", "nptn", "maxout")
}
_FINER = {
    "c8": {
        "label": "Steerable CNN of 8 angles, on turned and distorted images",
        "model": "steerable_cnn",
        "augment": {"rotation": 180, "scale": 10, "shear": 15, "elastic": 1.5},
        **{"optimizer": "adamw", "learning_rate": 0.01, "batch_size": 64, "label_smoothing": 0.1},
        "epochs": 30,
    }
}
_RIVALS = {"the ConvNet": "conv_no_dropout", "Maxout": "maxout_no_dropout", "P4CNN": "p4"}

study = Study(
    name="rotated_digits",
    title="Digits turned through the full circle",
    settings={"optimizer": "adam", "learning_rate": 1e-3, "batch_size": 128, "eval_every": 20},
    variants=_NETWORKS | _FINER,
    optional={"controls": _WITHOUT_DROPOUT},
    conditions={
        "stand_in": {"label": "our stand-in", "dataset": "rotated_mnist_stand_in"},
        "official": {"label": "official files", "dataset": "rotated_mnist"},
    },
    usual_conditions=["stand_in"],
    condition_title="Data",
    presets={"cpu": (100, 3), "paper": (100, 5)},
    published={"conv": [None, 5.03], "p4": [None, 2.28], "hnet": [None, 1.69]},
    claims=[
        Claim(
            f"Our control: without dropout, the NPTN beats {rival} on the full circle",
            ["nptn_no_dropout"],
            ["stand_in"],
            variant,
        )
        for rival, variant in _RIVALS.items()
    ],
    note="The stand-in is MNIST turned by our own fixed angles, and is not the official set. The "
    "published values are from secondary sources, under each method's own recipe. The "
    "networks without dropout were added after test scores had been seen.",
)
