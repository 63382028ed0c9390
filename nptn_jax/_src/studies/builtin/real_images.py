"""Does building a symmetry in pay, on real images that have it and on some that have not?"""

from typing import Any

from nptn_jax._src.studies.study import Claim, Study

DATASETS = {
    "eurosat": ("EuroSAT", "eurosat_32px"),
    "histology": ("Histology", "histology_50px"),
    "cifar10": ("CIFAR-10", "cifar10"),
}
# The batches and lengths are the defaults for a user's own images.
_SIZES = {
    500: {"seeds": 5, "batch_size": 32, "epochs": 100},
    4000: {"seeds": 3, "batch_size": 64, "epochs": 32},
}
_CONDITIONS: dict[str, dict[str, Any]] = {
    f"{name}_{count}": {
        "label": f"{label}, {count:,} images",
        "dataset": dataset,
        "train_examples": count,
        **recipe,
    }
    for name, (label, dataset) in DATASETS.items()
    for count, recipe in _SIZES.items()
}
# These are all its training slides' tiles. A trial has a slide fewer.
_CONDITIONS["histology_4000"] |= {"label": "Histology, 4,039 images", "train_examples": None}
_WITHOUT_UP = [name for name in _CONDITIONS if not name.startswith("cifar10")]

study = Study(
    name="real_images",
    title="Layers on real images",
    metric="balanced_accuracy",
    settings={
        "model": "small_resnet",
        "augment": "none",
        "balance": "weights",
        "validation_fraction": 0,
        "eval_every": 100,
    },
    variants={
        "conv": {"label": "ConvNet", "layer": "conv"},
        "conv_d4": {
            "label": "ConvNet, trained on turns and flips",
            "layer": "conv",
            "augment": {"turns": 1, "flip": 1},
        },
        "nptn": {"label": "NPTN of 3 free filters", "layer": "nptn"},
        "maxout": {"label": "Maxout of 3", "layer": "maxout"},
        "tn_c4": {"label": "TN of quarter turns", "layer": "tn", "layer_options": {"group": "c4"}},
        "group_c4": {"label": "Group convolution of quarter turns", "model": "group_resnet"},
    },
    optional={
        "controls": {
            "tn_d4": {
                "label": "TN of quarter turns and flips",
                "layer": "tn",
                "layer_options": {"group": "d4"},
            }
        }
    },
    conditions=_CONDITIONS,
    condition_title="Data",
    tune={"learning_rate": [0.001, 0.003, 0.01, 0.03]},
    tune_epochs=12,
    claims=[
        Claim(
            f'Our study of images with no "up": {layer} beats {rival}',
            [variant],
            _WITHOUT_UP,
            against,
        )
        for variant, layer in {
            "nptn": "the NPTN",
            "tn_c4": "the TN",
            "group_c4": "group convolution",
        }.items()
        for against, rival in {
            "conv": "the ConvNet",
            "conv_d4": "a ConvNet trained on turns and flips",
        }.items()
    ],
    note="All are the same small ResNet, of about equal multiply-adds. Histology is tested on "
    "other slides than it is trained on.",
)
