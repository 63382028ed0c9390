"""Figure 4: NPTNs as primary capsules."""

from nptn_jax._src.studies.builtin import networks
from nptn_jax._src.studies.study import Claim, Study

study = Study(
    name="capsules",
    title="Capsule networks (Figure 4)",
    metric="error",
    settings={"dataset": "mnist", "model": "capsnet", "batch_statistics": "running"},
    variants=networks.variants(128, 2, 3, 4),
    optional={"controls": networks.controls(128)},
    conditions={"standard": {"label": "MNIST"}},
    presets={"cpu": (4, 3), "paper": (50, 5)},
    published={"conv": [1.90], "nptn_42_3": [0.78]},
    claims=[Claim("NPTN primary capsules beat convolutional ones", ("nptn_42_3",), ("standard",))],
    note="Filters are counted in all eight branches; the paper counts one, C(1 + 32G).",
)
