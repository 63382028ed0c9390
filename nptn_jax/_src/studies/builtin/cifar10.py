"""Figure 3: the two-layer network on CIFAR-10, with G from 1 to 5."""

from nptn_jax._src.studies.builtin import networks
from nptn_jax._src.studies.study import Claim, Study

study = Study(
    name="cifar10",
    title="CIFAR-10 (Figure 3)",
    metric="loss",
    settings={"dataset": "cifar10", "batch_statistics": "running"},
    variants=networks.variants(48, 1, 2, 3, 4, 5),
    optional={"controls": networks.controls(48)},
    conditions={"standard": {"label": "CIFAR-10"}},
    presets={"cpu": (20, 3), "paper": (300, 5)},
    published={
        "conv": [0.640],
        "nptn_48_1": [0.638],
        "nptn_24_2": [0.604],
        "nptn_16_3": [0.602],
        "nptn_12_4": [0.611],
        "nptn_9_5": [0.631],
    },
    claims=[
        Claim(
            "Every NPTN of 2 to 5 filters a node has a lower CIFAR-10 loss than the ConvNet",
            ("nptn_24_2", "nptn_16_3", "nptn_12_4", "nptn_9_5"),
            ("standard",),
        )
    ],
    note="The paper's values are read off its plot, to about 0.001.",
)
