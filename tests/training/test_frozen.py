"""DINOv2, frozen features, and the choice of a group. Only the slow tests reach the model hub."""

import json
import shutil

import jax
import numpy as np
import pytest

import nptn_jax
from nptn_jax import InputError
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.heads import choice, features, linear
from nptn_jax._src.recipes import pretrained
from nptn_jax._src.recipes.given_settings import job_in
from nptn_jax._src.recipes.origin import taken_over
from tests.helpers import ROOT, TINY_DINOV2, assert_close, encoded, moved_at_random, write_files

FIXTURES = ROOT / "tests" / "fixtures" / "dinov2"
FROZEN = {"pretrained": TINY_DINOV2, "frozen": True, "image_size": 6, "progress": False}


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("plain", (10, 10)),
        ("plain", (4, 14)),
        ("gated", (4, 14)),
        pytest.param("facebook/dinov2-small", (112, 112), marks=pytest.mark.slow),
        pytest.param("facebook/dinov2-small", (224, 154), marks=pytest.mark.slow),
    ],
)
def test_dinov2_gives_the_outputs_of_transformers(name, sizes, tmp_path, request):
    if "/" in name:
        request.getfixturevalue("model_hub")
    source = name if "/" in name else FIXTURES / name
    job = job_in(tmp_path, {"pretrained": source, "frozen": True, "max_examples": 10}, None)
    inputs = np.random.RandomState(0).standard_normal((2, *sizes, 3)).astype(np.float32)
    found = jax.jit(job.spec.network.features)(taken_over(job.origin, job.spec), inputs)
    with np.load(FIXTURES / "outputs.npz") as outputs:
        expected = outputs["{} {} {}".format(name, *sizes)]
    np.testing.assert_allclose(found[:, : expected.shape[1]], expected, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def chosen(tmp_path_factory):
    """The classes lie on their sides or upright, so the quarter turns would merge them."""
    data = moved_at_random("d2")
    return nptn_jax.train(tmp_path_factory.mktemp("auto"), dataset=data, symmetry="auto", **FROZEN)


def test_auto_chooses_a_group_that_keeps_the_labels(chosen):
    accuracy = chosen.result["accuracy_by_symmetry"]
    assert chosen.config.symmetry == "d2"
    assert accuracy["d2"] > accuracy["c1"] > accuracy["d4"] + 10
    opened = nptn_jax.load_run(chosen.workdir)
    assert (opened.config.symmetry, opened.result["calibrated_on"]) == ("d2", "folds")
    assert nptn_jax.check_symmetry(opened, "d2") and not nptn_jax.check_symmetry(opened, "d4")
    scores = nptn_jax.evaluate(opened, moved_at_random("d2"))
    assert scores.loss == pytest.approx(chosen.result["test_loss"], 1e-3)
    again = nptn_jax.train(chosen.workdir, dataset=moved_at_random("d2"), symmetry="auto", **FROZEN)
    assert (again.result, again.config) == (chosen.result, chosen.config)


def test_only_training_images_choose_and_calibrate(chosen, tmp_path):
    data = nptn_jax.load_dataset(moved_at_random("d2"))
    other = {"x_train": data.train.images, "y_train": data.train.labels}
    other |= {"x_test": 255 - data.test.images, "y_test": data.test.labels[::-1]}
    run = nptn_jax.train(tmp_path, dataset=other, symmetry="auto", **FROZEN)
    assert (run.config.symmetry, run.spec.temperature) == ("d2", chosen.spec.temperature)
    assert_close(run.variables, chosen.variables, 0)


def test_the_network_stays_as_it_is(chosen):
    for (_, *path), array in pretrained.variables(str(TINY_DINOV2)).items():
        found = chosen.variables["params"]
        for name in path:
            found = found[name]
        assert (found == array).all()


def test_features_are_found_again_by_content(chosen, tmp_path, monkeypatch):
    computed, moved = [], features.moved
    monkeypatch.setattr(features, "moved", lambda *given: computed.append(1) or moved(*given))
    images, labels = moved_at_random("d2")
    weights = shutil.copytree(TINY_DINOV2, tmp_path / "moved")
    train = nptn_jax.load_dataset((images, labels)).train
    data = train.images[::-1], train.labels[::-1]
    options = FROZEN | {"pretrained": weights, "symmetry": "c4", "group_pooling": "max"}
    nptn_jax.train(tmp_path / "same", dataset=data, **options)
    assert not computed
    config = json.loads((weights / "config.json").read_text())
    (weights / "config.json").write_text(json.dumps(config | {"layer_norm_eps": 0.1}))
    nptn_jax.train(tmp_path / "other", dataset=data, **options)
    assert len(computed) == 4 * len(train)


def test_the_cache_keeps_to_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("NPTN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(features, "CACHE_BYTES", 300_000)
    nptn_jax.train(tmp_path / "run", dataset=moved_at_random("d2"), symmetry="d4", **FROZEN)
    with features.diskcache.Cache(tmp_path / "cache" / "features") as cache:
        assert 0 < len(cache) < 8 * 240 / 2


def test_deep_images_work_and_other_bands_are_refused(chosen, tmp_path):
    images, labels = moved_at_random("d2")
    deep = images.astype(np.float32) * 3 - 1000
    run = nptn_jax.train(tmp_path / "deep", dataset=(deep, labels), symmetry="d2", **FROZEN)
    assert run.result["test_error"] <= chosen.result["test_error"] + 10
    with pytest.raises(InputError, match="takes images of 3 channels, and these have 5"):
        nptn_jax.train(
            tmp_path / "bands", dataset=(deep[..., None].repeat(5, -1), labels), **FROZEN
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_size": 7}, "multiples of 2, and these are 7x7"),
        ({"epochs": 5}, "epochs does not apply with frozen"),
        ({"augment": "flip"}, "augment does not apply with frozen"),
        ({"pretrained": "none"}, "frozen needs pretrained"),
        ({"frozen": False, "symmetry": "auto"}, "symmetry=auto needs frozen"),
        ({"symmetry": "c8"}, "pooled only over c1, d1, c2, d2, c4, d4"),
        ({"symmetry": "round"}, "group must be"),
        ({"group_pooling": "max"}, "group_pooling applies only"),
    ],
)
def test_what_cannot_work_is_refused_before_it_claims_a_folder(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        nptn_jax.train(tmp_path / "run", dataset=moved_at_random("d2"), **FROZEN | settings)
    assert not (tmp_path / "run").exists()


def test_it_fine_tunes_and_exports_with_its_symmetry(chosen, tmp_path):
    images, labels = moved_at_random("d2")
    run = nptn_jax.train(
        tmp_path / "run", dataset=(images, labels), init_from=chosen, epochs=1, progress=False
    )
    assert (run.config.symmetry, run.config.frozen) == ("d2", None)
    assert run.result["test_error"] <= chosen.result["test_error"] + 10
    folder = nptn_jax.export(run, tmp_path / "export")
    model = jax.export.deserialize(bytearray((folder / "model.jaxexport").read_bytes()))
    colour = images[:3, :, :, None].repeat(3, -1)
    assert_close(model.call(colour[:, ::-1]), run.predict(images[:3]), 1e-4)


def test_two_classes_get_a_roc_curve_and_a_threshold(tmp_path, nptn, tiny_run):
    images, labels = moved_at_random("d2")
    data = images, np.array(["benign", "tumour"])[labels % 2]
    run = nptn_jax.train(tmp_path / "run", dataset=data, **FROZEN)
    scores = nptn_jax.evaluate(run, data, output=tmp_path / "scores")
    across, up = scores.roc.axes[0].lines[1].get_data()
    assert np.trapezoid(up, across) / 100**2 == pytest.approx(scores.auc)
    assert (tmp_path / "scores" / "roc.png").exists()

    new = write_files(tmp_path / "new", {f"{i}.png": encoded(images[i]) for i in range(9)})
    belief = run.predict(images[:9])[:, 1]
    limit = float(np.sort(belief)[1:3].mean())
    for threshold in (limit, f"benign={1 - limit}"):
        rows = nptn_jax.predict_files(run, new, threshold=threshold)
        assert [row[1] == "tumour" for row in rows] == (belief >= limit).tolist()
    assert nptn("predict", f"--workdir={run.workdir}", "--threshold=0", new).count("tumour") == 9
    for bad, message in ((30, "must be a probability"), ("cat=0.3", "must be one of benign")):
        with pytest.raises(InputError, match=message):
            nptn_jax.predict_files(run, new, threshold=bad)
    with pytest.raises(InputError, match="needs a run of two classes"):
        nptn_jax.predict_files(tiny_run, new, threshold=0.5)


def test_one_class_alone_neither_chooses_nor_calibrates():
    images = np.arange(30, dtype=np.uint8).reshape(30, 1, 1, 1)
    patients = np.repeat(["a", "b", "c"], 10)
    assert linear.folds_of(Part.of(images, patients == "a", patients)) is None
    assert linear.folds_of(Part.of(images, np.arange(30) % 2, patients)).max() == 2


def test_averaging_at_test_time_fits_the_head_to_unmoved_images(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "_STRENGTHS", [linear.USUAL_STRENGTH])
    monkeypatch.setattr(choice, "feature_counts", lambda _, total: [total])
    images, labels = moved_at_random("d2")
    options = {"dataset": (images, labels), **FROZEN}
    plain = nptn_jax.train(tmp_path / "plain", **options)
    run = nptn_jax.train(tmp_path / "run", symmetry="d2", group_pooling="test_time", **options)
    assert_close(run.variables, plain.variables, 0)
    averaged = nptn_jax.evaluate(plain, (images, labels), average="d2")
    assert run.result["test_error"] == pytest.approx(averaged.error)
    assert run.result["test_loss"] != pytest.approx(plain.result["test_loss"])
    assert nptn_jax.check_symmetry(run, "d2")
