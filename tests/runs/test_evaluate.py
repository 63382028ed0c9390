import json

import numpy as np
import pytest

import nptn_jax
from nptn_jax import InputError
from tests.helpers import encoded, write_files


@pytest.fixture(scope="module")
def digits():
    return nptn_jax.load_dataset("mnist_sample").test.subset(slice(40))


def test_it_repeats_the_runs_own_test_and_draws_it(run_copy, tiny_run, nptn):
    assert "of 64 images" in nptn("evaluate", f"--workdir={run_copy}")
    record = json.loads((run_copy / "evaluation" / "evaluation.json").read_text())
    assert record["error"] == pytest.approx(tiny_run.result["test_error"])
    assert record["loss"] == pytest.approx(tiny_run.result["test_loss"], rel=1e-5)
    assert sum(count for _, _, count in record["confusion"]) == 64
    assert (run_copy / "evaluation" / "confusion.pdf").exists()
    assert nptn_jax.evaluate(tiny_run, rotation=180).loss > record["loss"]


def test_all_of_other_data_is_scored_under_a_users_transformation(tiny_run, digits):
    data = digits.images, digits.labels
    scored = nptn_jax.evaluate(tiny_run, data, rotation=0, transformation=lambda x: x[:, ::-1])
    predicted = tiny_run.predict(digits.images[:, ::-1]).argmax(axis=1)
    expected = np.histogram2d(digits.labels, predicted, np.arange(11))[0]
    np.testing.assert_array_equal(scored.confusion, expected)
    assert scored.class_errors["1"] == pytest.approx(
        100 * np.mean(predicted[digits.labels == 1] != 1)
    )


def test_a_transformations_amounts_are_taken_in_turn(tiny_run, digits):
    flip = nptn_jax.analysis.Transformation(lambda x, a: x + a * (x[:, ::-1] - x), [0, 1])
    scored = nptn_jax.evaluate(
        tiny_run, (digits.images, digits.labels), rotation=0, transformation=flip
    )
    images = digits.images
    images[1::2] = images[1::2, ::-1]
    assert scored.loss == pytest.approx(
        nptn_jax.evaluate(tiny_run, (images, digits.labels), rotation=0).loss
    )


def test_classes_are_matched_by_name_even_if_there_is_one(tiny_run, digits, tmp_path):
    large = digits.images[0].repeat(2, 0).repeat(2, 1).repeat(3, 2)
    write_files(tmp_path, {"7/a.png": encoded(large)})
    assert nptn_jax.evaluate(tiny_run, tmp_path).confusion[7].sum() == 1
    write_files(tmp_path, {"seven/a.png": encoded(large)})
    with pytest.raises(InputError, match="does not know: seven"):
        nptn_jax.evaluate(tiny_run, tmp_path)


def test_a_runs_own_training_images_are_never_scored(digits, tmp_path):
    data = digits.images[:, 10:14, 10:14], digits.labels % 2
    run = nptn_jax.train(
        tmp_path, dataset=data, model="two_layer", epochs=1, channels=1, progress=False
    )
    assert nptn_jax.evaluate(run, data).num_images == run.result["num_test"] == 8
