"""The metrics. Each is one record, which is all that runs, studies and reports know of it."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from nptn_jax._src.scoring.predictions import Predictions, log_odds


@dataclasses.dataclass(frozen=True, kw_only=True)
class Metric:
    """A score of some predictions.

    Attributes:
        name: Its name in flags, and in records after the part's, as in `test_error`.
        words: Its name in a sentence.
        function: Computes it. It returns None where the score has no meaning.
        higher_is_better: Its direction.
        unit: "%", or "" for a plain number.
        bounds: Its lowest and highest possible value.
        counts: For a share of the images, a function that says which images (N,) it counts.
        is_mean_over_classes: Such a score weighs all classes alike, and needs an image of each.
        complement_of: The metric that records hold in its place. The two add up to 100.
        judges_networks: False for a score that describes the data alone.
    """

    name: str
    words: str
    function: Callable[[Predictions], float | None]
    higher_is_better: bool
    unit: str
    bounds: tuple[float, float]
    counts: Callable[[Predictions], np.ndarray] | None = None
    is_mean_over_classes: bool = False
    complement_of: str | None = None
    judges_networks: bool = True

    @property
    def sign(self) -> int:
        """Is the factor that makes a gain in this metric positive."""
        return 1 if self.higher_is_better else -1

    @property
    def title(self) -> str:
        """Is its name with its unit, as a table's heading has it."""
        return f"{self.words} ({self.unit})" if self.unit else self.words

    def number(self, value: float | None, sign: str = "") -> str:
        """Writes a value with this metric's usual digits. `sign` is "+" for a difference."""
        digits = 2 if self.unit == "%" else 3
        return "" if value is None else f"{value:{sign}.{digits}f}"


def _is_right(found: Predictions) -> np.ndarray:
    return found.predicted == found.labels


def _is_wrong(found: Predictions) -> np.ndarray:
    return found.predicted != found.labels


def _percent(is_counted: np.ndarray) -> float:
    return 100 * np.sum(is_counted) / len(is_counted)


def _balanced_accuracy(found: Predictions) -> float:
    """Averages the accuracies on the classes that are present."""
    from sklearn.metrics import recall_score

    present = np.unique(found.labels)
    return 100 * recall_score(found.labels, found.predicted, labels=present, average="macro")


def class_log_odds(found: Predictions) -> np.ndarray:
    """Returns each class's log-odds (N, classes), by which a ROC curve ranks the images."""
    logits = found.logits.astype(float)
    log_shares = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    odds = log_shares - np.log1p(-np.exp(np.minimum(log_shares, -1e-9)))
    # Those of the predicted class would be lost in a probability that rounds to 1.
    odds[np.arange(len(odds)), found.predicted] = log_odds(logits, found.predicted)
    return odds.round(9)


def _auc(found: Predictions) -> float | None:
    """Averages the areas under the ROC curves of each present class against the rest."""
    from sklearn.metrics import roc_auc_score

    present = np.unique(found.labels)
    if len(present) < 2 or not found.logits.size:
        return None
    is_of_class = found.labels[:, None] == present
    return roc_auc_score(is_of_class, class_log_odds(found)[:, present])


_PERCENT = (0.0, 100.0)
_TABLE = (
    Metric(
        name="loss",
        words="loss",
        function=lambda found: found.losses.mean(dtype=np.float64),
        higher_is_better=False,
        unit="",
        bounds=(0.0, math.inf),
    ),
    Metric(
        name="error",
        words="error",
        function=lambda found: _percent(_is_wrong(found)),
        higher_is_better=False,
        unit="%",
        bounds=_PERCENT,
        counts=_is_wrong,
    ),
    Metric(
        name="accuracy",
        words="accuracy",
        function=lambda found: _percent(_is_right(found)),
        higher_is_better=True,
        unit="%",
        bounds=_PERCENT,
        counts=_is_right,
        complement_of="error",
    ),
    Metric(
        name="balanced_accuracy",
        words="balanced accuracy",
        function=_balanced_accuracy,
        higher_is_better=True,
        unit="%",
        bounds=_PERCENT,
        counts=_is_right,
        is_mean_over_classes=True,
    ),
    Metric(
        name="auc",
        words="AUC",
        function=_auc,
        higher_is_better=True,
        unit="",
        bounds=(0.0, 1.0),
        is_mean_over_classes=True,
    ),
    Metric(
        name="majority_accuracy",
        words="largest class",
        function=lambda found: _percent(found.labels == np.bincount(found.labels).argmax()),
        higher_is_better=True,
        unit="%",
        bounds=_PERCENT,
        judges_networks=False,
    ),
)
METRICS = {metric.name: metric for metric in _TABLE}


def recorded() -> list[str]:
    """Names the metrics that a run's records hold."""
    return [name for name, metric in METRICS.items() if not metric.complement_of]


def missing_classes(found: Predictions, classes: Sequence[int]) -> np.ndarray:
    return np.setdiff1d(classes, found.labels)


def measure(found: Predictions, classes: Sequence[int] = ()) -> dict[str, float]:
    """Computes every recorded metric that has a meaning for these predictions.

    Where one of the expected `classes` has no image, a mean over the others would mislead, so such
    metrics are left out.
    """
    lacks_a_class = len(missing_classes(found, classes)) > 0
    scores = {}
    for name in recorded():
        if lacks_a_class and METRICS[name].is_mean_over_classes:
            continue
        if (value := METRICS[name].function(found)) is not None:
            scores[name] = float(value)
    return scores


def is_imbalanced(class_counts: Iterable[int]) -> bool:
    counts = [count for count in class_counts if count]
    return bool(counts) and max(counts) > 1.5 * min(counts)
