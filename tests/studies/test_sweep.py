import runpy

import numpy as np
import pytest

import nptn_jax
from nptn_jax import NptnError, plan_study
from nptn_jax._src import files
from nptn_jax._src.data import mnist
from nptn_jax._src.recipes.resolve import resolve
from nptn_jax._src.studies import catalog, plan
from tests.helpers import ROOT, moved_at_random, shared


@pytest.mark.parametrize(
    ("name", "cpu", "paper", "epochs"),
    [
        ("cifar10", 18, 30, (20, 300)),
        ("eth80", 20, 20, (100, 100)),
        ("mnist_rotation", 60, 100, (8, 300)),
        ("mnist_translation", 60, 100, (8, 300)),
        ("capsules", 12, 20, (4, 50)),
        ("ablation", 30, 46, (15, 300)),
        ("rotated_digits", 24, 40, (100, 100)),
    ],
)
def test_presets_and_launchers(name, cpu, paper, epochs, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [f"{name}.py", "--dry_run"])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(ROOT / "experiments" / f"{name}.py"), run_name="__main__")
    listed = capsys.readouterr().out.splitlines()
    full = plan_study(name, preset="paper")
    assert (len(set(listed)), len(set(full))) == (cpu, paper)
    trial_epochs = catalog.get(name).tune_epochs
    for n, runs in zip(epochs, (listed, full), strict=True):
        for run in (run for run in runs if not run.startswith(("c8-", "hnet-"))):  # own lengths
            assert f"-{trial_epochs if trial_epochs and '=' in run else n}ep-" in run
    smoke = {run.split("-")[0] for run in plan_study(name, preset="smoke")}
    assert smoke == set(catalog.get(name).variants)


@pytest.mark.parametrize(
    ("name", "seeds", "trials"),
    [("augmentation", 120, 48), ("real_images", 144, 144), ("pretrained", 314, 0)],
)
@pytest.mark.usefixtures("tiny_hub")
def test_the_studies_of_small_sets(name, seeds, trials, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [f"{name}.py", "--dry_run"])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(ROOT / "experiments" / f"{name}.py"), run_name="__main__")
    tuning = ["=" in run for run in capsys.readouterr().out.splitlines()]
    assert (tuning.count(False), tuning.count(True)) == (seeds, trials)


@pytest.mark.usefixtures("tiny_hub")
def test_the_pretrained_study_reports_the_chosen_group_and_the_plain_error(tmp_path):
    study = nptn_jax.builtin_study("pretrained")
    condition = study.conditions["eurosat_dinov2_100"]
    condition |= {"dataset": moved_at_random("d2"), "train_examples": 96, "seeds": 2}
    for variant in study.variants.values():
        variant["image_size"] = 6
    options = {"conditions": ["eurosat_dinov2_100"], "variants": ["plain", "auto"], "epochs": 5}
    report = nptn_jax.run_study(study, tmp_path, progress=False, **options)
    plain, auto = (row for row in report.rows if row["seeds"])
    assert (plain["chosen_groups"], auto["chosen_groups"]) == ("", "d2, d2")
    assert (auto["schedule"], list(report.figures)) == ("frozen", ["pretrained"])
    results = [files.read_record(path) for path in tmp_path.glob("auto-*/result.json")]
    assert auto["error"] == pytest.approx(np.mean([result["test_error"] for result in results]))


def test_shards_split_a_study_exactly():
    shards = [plan_study("cifar10", controls=True, num_shards=7, shard=i) for i in range(7)]
    assert sorted(run for shard in shards for run in shard) == sorted(
        plan_study("cifar10", controls=True)
    )
    assert {len(shard) for shard in shards} == {3, 4}


@pytest.mark.parametrize(("implementation", "conv"), [("cpu", "cpu"), ("blocked", None)])
def test_an_implementation_goes_to_the_layers_that_have_it(implementation, conv):
    options = {"preset": "cpu", "controls": True, "implementation": implementation}
    runs = plan.plan(catalog.get("cifar10"), **options)
    assert {run.config.layer: run.config.implementation for run in runs} == {
        "conv": conv,
        "maxout": conv,
        "nptn": implementation,
        "tn_turns": implementation,
    }


@pytest.mark.slow
def test_a_failed_run_loses_no_other_and_a_second_call_does_only_it(tmp_path):
    options = {"preset": "smoke", "data_dir": mnist.SAMPLE_DIR, "progress": False, "seeds": 3}
    options |= {"variants": ["nptn_9_4"], "conditions": [4]}

    def second_fails(_, run):
        if run.config.seed == 1:
            raise MemoryError("no room")

    with pytest.raises(NptnError, match=r"1 of 3 runs failed:\n.*seed1.*no room"):
        nptn_jax.run_study("mnist_translation", tmp_path, callback=second_fails, **options)
    assert "2 of 3, unfinished" in (tmp_path / "report.md").read_text()
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/result.json")}
    report = nptn_jax.run_study("mnist_translation", tmp_path, **options)
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    (row,) = (row for row in report.rows if row["seeds"])
    assert (row["seeds"], row["filters"], row["schedule"][:5]) == (3, 612, "smoke")
    assert len({nptn_jax.load_run(p).result["test_loss"] for p in tmp_path.glob("nptn*")}) == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eth80", "cifar10", "capsules"])
def test_a_study_runs_on_its_real_data(name, tmp_path):
    variants = list(catalog.get(name).variants)[-1:]
    options = {
        "preset": "smoke",
        "variants": variants,
        "data_dir": shared("data"),
        "progress": False,
    }
    assert any(row["seeds"] for row in nptn_jax.run_study(name, tmp_path, **options).rows)


def test_rivals_run_only_on_request_and_official_digits_only_by_name():
    added = set(plan_study("eth80", rivals=True)) - set(plan_study("eth80"))
    assert {name.split("-")[0] for name in added} == {"stn", "scattering", "hnet", "tigranet"}
    assert {name.split("-")[1] for name in plan_study("rotated_digits")} == {"stand_in"}


def test_the_rotated_digits_networks_are_as_their_labels_say():
    study = catalog.get("rotated_digits")
    for run in plan.plan(study, preset="cpu", seeds=1, variants=list(study.variants)[:-1]):
        config = resolve(run.config, (28, 28, 1), 12_000)
        filters = f", {config.num_transforms} filters a node" * ((config.num_transforms or 1) > 1)
        assert f"({config.channels} channels{filters})" in study.variants[run.variant]["label"]
