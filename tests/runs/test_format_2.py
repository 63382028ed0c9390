"""What format 2 stored opens and predicts as it did, and resumes where its images are the same."""

import json
import shutil

import pytest

import nptn_jax
from nptn_jax import InputError
from nptn_jax._src.runs import workdir
from tests.fixtures.format_2 import commands
from tests.helpers import ROOT, assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*weights of step")


@pytest.fixture
def stored(tmp_path):
    archive = ROOT / "tests" / "fixtures" / "format_2" / "commands.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    for path in [*tmp_path.rglob("run.json"), *tmp_path.rglob("result.json")]:
        path.write_text(path.read_text().replace("/ROOT", str(tmp_path)))
    return tmp_path


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def probabilities(run, root, data):
    if isinstance(data, tuple):
        return run.predict(data[0][:4]).tolist()
    rows = nptn_jax.predict_files(run, root / "images" if data.is_file() else data)
    return [row[2] for row in rows]


@pytest.mark.parametrize("name", ["finished_patients", "no_data", "pages", "sparse_band"])
def test_a_run_predicts_as_it_did_also_once_exported(name, stored):
    data, run = commands.settings(name, stored)["dataset"], nptn_jax.load_run(stored / name)
    runs = [run, nptn_jax.load_run(nptn_jax.export(run, stored / "again"))]
    if name == "finished_patients":
        runs.append(nptn_jax.load_run(stored / "export"))
        assert "kept whole: 8 train, 2 test" in repr(run)
    for each in runs:
        assert_close(probabilities(each, stored, data), expected(stored / name)["probabilities"])


@pytest.mark.parametrize("name", ["patients", "searching", "no_data"])
def test_a_run_ends_by_its_own_settings_and_scale(name, stored):
    data = commands.settings(name, stored)["dataset"]
    run = nptn_jax.train(stored / name, dataset=data, progress=False)
    assert run.config.learning_rate == 0.01
    for key in ("train_loss", "test_loss"):
        assert run.result[key] == pytest.approx(expected(stored / name)["metrics"][-1][key], 1e-3)


def test_a_run_whose_split_leaked_is_not_resumed_or_scored_as_held_out(stored):
    settings, folder = commands.settings("unnamed_patients", stored), stored / "unnamed_patients"
    before = (folder / "run.json").read_text()
    with pytest.raises(InputError, match=r"splits it otherwise.*--init_from=.*unnamed_patients"):
        nptn_jax.train(folder, **settings)
    assert (folder / "run.json").read_text() == before
    with pytest.raises(InputError, match=r"are of groups that .* was trained on"):
        nptn_jax.evaluate(folder, settings["dataset"])
    assert nptn_jax.evaluate(folder, group_key="none").num_images == 8


def test_an_old_runs_groups_are_found_again_in_its_data(stored):
    commands.settings("finished_patients", stored)
    files = commands.tiffs(stored / "new", ~commands.noise(10, 8, 8)).glob("*/*.tif")
    rows = [f"{file},{file.parent.name},P{file.stem}" for file in files]
    (stored / "later.csv").write_text("\n".join(["file,label,patient", *rows]))
    assert nptn_jax.evaluate(stored / "export", stored / "later.csv").left_out == 8


def test_a_study_keeps_its_run_and_gives_a_new_one_todays_rate(stored):
    nptn_jax.run_study(commands.study(stored, 2), stored / "study", progress=False)
    results = [workdir.read_result(path) for path in sorted(stored.glob("study/a-*"))]
    assert [result["config"]["learning_rate"] for result in results] == [0.01, 0.003]


def test_a_comparison_is_reported_again_and_pools_no_two_recipes(stored):
    runs = sorted(stored.glob("compared/folds/*-fold*"))
    old = json.loads((stored / "compared_rows.json").read_text())
    for row, before in zip(commands.compare(stored).rows, old, strict=True):
        assert (row["mean"], row["auc"]) == pytest.approx((before["mean"], before["auc"]))
    assert sorted(stored.glob("compared/folds/*-fold*")) == runs
    shutil.rmtree(runs[0])
    with pytest.raises(
        InputError, match=r"defaults that have changed since \(learning_rate=0\.01\)"
    ):
        commands.compare(stored)
