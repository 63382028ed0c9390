"""Defines `Evaluation`, which shows a run's scores on some images as text, figures and files."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.runs import outputs
from nptn_jax._src.runs.examples import Examples
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.scoring import assessment, metrics
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.text import ShownAsMarkdown, counted, literal, markdown_table

_MOST_CLASSES_SHOWN, _MOST_MISTAKES_SHOWN = 30, 24
_SCORES = (
    *metrics.recorded(),
    *("error_interval", "balanced_accuracy_interval", "calibration_error", "missing_classes"),
)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Evaluation(ShownAsMarkdown):
    """What `evaluate` returns. A notebook shows it as a table.

    Attributes:
        error: The percentage of images given a wrong class.
        loss: The mean of the run's own loss, before calibration.
        balanced_accuracy: The mean of the classes' accuracies, in percent.
        auc: From 0 to 1: the mean over classes, each against the rest. None for over 1,000.
        missing_classes: Those that the run was trained on, and that have no image here. If there
            are any, `balanced_accuracy` and `auc` are None.
        error_interval, balanced_accuracy_interval: 95% intervals, which allow for the groups.
        calibration_error: How many points confidence and accuracy lie apart, on average.
        majority_accuracy: That of always guessing the largest class, in percent.
        class_names: The run's.
        left_out: How many images were not scored, because the run was trained on them or their
            group.
        trained_on: How many of the scored images it was trained on. That is 0 unless you asked for
            them, and None if the run has no record of its images.
    """

    class_names: tuple[str, ...]
    left_out: int
    trained_on: int | None
    _raw: Predictions
    _examples: Examples
    _spec: RunSpec

    @functools.cached_property
    def _found(self) -> Predictions:
        return self._raw.at_temperature(self._spec.temperature)

    @functools.cached_property
    def _scores(self) -> dict[str, Any]:
        part, calibrated = self._examples.part, self._examples.calibrated_the_run
        scores: dict[str, Any] = dict(metrics.measure(self._raw, self._spec.trained_classes))
        scores["missing_classes"] = []
        return scores | self._spec.assess(self._raw, part, calibrated)

    def __getattr__(self, name: str) -> Any:
        if name not in _SCORES:
            raise AttributeError(f"an Evaluation has no {name!r}")
        return self._scores.get(name)

    @functools.cached_property
    def confusion(self) -> np.ndarray:
        """Counts (classes, classes): a row is a true class, and a column a predicted one."""
        from sklearn.metrics import confusion_matrix

        found, classes = self._found, np.arange(len(self.class_names))
        return confusion_matrix(found.labels, found.predicted, labels=classes)

    @property
    def predictions(self) -> list[dict[str, Any]]:
        """The rows of predictions.csv, one for each image."""
        return prediction_rows(
            self._found, self._examples.names, self._examples.part.groups, self.class_names
        )

    @functools.cached_property
    def mistakes(self) -> Any:
        """The most confident mistakes, as a matplotlib figure."""
        from nptn_jax._src.figures import images

        found, classes = self._found, self.class_names
        wrong = np.flatnonzero(found.predicted != found.labels)
        shown = wrong[np.argsort(-found.log_odds[wrong], kind="stable")[:_MOST_MISTAKES_SHOWN]]
        confidence = found.confidence
        captions = [
            f"{Path(self._examples.names[i]).name[-24:]}\n{classes[found.labels[i]][:24]}\n"
            f"taken for {classes[found.predicted[i]][:14]}, {confidence[i]:.0%}"
            for i in shown
        ]
        title = f"The most confident of {len(wrong):,} mistakes" if len(wrong) else "No mistakes"
        return images.captioned(
            title, self._examples.part.preparation.pixels(self._examples.part.take(shown)), captions
        )

    @property
    def _provenance(self) -> str:
        of_groups, sentences = self._examples.other_images_of_groups, []
        if self.trained_on is None:
            sentences.append(
                "The run has no record of all its training images, so some may be among these."
            )
        if self.trained_on:
            how = " or their groups" if of_groups else ""
            sentences.append(
                f"Not a held-out score: the run was trained on {self.trained_on:,} of them{how}."
            )
        if self.left_out > of_groups:
            images = counted(self.left_out - of_groups, "image")
            sentences.append(f"Left out: {images} that the run was trained on.")
        if self.left_out and of_groups:
            sentences.append(
                f"Left out: {counted(of_groups, 'new image')} of groups, such as patients, that "
                "the run was trained on. If those only have the same names, set new_groups."
            )
        if self._examples.groups_unchecked:
            sentences.append(
                "The run kept groups whole, and these images name none, so the score is held out "
                "only if they are of other groups."
            )
        return " ".join(sentences)

    @property
    def num_images(self) -> int:
        return int(self.confusion.sum())

    @property
    def class_errors(self) -> dict[str, float]:
        """The error, in percent, of each class that has images."""
        totals, right = self.confusion.sum(axis=1), self.confusion.diagonal()
        present = np.flatnonzero(totals)
        return {self.class_names[i]: float(100 - 100 * right[i] / totals[i]) for i in present}

    def _shown(self) -> np.ndarray:
        """Returns the classes to show: all, or if there are many, those in the most mistakes."""
        mistakes = self.confusion.sum(axis=0) + self.confusion.sum(axis=1)
        mistakes -= 2 * self.confusion.diagonal()
        return np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES_SHOWN])

    @functools.cached_property
    def figure(self) -> Any:
        """The confusion matrix, as a matplotlib figure."""
        from nptn_jax._src.figures import confusion

        shown = self._shown()
        title = f"Error {self.error:.2f}% of {self.num_images:,} images"
        if self.trained_on:
            title += f", {self.trained_on:,} of them trained on"
        if len(shown) < len(self.class_names):
            title += f"; the {len(shown)} most confused classes"
        names, totals = [self.class_names[i] for i in shown], self.confusion[shown].sum(axis=1)
        return confusion.confusion_matrix(
            title, names, self.confusion[np.ix_(shown, shown)], totals
        )

    @functools.cached_property
    def roc(self) -> Any:
        """The second class's ROC curve, as a matplotlib figure. It needs just two classes."""
        if len(self.class_names) != 2 or self.auc is None:
            return None
        from scipy.special import expit
        from sklearn.metrics import roc_curve

        from nptn_jax._src.figures import roc

        odds = metrics.class_log_odds(self._found)[:, 1]
        false_rates, true_rates, least_odds = roc_curve(
            self._found.labels, odds, drop_intermediate=False
        )
        title = f"Finding {self.class_names[1][:30]}: AUC {self.auc:.3f}"
        return roc.roc_curve(title, false_rates, true_rates, expit(least_odds))

    def __repr__(self) -> str:
        errors, imbalanced = self.class_errors, metrics.is_imbalanced(self.confusion.sum(axis=1))
        words = assessment.in_words(self._scores, self.num_images, imbalanced)
        missing = words.pop("missing classes", None)
        scores = ", ".join(f"{name} {text}" for name, text in words.items())
        rows = [
            [literal(name), f"{self.confusion[i].sum():,}", f"{errors[name]:.2f}"]
            for i in self._shown()
            if (name := self.class_names[i]) in errors
        ]
        rest = f"\n{len(errors) - len(rows):,} more classes have fewer mistakes.\n"
        return (
            f"{scores[0].upper()}{scores[1:]}. Brackets hold 95% intervals."
            + (f" There is no image of {literal(missing)}." if missing else "")
            + f" {self._provenance}".rstrip()
            + "\n\n"
            + markdown_table(["Class", "Images", "Error (%)"], rows)
            + (rest if len(rows) < len(errors) else "")
        )


def prediction_rows(
    found: Predictions, names: Any, groups: Any, class_names: tuple[str, ...]
) -> list[dict[str, Any]]:
    """Returns the rows of predictions.csv, one for each image. Nothing is rounded.

    Where there are few classes, each has a column for its probability.
    """
    columns = {"image": names} | ({} if groups is None else {"group": groups.tolist()})
    for key, labels in (("label", found.labels), ("predicted", found.predicted)):
        columns[key] = [class_names[label] for label in labels]
    numbers = {"probability": found.confidence}
    if len(class_names) <= _MOST_CLASSES_SHOWN:
        numbers |= zip((f"p({name})" for name in class_names), found.probabilities.T, strict=True)
    numbers["log_odds"] = found.log_odds
    columns |= {key: values.astype(float).tolist() for key, values in numbers.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def write(evaluation: Evaluation, settings: dict[str, Any], output: files.PathLike) -> None:
    keys = (
        *_SCORES,
        "num_images",
        "left_out",
        "trained_on",
        "class_names",
        "class_errors",
    )
    record = settings | {key: getattr(evaluation, key) for key in keys}
    cells = np.nonzero(evaluation.confusion)
    record["confusion"] = np.stack([*cells, evaluation.confusion[cells]], axis=1).tolist()
    texts = {
        "evaluation.json": files.record_text(record),
        "predictions.csv": files.csv_text(evaluation.predictions),
    }
    figures = {"confusion": evaluation.figure, "mistakes.png": evaluation.mistakes}
    if evaluation.roc is not None:
        figures["roc"] = evaluation.roc
    outputs.write(files.absolute(output), texts, figures)
