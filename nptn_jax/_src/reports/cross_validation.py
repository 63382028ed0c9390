"""The report of `compare`: a table, a figure and one sentence, from pooled predictions."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.reports import statistics
from nptn_jax._src.reports.report import Report
from nptn_jax._src.runs import outputs
from nptn_jax._src.runs.score_sheet import prediction_rows
from nptn_jax._src.scoring import (
    assessment,
    calibration,
    intervals,
    metrics,
)
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.studies.study import Study
from nptn_jax._src.text import bullets, literal, markdown_table

FILES = ("report.md", "report.csv", "predictions.csv", "comparison.png", "comparison.pdf")
_METHOD = (
    "Each image is scored by the network that was trained on the other folds, and its "
    "probabilities are calibrated on those folds. The 95% intervals allow for the choice of groups "
    "and for the luck of each fold's training. Those of the differences are paired, and hold "
    "together. The winner's own score is a little flattered by its having won."
)


Row = dict[str, Any]  # one variant's line of report.csv


class Pooled(NamedTuple):
    """Every variant's held-out predictions of the same N images, in one order."""

    study: Study
    predictions: dict[str, Predictions]
    multiply_adds: dict[str, int]
    names: list[str]
    groups: np.ndarray | None
    units: np.ndarray  # equal for the images that belong together
    folds: np.ndarray
    class_names: tuple[str, ...]
    lacking: dict[str, np.ndarray]  # by part: the classes that some fold lacks there
    data_notes: dict[str, str]


def _score(metric: str, found: Predictions) -> float:
    value = METRICS[metric].function(found)
    return np.nan if value is None else float(value)


def score_interval(
    metric: str, found: Predictions, folds: np.ndarray, units: np.ndarray
) -> tuple[float, float]:
    """Returns the interval of one variant's score. It is never narrower than its units allow."""
    record = METRICS[metric]
    lowest, highest = record.bounds

    def statistic(mask: np.ndarray) -> float:
        return _score(metric, found.subset(mask))

    if record.counts:
        by_unit = assessment.interval(record, found, units)
        ends = statistics.widest(by_unit, statistics.pooled_interval(statistic, folds, None))
    else:
        ends = statistics.pooled_interval(statistic, folds, units)
    if not record.counts and np.isfinite(highest):  # A perfect score has no spread to go by.
        shares = np.full(len(units), _score(metric, found) / highest)
        low, high = intervals.of_mean(shares, units, intervals.class_weights(found.labels))
        ends = statistics.widest(ends, (highest * low, highest * high))
    return max(lowest, ends[0]), min(highest, ends[1])


def _difference_interval(pooled: Pooled, variant: str, rival: str) -> tuple[float, float]:
    """Returns the interval of a variant's score less its rival's."""
    metric, most = pooled.study.metric, METRICS[pooled.study.metric].bounds[1]
    ours, theirs = pooled.predictions[variant], pooled.predictions[rival]

    def gap(mask: np.ndarray | slice) -> float:
        return _score(metric, ours.subset(mask)) - _score(metric, theirs.subset(mask))

    ends = statistics.pooled_interval(gap, pooled.folds, pooled.units, len(pooled.predictions) - 1)
    if np.isfinite(most):
        unseen = most * statistics.unseen_share(ours.predicted != theirs.predicted, pooled.units)
        ends = statistics.widest(ends, (gap(slice(None)) - unseen, gap(slice(None)) + unseen))
    return max(-most, ends[0]), min(most, ends[1])


def _calibrated(pooled: Pooled, variant: str) -> Predictions:
    return calibration.by_other_folds(pooled.predictions[variant], pooled.folds)


def rows_of(pooled: Pooled) -> list[Row]:
    """Returns each variant's scores, and its difference from the baseline."""
    study, rows = pooled.study, []
    scores = {variant: _score(study.metric, found) for variant, found in pooled.predictions.items()}
    for variant, settings in study.variants.items():
        row = {"variant": variant, "variant_label": settings["label"], "metric": study.metric}
        ends = score_interval(study.metric, pooled.predictions[variant], pooled.folds, pooled.units)
        row |= dict(zip(("mean", "low", "high"), (scores[variant], *ends), strict=True))
        row |= dict.fromkeys(("difference", "interval_low", "interval_high", "verdict"))
        if variant != study.baseline:
            gap = scores[variant] - scores[study.baseline]
            low, high = _difference_interval(pooled, variant, study.baseline)
            verdict = statistics.judged(
                gap, low, high, METRICS[study.metric].higher_is_better
            ).verdict
            row |= {
                "difference": gap,
                "interval_low": low,
                "interval_high": high,
                "verdict": verdict,
            }
        others = dict.fromkeys(metrics.recorded()) | metrics.measure(pooled.predictions[variant])
        others["multiply_adds"] = pooled.multiply_adds[variant]
        others["calibration_error"] = calibration.expected_error(_calibrated(pooled, variant))
        rows.append(row | others)
    return rows


def _difference(row: Row) -> str:
    gap, low, high = (
        METRICS[row["metric"]].number(row[k], "+")
        for k in ("difference", "interval_low", "interval_high")
    )
    return gap and f"{gap} [{low}, {high}]"


def best_row(rows: list[Row]) -> Row:
    """Returns the row with the best score. One that clearly beats the baseline comes first."""
    sign = METRICS[rows[0]["metric"]].sign
    return max(rows, key=lambda row: (row["verdict"] == "better", sign * row["mean"]))


def _lead_over_the_next(pooled: Pooled, rows: list[Row]) -> str:
    """Says how sure the winner's lead is over the next best, unless either is the baseline."""
    best = best_row(rows)
    second = best_row([row for row in rows if row is not best])
    if rows[0] is best or rows[0] is second:
        return ""
    low, high = _difference_interval(pooled, best["variant"], second["variant"])
    gap = {"difference": best["mean"] - second["mean"], "interval_low": low, "interval_high": high}
    doubt = ", so these images do not tell the two apart" if low <= 0 <= high else ""
    name = literal(second["variant_label"])
    return f" From the next best, {name}, it differs by {_difference(best | gap)}{doubt}."


def _sentence(metric: str, rows: list[Row]) -> str:
    baseline, *others = rows
    best = best_row(others)
    ours, theirs = (literal(row["variant_label"]) for row in (best, baseline))
    gap = f"differs by {_difference(best)} in {METRICS[metric].title}"
    if best["verdict"] == "better":
        return f"**Use {ours}:** it beats {theirs}, from which it {gap}."
    if all(row["verdict"] == "worse" for row in others):
        return f"**Use {theirs}:** every other variant is worse."
    return f"**These images show no variant to beat {theirs}:** the best other, {ours}, {gap}."


def _notes(pooled: Pooled) -> str:
    consequences = {
        "train": "Some fold has no training image of {}, so all variants miss those there.",
        "test": "Some folds have no test image of {}; the scores are of all folds together.",
    }
    named = {
        part: [pooled.class_names[i] for i in labels] for part, labels in pooled.lacking.items()
    }
    return " ".join(
        consequences[part].format(literal(", ".join(names[:20])))
        for part, names in named.items()
        if names
    )


def _markdown(pooled: Pooled, rows: list[Row], what_next: str) -> str:
    metric = pooled.study.metric
    more = [name for name in ("balanced_accuracy", "error", "auc") if name != metric]
    titles = [(name := METRICS[m].title)[0].upper() + name[1:] for m in (metric, *more)]
    table = markdown_table(
        [
            "Network",
            titles[0],
            "Difference",
            "Verdict",
            *titles[1:],
            "Calibration error",
            "Multiply-adds",
        ],
        (
            [
                literal(row["variant_label"]),
                "{} [{}, {}]".format(
                    *(METRICS[metric].number(row[k]) for k in ("mean", "low", "high"))
                ),
                _difference(row),
                row["verdict"] or "baseline",
                *(METRICS[name].number(row[name]) for name in more),
                f"{row['calibration_error']:.2f}",
                f"{row['multiply_adds']:,}",
            ]
            for row in rows
        ),
    )
    groups = "" if pooled.groups is None else f" in {len(np.unique(pooled.groups)):,} groups"
    present = len(np.unique(pooled.predictions[pooled.study.baseline].labels))
    about = (
        f"{len(pooled.names):,} images{groups}, {pooled.folds.max() + 1} folds. Always guessing "
        f"the largest class has {100 - rows[0]['majority_accuracy']:.2f}% error, and "
        f"{100 / present:.2f}% balanced accuracy. {_notes(pooled)}"
    )
    parts = [
        "# Comparison\n",
        f"{_sentence(metric, rows)}{_lead_over_the_next(pooled, rows)}\n",
        table,
        f"{about.strip()}\n",
        *([bullets(pooled.data_notes)] if pooled.data_notes else []),
        f"{_METHOD}\n",
        what_next,
    ]
    return "\n".join([*parts, "![Comparison](comparison.png)\n"])


def write(pooled: Pooled, rows: list[Row], what_next: str, folder: Path) -> Report:
    """Writes the report's `FILES` into the folder. `what_next` ends its text."""
    from nptn_jax._src.figures import results

    calibrated = {variant: _calibrated(pooled, variant) for variant in pooled.predictions}
    predictions = [
        {"variant": variant, "fold": int(fold) + 1} | row
        for variant, found in calibrated.items()
        for fold, row in zip(
            pooled.folds,
            prediction_rows(found, pooled.names, pooled.groups, pooled.class_names),
            strict=True,
        )
    ]
    texts = _markdown(pooled, rows, what_next), files.csv_text(rows), files.csv_text(predictions)
    figures = {"comparison": results.comparison_figure(METRICS[pooled.study.metric].title, rows)}
    outputs.write(folder, dict(zip(FILES, texts, strict=False)), figures)
    return Report(texts[0], rows, figures)
