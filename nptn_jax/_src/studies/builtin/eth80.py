"""Table 1: ETH-80."""

from nptn_jax._src.studies.builtin import networks
from nptn_jax._src.studies.study import Claim, Study

study = Study(
    name="eth80",
    title="ETH-80 (Table 1)",
    metric="accuracy",
    settings={"dataset": "eth80", "batch_statistics": "running"},
    variants=networks.variants(10, 3),
    optional={
        "controls": networks.controls(10),
        "rivals": {
            "stn": {"label": "Spatial transformer, our version", "model": "stn", "layer": "conv"},
            "scattering": {"label": "Scattering, our version", "model": "scattering"},
            "hnet": {"label": "H-Net, our version", "model": "hnet"},
            "tigranet": {
                "label": "TIGraNet, our version",
                "model": "tigranet",
                "batch_statistics": None,
            },
        },
    },
    conditions={s: {"label": f"by {s}", "split": s} for s in ("image", "object")},
    condition_title="Split",
    presets={"cpu": (100, 5), "paper": (100, 5)},
    published={"conv": [80.1, None], "nptn_3_3": [96.2, None]},
    quoted={"Spatial transformer": 45.1, "Scattering": 87.3, "H-Net": 94.0, "TIGraNet": 95.1},
    claims=[
        Claim("The NPTN beats the ConvNet on ETH-80", ("nptn_3_3",), ("image",)),
        Claim("The NPTN beats TIGraNet's quoted accuracy", ("nptn_3_3",), ("image",), "TIGraNet"),
    ],
    note="The paper ran only the NPTN; its ConvNet value is quoted too. "
    "It calls the rivals STN, DeepScat and HarmNet. The split by object is ours.",
)
