"""Table 2b: shifted MNIST."""

from nptn_jax._src.studies.builtin import networks
from nptn_jax._src.studies.study import Study

study = Study(
    name="mnist_translation",
    title="Shifted MNIST (Table 2b)",
    metric="error",
    settings={"dataset": "mnist", "batch_statistics": "running"},
    variants=networks.variants(36, 1, 2, 3, 4),
    optional={"controls": networks.controls(36)},
    conditions={str(p): {"label": f"{p} px", "translation": p} for p in (0, 4, 8, 12)},
    condition_title="Range of shift",
    presets={"cpu": (8, 3), "paper": (300, 5)},
    published={
        "conv": [0.62, 0.95, 1.97, 7.00],
        "nptn_36_1": [0.62, 0.88, 1.84, 7.22],
        "nptn_18_2": [0.74, 0.75, 1.70, 6.26],
        "nptn_12_3": [0.66, 0.70, 1.58, 6.20],
        "nptn_9_4": [0.64, 0.76, 1.59, 6.37],
    },
    claims=networks.mnist_claims({str(p): f"shifts of {p} px" for p in (8, 12)}),
)
