"""Table 2a: rotated MNIST."""

from nptn_jax._src.studies.builtin import networks
from nptn_jax._src.studies.study import Study

study = Study(
    name="mnist_rotation",
    title="Rotated MNIST (Table 2a)",
    metric="error",
    settings={"dataset": "mnist", "train_shift": 2, "batch_statistics": "running"},
    variants=networks.variants(36, 1, 2, 3, 4),
    optional={"controls": networks.controls(36)},
    conditions={str(a): {"label": f"{a}°", "rotation": a} for a in (0, 30, 60, 90)},
    condition_title="Range of rotation",
    presets={"cpu": (8, 3), "paper": (300, 5)},
    published={
        "conv": [0.75, 1.16, 2.05, 3.32],
        "nptn_36_1": [0.68, 1.27, 2.01, 3.36],
        "nptn_18_2": [0.66, 1.09, 1.72, 2.88],
        "nptn_12_3": [0.63, 1.08, 1.71, 2.76],
        "nptn_9_4": [0.66, 1.17, 1.83, 2.94],
    },
    claims=networks.mnist_claims({str(a): f"rotations of {a}°" for a in (60, 90)}),
)
