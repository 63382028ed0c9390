"""Adds to a held-out part's scores their intervals, its calibration and its missing classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nptn_jax._src.data import splits
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.scoring import calibration, intervals, metrics
from nptn_jax._src.scoring.metrics import METRICS, Metric
from nptn_jax._src.scoring.predictions import Predictions


def interval(metric: Metric, found: Predictions, units: np.ndarray) -> tuple[float, float]:
    """Returns the 95% interval, in percent, of a metric that counts images."""
    assert metric.counts is not None
    weights = intervals.class_weights(found.labels) if metric.is_mean_over_classes else None
    low, high = intervals.of_mean(metric.counts(found), units, weights)
    return 100 * low, 100 * high


def assess(
    found: Predictions,
    part: Part,
    class_names: Mapping[int, str],
    temperature: float | None,
    was_calibrated_on: bool,
) -> dict[str, Any]:
    """Returns what a record says of a part beside its scores.

    Args:
        found: The run's raw predictions on the part.
        part: The images, for their groups.
        class_names: By label, the classes that the run was trained on.
        temperature: The run's.
        was_calibrated_on: Whether that temperature was fitted on this very part.
    """
    units = splits.units_of(part)
    missing = metrics.missing_classes(found, list(class_names))
    record: dict[str, Any] = {}
    for metric in (METRICS[name] for name in metrics.recorded()):
        if metric.counts and not (len(missing) and metric.is_mean_over_classes):
            record[f"{metric.name}_interval"] = interval(metric, found, units)
    record["calibration_error"] = calibration.error(found, units, temperature, was_calibrated_on)
    if len(missing):
        record["missing_classes"] = [class_names[label] for label in missing]
    return record


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")


def in_words(scores: Mapping[str, Any], count: int, imbalanced: bool) -> dict[str, str]:
    """Writes out each score with its interval, by the metric's name in words.

    The error comes first. Under imbalance it would flatter, so the balanced accuracy then leads.
    """
    leading = "balanced_accuracy" if imbalanced else "error"
    shown = [metric for metric in METRICS.values() if metric.judges_networks]
    shown.sort(key=lambda metric: (metric.name != leading, metric.name == "loss"))
    words = {}
    for metric in (metric for metric in shown if scores.get(metric.name) is not None):
        words[metric.words] = metric.number(scores[metric.name]) + metric.unit
        if ends := scores.get(f"{metric.name}_interval"):
            words[metric.words] += " [{:.1f}, {:.1f}]".format(*ends)
    words[next(iter(words))] += f" of {count:,} images"
    if "majority_accuracy" in scores:
        words["error"] += f" (guessing the largest class: {100 - scores['majority_accuracy']:.2f}%)"
    if scores.get("calibration_error") is not None:
        words["calibration error"] = f"{scores['calibration_error']:.2f} points"
    if missing := scores.get("missing_classes"):
        words["missing classes"] = f"{_listed(missing)}; so no mean over the classes is given"
    return words
