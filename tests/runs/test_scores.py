"""Scores under imbalance, and what `evaluate`, `predict` and `embed` give for each image."""

import csv

import numpy as np
import pytest
from flax import linen as nn
from sklearn import metrics

import nptn_jax
from nptn_jax._src.runs import evaluator
from tests.helpers import assert_close, encoded, write_files


@pytest.mark.parametrize("classes", [2, 5])
def test_the_metrics_are_scikit_learns(classes):
    random = np.random.default_rng(classes)
    labels = random.zipf(2, 300) % classes
    weights = random.integers(1, 4, (300, classes)) + np.eye(classes)[labels]  # with many ties
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    predicted = probabilities.argmax(axis=1)
    found = evaluator.measure(evaluator.Predictions(labels, labels, predicted, None, probabilities))
    given = probabilities[:, 1] if classes == 2 else probabilities
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(labels, given, multi_class="ovr"))
    assert found["balanced_accuracy"] == pytest.approx(
        100 * metrics.balanced_accuracy_score(labels, predicted)
    )


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(x.mean(axis=(1, 2)))


def lopsided(folder, **settings):
    """One image in ten is of a class that is a little brighter."""
    labels = np.arange(1000) % 10 == 0
    random = np.random.default_rng(0)
    greys = random.normal(100 + 10 * labels, 10)[:, None, None] + random.normal(size=(1000, 5, 5))
    data = greys.astype(np.uint8), np.where(labels, "=rare", "usual")
    options = {"model": Linear, "epochs": 10, "learning_rate": 0.05, "progress": False}
    return nptn_jax.train(folder, dataset=data, **options | settings), data


def test_a_missed_class_shows_first_and_each_image_is_written(tmp_path):
    run, data = lopsided(tmp_path)
    assert run.result["test_error"] < 12
    assert run.result["test_balanced_accuracy"] < 58
    assert repr(run).index("test balanced accuracy") < repr(run).index("test error")
    scores = nptn_jax.evaluate(run, data, output=tmp_path / "scores")
    assert repr(scores).startswith("Balanced accuracy")
    assert "guessing the largest class: 10.00%" in repr(scores)
    assert scores.auc == pytest.approx(run.result["test_auc"], abs=1e-3)
    with (tmp_path / "scores" / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    numbers = [int(row["image"].split()[1]) for row in rows]
    assert [row["label"].lstrip("'") for row in rows] == data[1][numbers].tolist()
    assert_close(
        [float(row["p(usual)"]) for row in rows], list(run.predict(data[0][numbers])[:, 1]), 1e-4
    )
    assert (tmp_path / "scores" / "mistakes.png").exists()


@pytest.mark.parametrize("balance", ["weights", "sampling"])
def test_balancing_finds_the_rare_class(balance, tmp_path):
    assert lopsided(tmp_path, balance=balance)[0].result["test_balanced_accuracy"] > 62


def test_the_top_classes_and_the_features(tiny_run, tmp_path, nptn):
    images = nptn_jax.load_dataset("mnist_sample").test.images[:2]
    write_files(tmp_path, {f"{i}.png": encoded(x[..., 0]) for i, x in enumerate(images)})
    probabilities, rows = (
        tiny_run.predict(images),
        nptn_jax.predict_files(tiny_run, tmp_path, top=3),
    )
    assert [int(row[1]) for row in rows] == np.argsort(-probabilities)[:, :3].ravel().tolist()
    assert nptn("predict", f"--workdir={tiny_run.workdir}", "--top=all", tmp_path).count("\n") == 21
    head = tiny_run.variables["params"]["head"]
    assert_close(nn.softmax(tiny_run.embed(images) @ head["kernel"] + head["bias"]), probabilities)
