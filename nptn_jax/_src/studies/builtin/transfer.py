"""Does a pretrained ResNet-18 fine-tune better as an NPTN?"""

from nptn_jax._src.studies.study import Claim, Study

study = Study(
    name="transfer",
    title="Fine-tuning a pretrained ResNet-18",
    metric="accuracy",
    settings={
        "model": "resnet18",
        "pretrained": "timm/resnet18.a1_in1k",
        "image_size": 64,
        "eval_every": 10,
    },
    variants={
        "conv": {"label": "Conv", "layer": "conv"},
        **{
            f"nptn_{g}": {
                "label": f"NPTN ({g} filters a node)",
                "layer": "nptn",
                "num_transforms": g,
            }
            for g in (2, 3)
        },
    },
    conditions={
        "eth80": {"label": "ETH-80 by object", "dataset": "eth80", "split": "object"},
        "cifar10": {
            "label": "CIFAR-10, 1,000 images",
            "dataset": "cifar10",
            "train_examples": 1000,
        },
    },
    condition_title="Data",
    tune={"learning_rate": [3e-4, 1e-3, 3e-3]},
    presets={"cpu": (10, 3), "paper": (10, 5)},
    claims=[
        Claim(
            f"Our transfer study: ResNet-18 fine-tunes better as an NPTN on {data}",
            ["nptn_2", "nptn_3"],
            [condition],
        )
        for condition, data in {"eth80": "ETH-80", "cifar10": "CIFAR-10"}.items()
    ],
    note="The widths stay, so an NPTN has two or three times the filters.",
)
