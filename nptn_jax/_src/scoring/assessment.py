"""What is said of a held-out part beside its scores: intervals, calibration, missing classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nptn_jax._src.data import splits
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.runs import evaluator
from nptn_jax._src.runs.evaluator import Predictions
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.scoring import calibration, intervals

_FORMS = {
    **dict.fromkeys(("error", "balanced_accuracy"), "{:.2f}%"),
    **{"auc": "{:.3f}", "loss": "{:.4f}", "calibration_error": "{:.2f} points"},
}


def interval(metric: str, found: Predictions, units: np.ndarray) -> tuple[float, float]:
    """In percent, of the error, the accuracy or the balanced accuracy."""
    right = found.predicted == found.labels
    weights = intervals.class_weights(found.labels) if metric == "balanced_accuracy" else None
    low, high = intervals.of_mean(~right if metric == "error" else right, units, weights)
    return 100 * low, 100 * high


def assess(spec: RunSpec, found: Predictions, part: Part, calibrated_it: bool) -> dict[str, Any]:
    """Of a run's raw predictions on a part, which may be the one that calibrated the run."""
    units, missing = splits.units_of(part), evaluator.missing_classes(found, spec.trained_classes)
    record: dict[str, Any] = {
        "error_interval": interval("error", found, units),
        "calibration_error": calibration.error(found, units, spec.temperature, calibrated_it),
    }
    if len(missing):
        return record | {"missing_classes": [spec.class_names[label] for label in missing]}
    return record | {"balanced_accuracy_interval": interval("balanced_accuracy", found, units)}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")


def in_words(scores: Mapping[str, Any], count: int, imbalanced: bool) -> dict[str, str]:
    """By the metric's name, the leading one first. Error alone would flatter under imbalance."""
    order = sorted(_FORMS, key=lambda name: not (imbalanced and name == "balanced_accuracy"))
    words = {}
    for name in (name for name in order if scores.get(name) is not None):
        words[name] = _FORMS[name].format(scores[name])
        if ends := scores.get(f"{name}_interval"):
            words[name] += " [{:.1f}, {:.1f}]".format(*ends)
    words[next(iter(words))] += f" of {count:,} images"
    if "majority_accuracy" in scores:
        words["error"] += f" (guessing the largest class: {100 - scores['majority_accuracy']:.2f}%)"
    if missing := scores.get("missing_classes"):
        words["missing_classes"] = f"{_listed(missing)}; so no mean over the classes is given"
    return {name.replace("_", " ").replace("auc", "AUC"): text for name, text in words.items()}
