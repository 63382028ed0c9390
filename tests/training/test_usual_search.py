"""Which runs search for augmentations without being asked to."""

import numpy as np
import pytest

import nptn_jax
from nptn_jax._src.launch.options import Options
from nptn_jax._src.recipes.given_settings import job_in
from nptn_jax._src.studies.plan import plan
from nptn_jax._src.studies.sweep import Sweep
from tests.analysis.test_discovery import planted

IMAGES, LABELS = DATA = planted()


def job(folder, **settings):
    return job_in(folder, {"dataset": DATA} | settings, None)


def grouped(groups):
    return {"images": IMAGES, "labels": LABELS, "groups": groups}


@pytest.mark.parametrize(
    "dataset", [DATA, nptn_jax.load_dataset(DATA), grouped(np.arange(600) // 20)]
)
def test_own_images_get_the_search_and_keep_their_test_part(tmp_path, dataset):
    usual, asked, plain = (
        job(tmp_path, dataset=dataset, augment=augment) for augment in (None, "auto", "none")
    )
    assert usual.spec.record() == asked.spec.record()
    assert (usual.spec.config.augment, plain.spec.config.augment) == ("auto", None)
    np.testing.assert_array_equal(usual.data.test.fingerprints, plain.data.test.fingerprints)


@pytest.mark.parametrize(
    "settings",
    [
        {"flip": False},
        {"rotation": 30},
        {"validation_fraction": 0},
        {"validation_fraction": 0.02},
        {"epochs": 10},
        {"method": "augerino"},
        {"train_examples": 200},
        {"dataset": "mnist_sample", "epochs": 100},
        {"layer": "tn_turns"},
        {"model": "two_layer"},
        {"dataset": grouped(np.arange(600) // 200)},
        {"dataset": grouped(np.arange(600) // 300)},
    ],
    ids=lambda settings: ",".join(settings),
)
def test_other_runs_do_not_search_and_lose_no_images(tmp_path, settings):
    usual, plain = (job(tmp_path, **settings, augment=augment) for augment in (None, "none"))
    assert usual.spec.config.augment is None
    assert usual.data.checksum == plain.data.checksum


def test_a_stored_config_means_what_it_meant(tmp_path):
    for augment in ("none", "auto"):
        config = job(tmp_path, augment=augment).spec.config
        assert job(tmp_path, **config.given() | {"dataset": DATA}).spec.config == config


def test_a_study_augments_only_as_it_says(tmp_path):
    study = nptn_jax.Study(name="mine", variants={"one": {}}, settings={"dataset": DATA})
    runs = plan(study, preset="cpu")
    _, found = Sweep(study, tmp_path, None, Options()).located(runs[0])
    assert found.spec.config.augment is None


@pytest.mark.slow
def test_the_default_run_finds_the_flip_and_says_that_it_searches(tmp_path, capsys):
    run = nptn_jax.train(tmp_path, dataset=DATA, channels=4, eval_every=100)
    assert (run.result["ranges/flip"], run.result["ranges/turns"]) == (1, 0)
    assert "Searching for augmentations on 120 validation images" in capsys.readouterr().err
    assert nptn_jax.evaluate(run, dataset=DATA).error == pytest.approx(run.result["test_error"])
