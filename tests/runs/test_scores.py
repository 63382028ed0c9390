"""Scores under imbalance, and what `evaluate`, `predict` and `embed` give for each image."""

import csv
import dataclasses

import jax
import numpy as np
import pytest
from flax import linen as nn
from sklearn import metrics

import nptn_jax
from nptn_jax._src.runs.score_sheet import prediction_rows
from nptn_jax._src.scoring import calibration
from nptn_jax._src.scoring.metrics import METRICS, Metric, measure
from nptn_jax._src.scoring.predictions import Predictions
from tests.helpers import TINY, assert_close, encoded, write_files


@pytest.mark.parametrize("classes", [2, 5])
def test_the_metrics_are_scikit_learns(classes):
    random = np.random.default_rng(classes)
    labels = random.zipf(2, 300) % classes
    weights = random.integers(1, 4, (300, classes)) + np.eye(classes)[labels]  # with many ties
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    predicted = probabilities.argmax(axis=1)
    found = measure(Predictions(labels, labels, predicted, None, np.log(probabilities)))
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
    scores = tiny_run.embed(images) @ head["kernel"] + head["bias"]
    assert_close(nn.softmax(scores / tiny_run.result["temperature"]), probabilities)


def test_a_class_that_the_test_part_lacks_is_named_and_no_mean_over_classes_is_given(tmp_path):
    groups = np.repeat(np.arange(11), 10)
    images = np.random.default_rng(0).integers(256, size=(110, 5, 5), dtype=np.uint8)
    data = {"images": images, "labels": np.where(groups, "normal", "tumour"), "groups": groups}
    run = nptn_jax.train(tmp_path, dataset=data, model=Linear, epochs=1, progress=False)
    scores = nptn_jax.evaluate(run, data)
    assert (scores.balanced_accuracy, scores.auc, scores.missing_classes) == (
        None,
        None,
        ["tumour"],
    )
    assert not [key for key in run.result | run.metrics[0] if "balanced" in key]
    for text in (repr(run), repr(scores)):
        assert "tumour; so no mean" in text
        assert "alanced acc" not in text
    assert scores.error_interval == tuple(run.result["test_error_interval"])
    assert scores.error_interval[1] - scores.error_interval[0] > 70  # of two patients


class Overconfident(nn.Module):
    """Its scores are the brightness, 30 times too large for classes that overlap."""

    @nn.compact
    def __call__(self, x):
        unused = self.param("unused", nn.initializers.zeros, ())
        return 30 * x.mean(axis=(1, 2)) * np.float32([[-1, 1]]) + 0 * unused


def overlapping(count, seed):
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    greys = random.normal(100 + 30 * labels, 20)[:, None, None] + random.normal(size=(count, 5, 5))
    return {"images": greys.clip(0, 255).astype(np.uint8), "labels": labels}


@pytest.mark.parametrize(("fraction", "part"), [(0, "test"), (0.3, "validation")])
def test_probabilities_are_calibrated_on_held_out_images_and_the_loss_stays_raw(
    fraction, part, tmp_path
):
    options = {"model": Overconfident, "epochs": 1, "validation_fraction": fraction}
    run = nptn_jax.train(tmp_path / "run", dataset=overlapping(2000, 0), progress=False, **options)
    assert run.result["calibrated_on"] == part
    assert run.result["test_loss"] == run.metrics[-1]["test_loss"] > 2
    own = nptn_jax.evaluate(run, overlapping(2000, 0))
    assert own.calibration_error == pytest.approx(run.result["test_calibration_error"], abs=0.01)
    new = overlapping(4000, 1)
    assert nptn_jax.evaluate(run, new).calibration_error < 5
    probabilities = run.predict(new["images"])
    is_sure = probabilities.max(axis=1) > 0.9
    assert np.mean((probabilities.argmax(axis=1) == new["labels"])[is_sure]) > 0.9
    folder = nptn_jax.export(run, tmp_path / "export")
    exported = jax.export.deserialize(bytearray((folder / "model.jaxexport").read_bytes()))
    assert_close(exported.call(new["images"][..., None]), probabilities)
    assert_close(
        nptn_jax.load_run(folder, model=Overconfident).predict(new["images"]), probabilities
    )


def test_a_few_images_that_are_all_right_make_for_no_certainty():
    labels = np.arange(8) % 2
    found = Predictions(labels, labels, labels, labels, 50.0 * np.eye(2)[labels])
    assert found.at_temperature(calibration.temperature(found)).confidence == pytest.approx(
        0.9, 1e-3
    )


def test_order_is_kept_where_the_softmax_saturates(tiny_run, tmp_path):
    margins, labels = np.float32([900, 800, 700, 600]), np.array([1, 1, 0, 0])
    logits, predicted = np.stack([0 * margins, margins], axis=1), np.ones(4, int)
    found = Predictions(labels, margins, predicted, margins, logits)
    assert measure(found)["auc"] == 1
    rows = prediction_rows(found.at_temperature(2), list("wxyz"), None, ("a", "b"))
    assert [row["log_odds"] for row in rows] == [450, 400, 350, 300]

    image = nptn_jax.load_dataset("mnist_sample").test.images[0, ..., 0]
    write_files(tmp_path, {"0.png": encoded(image)})
    sharp = nptn_jax.Run(
        tiny_run.workdir, dataclasses.replace(tiny_run.spec, temperature=1e-6), None
    )
    usual, saturated = (
        nptn_jax.predict_files(run, tmp_path, top="all") for run in (tiny_run, sharp)
    )
    assert saturated[1][2] == 0
    assert [row[1] for row in saturated] == [row[1] for row in usual]


def test_a_new_metric_is_one_record(tmp_path, monkeypatch):
    belief = Metric(
        name="belief",
        words="mean belief",
        function=lambda found: np.exp(-found.losses).mean(),
        higher_is_better=True,
        unit="",
        bounds=(0, 1),
    )
    monkeypatch.setitem(METRICS, "belief", belief)
    rates = {"learning_rate": [1e-9, 0.1]}
    study = nptn_jax.Study(
        name="s", settings=TINY, variants={"a": {}}, tune=rates, seeds=1, metric="belief"
    )
    report = nptn_jax.run_study(study, tmp_path, progress=False)
    assert (report.rows[0]["tuned"], report.rows[0]["metric"]) == (
        "learning_rate=0.1",
        "test_belief",
    )
    assert "Test mean belief" in report.markdown
