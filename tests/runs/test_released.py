"""What earlier releases stored opens, predicts and resumes as it did."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pytest

import nptn_jax
from nptn_jax._src.runs import migrate, workdir
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.studies import catalog, plan
from nptn_jax._src.studies.stored_runs import StoredRuns
from nptn_jax._src.training.resolve import components_of, resolve
from tests.fixtures.format_1 import commands
from tests.helpers import ROOT, assert_close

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
        expected["settings"] = {"model": "two_layer", "batch_statistics": "running"} | expected[
            "settings"
        ]
    run = nptn_jax.train(tmp_path, dataset=data, progress=False, **expected["settings"])
    assert_same_metrics(run, expected["metrics"])
    for key in ("num_filters", "num_params"):
        assert run.result[key] == expected[key]
    assert run.result["implementation"] in (expected["implementation"], "cpu")


def test_the_committed_runs_are_found_by_their_studies():
    paths = sorted((ROOT / "experiments" / "results").glob("*/*/result.json"))
    assert len(paths) >= 176
    for path in paths:
        record = workdir.read_run_record(path)
        place, config = record["study"], record["config"]
        has_own_length = "epochs" in catalog.get(place["name"]).all_variants[place["variant"]]
        runs = plan.plan(
            catalog.get(place["name"]),
            preset="cpu",
            variants=[place["variant"]],
            conditions=[place["condition"]],
            seeds=config["seed"] + 1,
            epochs=None if has_own_length else place.get("overrides", config)["epochs"],
            implementation=config["implementation"],
        )
        run = runs[0 if place.get("cut_short") else -1]
        run = dataclasses.replace(run, trial=place.get("tuned"))
        spec = RunSpec.from_record(record)
        planned = run.config
        on_all = planned.validation_fraction == 0 and not place.get("cut_short")
        if catalog.get(place["name"]).tune and not on_all:  # Tuning sets a tenth aside.
            planned = dataclasses.replace(planned, validation_fraction=0.1)
        if planned.augment == "auto":
            planned = dataclasses.replace(planned, validation_fraction=0.15)
        paper = place["name"] not in ("rotated_digits", "transfer")
        if spec.first_format == 1 and not paper:  # The paper's studies keep their recipe anyway.
            planned = migrate.format_1_config(planned, components_of(planned), spec.image_shape)
        again = dataclasses.replace(spec, config=resolve(planned, spec.image_shape, spec.num_train))
        assert StoredRuns(path.parents[1]).folder_for(run, again)[0] == path.parent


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
    "name",
    [
        *("copies", "own_strided"),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                "twelve_bits",
                "dark_files",
                "transparent",
                "colour_from_grey",
                "odd_group_cnn",
                "strided_p4",
            )
        ),
    ],
)
def test_a_run_predicts_and_ends_as_it_began_though_the_defaults_have_changed(name, begun):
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
    run = nptn_jax.train(begun / name, progress=False, **settings)
    assert_same_metrics(run, expected["metrics"])
    assert run.result["num_test"] == expected["num_test"]
    scores = nptn_jax.evaluate(run, data)
    assert scores.left_out == run.result.get("test_trained_on", 0)
    assert bool(scores.left_out) == ("were trained on" in repr(run)) == (name == "copies")
    if not scores.left_out:
        assert scores.loss == pytest.approx(run.result["test_loss"], rel=1e-4)


def test_a_study_ends_as_it_began_and_more_seeds_get_todays_recipe_in_a_table_of_their_own(begun):
    def losses():
        return sorted(workdir.read_result(p)["test_loss"] for p in begun.glob("study/a-*"))

    report = nptn_jax.run_study(commands.study(), begun / "study", progress=False)
    assert_close(losses(), json.loads((begun / "study" / "expected.json").read_text()), 1e-3)
    assert [row["seeds"] for row in report.rows] == [2]
    report = nptn_jax.run_study(commands.study(3), begun / "study", progress=False)
    assert ([row["seeds"] for row in report.rows], len(losses())) == ([3, 2], 5)


def test_an_old_runs_training_images_are_found_again_in_its_data():
    run, data = nptn_jax.load_run(FIXTURES / "export"), nptn_jax.load_dataset("mnist_sample")
    scores = nptn_jax.evaluate(run, (data.train.images, data.train.labels))
    assert (scores.left_out, scores.num_images, scores.trained_on) == (64, 6000 - 64, 0)
