"""What earlier releases stored opens, predicts and resumes as it did."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pytest

import nptn_jax
from nptn_jax._src.runs import workdir
from tests.fixtures.format_1 import commands
from tests.helpers import ROOT, assert_close, shared

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"
NETWORKS = [
    *("conv", "conv_on_the_kernel", "nptn_mean", "maxout", "resnet", "eth80", "capsnet"),
    *("tn_turns", "tn_flips_turns", "tn_shifts", "tn_rotations"),
]


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    shutil.unpack_archive(FIXTURES / "networks.tar.xz", folder, filter="data")
    return folder


def assert_same_metrics(run, expected):
    rows = zip(run.metrics, expected, strict=True)
    assert_close([{key: row[key] for key in old} for row, old in rows], expected, 1e-3)


def stored(folder):
    expected = json.loads((folder / "expected.json").read_text())
    test, crop = nptn_jax.load_dataset("mnist_sample").test, slice(6, 6 + expected["side"])
    return expected, (test.images[:40, crop, crop], test.labels[:40] % 2)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_released_network_opens(name, networks):
    expected, (images, _) = stored(networks / name)
    with pytest.warns(UserWarning, match="weights of step 2 of 4"):
        run = nptn_jax.load_run(networks / name)
    assert_close(run.predict(images[:4]), np.array(expected["probabilities"]))
    assert expected["network"] in re.sub(r" channels?| filters? a node", "", repr(run))


@pytest.mark.slow
def test_a_released_tn_opens_with_any_number_of_angles(networks, tmp_path):
    shutil.copytree(networks / "tn_rotations", tmp_path, dirs_exist_ok=True)
    record = json.loads((tmp_path / "run.json").read_text())
    record["config"]["num_transforms"] = 72  # The templates' shapes do not depend on it.
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.warns(UserWarning, match="weights of step"):
        assert "72 filters a node" in repr(nptn_jax.load_run(tmp_path))


@pytest.mark.parametrize(
    ("name", "resumed"),
    [
        pytest.param(name, resumed, marks=[pytest.mark.slow] * (name != "nptn_mean"))
        for name in NETWORKS
        for resumed in (True, False)
        if resumed or name != "tn_rotations"  # A new run steers its filters.
    ],
)
def test_every_released_network_trains_to_the_same_end(name, resumed, networks, tmp_path):
    expected, data = stored(networks / name)
    if resumed:
        shutil.copytree(networks / name, tmp_path, dirs_exist_ok=True)
    else:
        rate = workdir.read_spec(networks / name).config.learning_rate
        earlier = {"model": "two_layer", "batch_statistics": "running", "learning_rate": rate}
        expected["settings"] = earlier | expected["settings"]
    run = nptn_jax.train(tmp_path, dataset=data, progress=False, **expected["settings"])
    assert_same_metrics(run, expected["metrics"])
    for key in ("num_filters", "num_params"):
        assert run.result[key] == expected[key]
    assert run.result["implementation"] in (expected["implementation"], "cpu")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "selection"),
    [
        ("mnist_rotation", {"preset": "paper", "variants": ["conv"], "conditions": [90]}),
        ("real_images", {"variants": ["conv"], "conditions": ["eurosat_500"]}),
    ],
)
def test_a_study_takes_the_committed_runs_as_finished(name, selection, tmp_path):
    folder = shutil.copytree(ROOT / "experiments" / "results" / name, tmp_path / name)
    before = set(folder.glob("*/result.json"))
    nptn_jax.run_study(name, folder, data_dir=shared("data"), callback=pytest.fail, **selection)
    assert set(folder.glob("*/result.json")) == before


def test_a_run_keeps_its_attributes():
    run = nptn_jax.load_run(FIXTURES / "run")
    assert run.workdir == FIXTURES.resolve() / "run"
    assert run.config == nptn_jax.Config(**run.result["config"])
    assert hash(run.config) == hash(dataclasses.replace(run.config))
    assert (run.config.model, run.config.layer, run.config.channels) == ("two_layer", "nptn", 2)
    assert (run.class_names, run.image_shape) == (tuple("0123456789"), (28, 28, 1))
    assert run.variables.keys() == {"params", "batch_stats"}
    images = np.zeros((2, 28, 28, 1), np.uint8)
    scores = run.model.apply(run.variables, run.normalize(images))
    assert_close(run.model.probabilities(scores), run(images))
    assert run.untrained().result is None


@pytest.fixture
def begun(tmp_path):
    """Runs that format 1 stopped after one epoch, each of which meets a changed default."""
    shutil.unpack_archive(FIXTURES / "commands.tar.xz", tmp_path, filter="data")
    path = tmp_path / "colour_from_grey" / "run.json"
    path.write_text(path.read_text().replace("/ROOT", str(tmp_path)))
    return tmp_path


@pytest.mark.filterwarnings("ignore:.*weights of step")
@pytest.mark.parametrize(
    ("name", "resumes"),
    [
        ("copies", False),
        ("own_strided", True),
        *(
            pytest.param(name, resumes, marks=pytest.mark.slow)
            for name, resumes in {
                "twelve_bits": False,
                "dark_files": False,
                "transparent": False,
                "colour_from_grey": False,
                "odd_group_cnn": True,
                "strided_p4": True,
            }.items()
        ),
    ],
)
def test_a_run_predicts_as_it_did_and_resumes_if_its_images_are_the_same(name, resumes, begun):
    settings = commands.settings(name, begun)
    expected, data = json.loads((begun / name / "expected.json").read_text()), settings["dataset"]
    run = nptn_jax.load_run(begun / name, model=commands.Strided)
    if isinstance(data, tuple):
        images = commands.noise(4, 8, 8, top=16) if name == "twelve_bits" else data[0][:4]
        assert_close(run.predict(images), np.array(expected["probabilities"]))
    else:
        assert_close(
            [row[2] for row in nptn_jax.predict_files(run, data)], expected["probabilities"]
        )
    if not resumes:
        with pytest.raises(nptn_jax.InputError, match=r"splits it otherwise.*--init_from"):
            nptn_jax.train(begun / name, progress=False, **settings)
        return
    run = nptn_jax.train(begun / name, progress=False, **settings)
    assert_same_metrics(run, expected["metrics"])
    assert nptn_jax.evaluate(run, data).loss == pytest.approx(run.result["test_loss"], rel=1e-4)
    assert_close(
        nptn_jax.load_run(run.workdir, model=commands.Strided).predict(images), run.predict(images)
    )


def test_a_study_finishes_its_begun_runs_and_starts_others_with_todays_defaults(begun):
    report = nptn_jax.run_study(commands.study(3), begun / "study", progress=False)
    results = [workdir.read_result(path) for path in sorted(begun.glob("study/a-*"))]
    assert [result["config"]["model"] for result in results] == [*["two_layer"] * 2, "small_resnet"]
    expected = json.loads((begun / "study" / "expected.json").read_text())
    assert_close(sorted(result["test_loss"] for result in results[:2]), expected, 1e-3)
    assert sorted(row["seeds"] for row in report.rows) == [1, 2]


def test_an_old_runs_training_images_are_found_again_in_its_data():
    run, data = nptn_jax.load_run(FIXTURES / "export"), nptn_jax.load_dataset("mnist_sample")
    scores = nptn_jax.evaluate(run, (data.train.images, data.train.labels))
    assert (scores.left_out, scores.num_images, scores.trained_on) == (64, 6000 - 64, 0)


def test_records_of_a_study_that_is_no_longer_built_in_are_reported(tmp_path):
    report = nptn_jax.report(FIXTURES / "transfer", output=tmp_path)
    rows = [(row["variant_label"], row["tuned"]) for row in report.rows if row["seeds"]]
    assert rows == [(name, "learning_rate=0.001") for name in ("Conv", "NPTN (2 filters a node)")]
    assert (report.rows[3]["mean"], "Left out" in report.markdown) == (pytest.approx(74.17), False)
