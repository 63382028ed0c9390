"""A user's study, and plain runs, from the sweep to the report."""

import dataclasses
import json
import re
import shutil
import types

import numpy as np
import pytest
from scipy import stats

import nptn_jax
from nptn_jax import InputError, Study, plan_study
from nptn_jax._src import files
from nptn_jax._src.errors import Diverged
from tests.helpers import ROOT, TINY_DINOV2, finish, start

LAYERS = {"conv": {"layer": "conv"}, "nptn": {"label": "Mine_ 100% <b>"}}


@pytest.fixture
def trained(monkeypatch):
    """Replaces training by a rule: validation prefers the rate 0.2, and the test set 0.3."""
    specs = []

    def train(folder, job, study):
        spec, data = job.spec, job.data
        config = spec.config
        if config.learning_rate > 10:
            return Diverged("not finite")
        if not (folder / "result.json").exists():
            specs.append(spec)
            error = (
                10 * abs(config.learning_rate - 0.3) + config.seed / 10 + (config.layer == "conv")
            )
            result = {"test_error": error, "test_loss": 1, "num_filters": 1, "num_params": 1}
            result |= {"label": spec.label, "num_train": len(data.train)}
            if data.validation is not None:
                result |= {
                    "validation_error": abs(config.learning_rate - 0.2),
                    "validation_loss": 1,
                }
            folder.mkdir(parents=True)
            place = {"study": study} if study else {}
            files.write_record(folder / "result.json", result | place | spec.record())
        return types.SimpleNamespace(result=files.read_record(folder / "result.json"))

    monkeypatch.setattr(
        "nptn_jax._src.launch.scheduling.train_all",
        lambda assignments, _: enumerate(train(*each) for each in assignments),
    )
    return specs


def cells(report, *columns):
    rows = (row for row in report.rows if row["seeds"])
    return [tuple(row[column] for column in columns) for row in rows]


def test_tuning_chooses_on_validation_data_and_the_report_needs_only_records(trained, tmp_path):
    study = Study(name="rates", variants=LAYERS, tune={"learning_rate": [0.1, 0.2, 0.3, 99]})
    nptn_jax.run_study(study, tmp_path / "runs")
    runs = [(spec.config.seed, spec.config.learning_rate) for spec in trained]
    assert runs == 2 * [(0, 0.1), (0, 0.2), (0, 0.3), (1, 0.2), (2, 0.2)]
    assert {spec.config.validation_fraction for spec in trained} == {0.1}
    report = nptn_jax.report(shutil.copytree(tmp_path / "runs", tmp_path / "moved"))
    assert cells(report, "tuned", "seeds", "mean", "verdict") == [
        ("learning_rate=0.2", 3, pytest.approx(2.1), None),
        ("learning_rate=0.2", 3, pytest.approx(1.1), "better"),
    ]
    assert r"Mine_ 100% \<b>" in report.markdown
    assert r"Mine\_ 100\% \textless{}b" in (tmp_path / "moved" / "report.tex").read_text()


def test_short_trials_choose_the_values_and_count_as_no_seed(trained, tmp_path):
    tune = {"tune": {"learning_rate": [0.3, 0.2]}, "tune_epochs": 2}
    study = Study(name="s", variants={"a": {}}, settings={"epochs": 6}, seeds=2, **tune)
    report = nptn_jax.run_study(study, tmp_path)
    runs = [(spec.config.epochs, spec.config.seed, spec.config.learning_rate) for spec in trained]
    assert runs == [(2, 0, 0.3), (2, 0, 0.2), (6, 0, 0.2), (6, 1, 0.2)]
    assert cells(report, "tuned", "seeds", "schedule") == [("learning_rate=0.2", 2, "6 epochs")]
    assert "with seed 0 and 2 epochs" in report.markdown
    assert "Left out" not in report.markdown
    for folder in tmp_path.glob("*-6ep-*"):
        shutil.rmtree(folder)
    assert cells(nptn_jax.report(tmp_path), "seeds") == []
    assert len(plan_study(study, epochs=2)) == 3  # At the trials' length, the best is seed 0.


@pytest.mark.parametrize("tune_epochs", [None, 2])
def test_with_no_validation_fraction_only_the_trials_set_images_aside(
    tune_epochs, trained, tmp_path
):
    tune = {"tune": {"learning_rate": [0.3, 0.2]}, "tune_epochs": tune_epochs}
    settings = {"epochs": 6, "validation_fraction": 0}
    study = Study(name="s", variants={"a": {}}, settings=settings, seeds=2, **tune)
    report = nptn_jax.run_study(study, tmp_path)
    runs = [(spec.num_train, spec.config.seed, spec.config.learning_rate) for spec in trained]
    assert runs == [(5400, 0, 0.3), (5400, 0, 0.2), (6000, 0, 0.2), (6000, 1, 0.2)]
    assert cells(report, "tuned", "seeds") == [("learning_rate=0.2", 2)]
    assert (list(report.figures), "Left out" in report.markdown) == (["s"], False)
    for path in list(tmp_path.glob("*/result.json")):
        if files.read_record(path)["study"].get("cut_short"):
            shutil.rmtree(path.parent)
    assert cells(nptn_jax.report(tmp_path), "seeds") == [(2,)]


def test_sizes_have_their_own_seeds_and_are_drawn_as_curves(trained, tmp_path):
    sizes = {
        "many": {"label": "Digits, 400", "train_examples": 400},
        "few": {"label": "Digits, 40", "train_examples": 40, "seeds": 3},
    }
    study = Study(name="s", variants=LAYERS, conditions=sizes, seeds=2)
    report = nptn_jax.run_study(study, tmp_path)
    assert cells(report, "seeds", "unfinished") == 2 * [(2, False)] + 2 * [(3, False)]
    (ax,) = report.figures["s"].axes
    assert list(ax.get_xticks()) == [40, 400]
    curves = [list(curve.lines[0].get_ydata()) for curve in ax.containers]
    assert curves == [pytest.approx([3.1, 3.05]), pytest.approx([2.1, 2.05])]
    assert len(plan_study(study, seeds=1)) == len(plan_study(study, preset="smoke")) == 4


def test_seeds_that_draw_their_own_images_share_a_row(trained, tmp_path):
    study = Study(name="s", variants=LAYERS, settings={"train_examples": 40}, redraws=True)
    for shard in (1, 0, 5, 3, 2, 4):  # They may finish in any order.
        report = nptn_jax.run_study(study, tmp_path, num_shards=6, shard=shard)
    trained.sort(key=lambda spec: (spec.config.layer, spec.config.seed))
    checksums = [spec.data_checksum for spec in trained]
    assert (len(set(checksums)), checksums[:3]) == (3, checksums[3:])
    assert (list(report.figures), cells(report, "seeds")) == (["s"], [(3,), (3,)])

    errors = {"conv": [10, 20, 30], "nptn": [9, 18.9, 28.7]}
    for path in tmp_path.glob("*/result.json"):
        record = files.read_record(path)
        error = errors[record["study"]["variant"]][record["config"]["seed"]]
        files.write_record(path, record | {"test_error": error})
    _, found = cells(nptn_jax.report(tmp_path), "interval_low", "interval_high")
    paired = stats.ttest_rel(errors["nptn"], errors["conv"]).confidence_interval()
    assert found == pytest.approx(tuple(paired))
    with pytest.raises(InputError, match="redraws needs train_examples"):
        Study(name="s", variants=LAYERS, redraws=True)


def test_equal_gaps_give_no_verdict_whatever_their_rounding(trained, tmp_path):
    study = Study(name="s", variants=LAYERS, settings={"train_examples": 40}, redraws=True)
    nptn_jax.run_study(study, tmp_path)
    for path in tmp_path.glob("*/result.json"):
        record = files.read_record(path)
        wrong = [20, 33, 47][record["config"]["seed"]] + (record["study"]["variant"] == "conv")
        files.write_record(path, record | {"test_error": 100 * wrong / 270})
    assert cells(nptn_jax.report(tmp_path), "verdict") == [(None,), ("not resolved",)]


def test_an_old_draw_does_not_join_those_of_newer_data(trained, tmp_path):
    settings = {"dataset": tmp_path / "data.npz", "train_examples": 10}
    study = Study(name="s", variants={"one": {}}, settings=settings, redraws=True)
    for seeds in (3, 2):
        images = np.random.default_rng(seeds).integers(256, size=(60, 8, 8), dtype=np.uint8)
        np.savez(settings["dataset"], images=images, labels=np.arange(60) % 2)
        report = nptn_jax.run_study(study, tmp_path / "runs", seeds=seeds)
    assert cells(report, "seeds") == [(2,), (3,)]


def test_each_length_of_a_study_has_its_own_frozen_runs(trained, tmp_path):
    frozen = {"pretrained": TINY_DINOV2, "frozen": True, "image_size": 6}
    settings = {"max_examples": 20, "epochs": 7}
    study = Study(name="s", variants={"frozen": frozen, "scratch": {}}, settings=settings, seeds=2)
    for epochs in (2, None):
        report = nptn_jax.run_study(study, tmp_path, epochs=epochs)
    assert cells(report, "schedule", "seeds") == [
        (schedule, 2)
        for schedule in ("frozen, or 7 epochs", "short schedule, frozen, or 2 epochs of 7")
        for _ in study.variants
    ]


def test_a_variant_may_have_fewer_seeds_and_conditions(trained, tmp_path):
    variants = {"all": {}, "costly": {"layer": "conv", "seeds": 2, "conditions": [40]}}
    sizes = {count: {"train_examples": count, "seeds": 3} for count in (40, 80)}
    study = Study(name="s", variants=variants, conditions=sizes)
    rows = nptn_jax.run_study(study, tmp_path).rows
    assert [
        (row["variant"], row["condition"], row["seeds"], row["unfinished"]) for row in rows
    ] == [
        ("all", "40", 3, False),
        ("costly", "40", 2, False),
        ("all", "80", 3, False),
    ]
    with pytest.raises(InputError, match="none of these variants runs under these conditions"):
        plan_study(study, variants=["costly"], conditions=[80])
    with pytest.raises(InputError, match="condition of costly"):
        Study(name="s", variants=variants)


def test_a_condition_without_runs_is_named_in_place_of_its_rows(trained, tmp_path):
    study = Study(name="s", variants=LAYERS, conditions={a: {"rotation": a} for a in (17, 34, 51)})
    text = nptn_jax.run_study(study, tmp_path, conditions=[34], variants=["conv"]).markdown
    assert "Not run: 17; 51." in text
    assert re.findall(r"^\| (\d+) ", text, re.MULTILINE) == ["34", "34"]


def test_a_tuned_cell_stays_in_one_shard_and_a_fixed_setting_is_not_tuned():
    variants = {"a": {}, "b": {"learning_rate": 1}}
    study = Study(name="s", variants=variants, seeds=2, tune={"learning_rate": [1, 2]})
    assert [plan_study(study, num_shards=3, shard=i) for i in range(3)] == [
        [
            "a-standard-seed0 learning_rate=1",
            "a-standard-seed0 learning_rate=2",
            "a-standard-seed1",
        ],
        ["b-standard-seed0"],
        ["b-standard-seed1"],
    ]


def test_each_dataset_is_its_own_and_unlike_widths_share_a_table(trained, tmp_path):
    def data(side):
        return np.arange(20, dtype=np.uint8).repeat(side**2).reshape(20, side, side), np.arange(
            20
        ) % 2

    study = Study(
        name="sets",
        settings={"model": "resnet"},
        variants={"narrow": {"widths": [2, 2, 2]}, "wide": {"widths": [4, 4, 4]}},
        conditions={8: {"dataset": data(8)}, 9: {"dataset": data(9)}, "m": {"train_examples": 50}},
        seeds=1,
    )
    report = nptn_jax.run_study(study, tmp_path)
    assert [spec.image_shape[0] for spec in trained] == [8, 8, 9, 9, 28, 28]
    assert (list(report.figures), len(cells(report, "mean"))) == (["sets"], 6)


def test_an_edited_study_keeps_the_runs_that_still_fit_and_shows_the_others_apart(
    trained, tmp_path
):
    study = Study(name="edits", variants=LAYERS, seeds=2)
    nptn_jax.run_study(study, tmp_path)
    edited = dataclasses.replace(study, variants=LAYERS | {"nptn": {"learning_rate": 0.3}})
    report = nptn_jax.run_study(edited, tmp_path, variants=["nptn"])
    assert cells(report, "variant", "difference") == [
        ("conv", None),
        ("nptn", pytest.approx(-3)),
        ("nptn", None),
    ]
    report = nptn_jax.run_study(dataclasses.replace(edited, baseline="nptn"), tmp_path)
    assert len(trained) == 6
    assert cells(report, "difference")[0] == (pytest.approx(3),)


def test_plain_runs_are_compared_by_the_settings_in_which_they_differ(trained, tmp_path):
    for number in range(8):
        seed, layer, rotation = number % 2, ("nptn", "conv")[number // 2 % 2], 90 * (number // 4)
        nptn_jax.train(tmp_path / str(number), seed=seed, layer=layer, rotation=rotation)
    nptn_jax.train(tmp_path / "fast", learning_rate=0.3)
    shutil.copytree(tmp_path / "0", tmp_path / "copy")
    report = nptn_jax.report(tmp_path)
    assert cells(report, "condition_label", "variant_label", "seeds") == [
        ("rotation=0", "ConvNet (36 channels), learning_rate=0.1", 2),
        ("rotation=0", "NPTN (12 channels, 3 filters a node), learning_rate=0.1", 2),
        ("rotation=0", "NPTN (12 channels, 3 filters a node), learning_rate=0.3", 1),
        ("rotation=90", "ConvNet (36 channels), learning_rate=0.1", 2),
        ("rotation=90", "NPTN (12 channels, 3 filters a node), learning_rate=0.1", 2),
    ]
    assert "copy repeats another run" in report.markdown


CODE = """
from flax import linen as nn

def activate(x):
    return {activation}(x)

class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(10)(activate(x.mean(axis=(1, 2))))
"""


def test_runs_of_other_code_are_never_pooled_and_never_lost(trained, tmp_path):
    def seeds_by_table(activation, seeds):
        exec(CODE.format(activation=activation), names := {"__name__": "notebook"})
        study = Study(name="s", variants={"a": {"model": names["Net"]}}, seeds=seeds)
        nptn_jax.train(tmp_path / "plain" / f"{activation}{seeds}", model=names["Net"], seed=seeds)
        return [row[0] for row in cells(nptn_jax.run_study(study, tmp_path / "study"), "seeds")]

    assert seeds_by_table("nn.relu", 2) == [2]
    assert seeds_by_table("nn.tanh", 3) == [3, 2]
    assert seeds_by_table("nn.relu", 2) == [2, 3]
    assert len(trained) == 5 + 2
    assert cells(nptn_jax.report(tmp_path / "plain"), "seeds") == [(1,), (1,)]


def test_tuning_on_the_test_images_is_refused(trained, tmp_path):
    test = nptn_jax.load_dataset("mnist_sample").test.subset(slice(40))
    data = {"x_train": test.images[:30], "y_train": test.labels[:30] % 2}
    for part in ("val", "test"):
        data |= {f"x_{part}": test.images[30:], f"y_{part}": test.labels[30:] % 2}
    study = Study(name="s", variants={"a": {"dataset": data}}, tune={"learning_rate": [1, 2]})
    with pytest.raises(nptn_jax.NptnError, match="are validation images too"):
        nptn_jax.run_study(study, tmp_path)


def test_a_record_never_has_a_study_imported(trained, tmp_path):
    nptn_jax.run_study(Study(name="s", variants={"a": {}}, seeds=1), tmp_path)
    (path,) = tmp_path.glob("*/result.json")
    record = json.loads(path.read_text())
    del record["study"]["definition"]
    record["study"]["name"] = "examples.soft_nptn:study"
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match="its study must be one of"):
        nptn_jax.report(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"baseline": "cnv"}, "baseline must be one of conv, nptn"),
        ({"variants": {"a": {"epoch": 1}}}, "variant a: 'epoch'; valid ones include epochs"),
        ({"variants": {"a/b": {}}}, "names files"),
        ({"variants": {"a": {"layer": "gone:Layer"}}}, "a under standard: .*no module gone"),
        ({"settings": {"seed": 1}}, "cannot set seed"),
        ({"tune_epochs": 0}, "tune_epochs must be"),
        ({"tune": {"learning_rate": 0.1}}, "list of values"),
        ({"tune": {"learning_rate": [0.1, -1]}}, "learning_rate must be above 0"),
    ],
)
def test_a_wrong_study_is_named_before_any_run(changes, message):
    with pytest.raises(InputError, match=message):
        plan_study(Study(**{"name": "s", "variants": LAYERS} | changes))


def test_the_example_is_short_and_in_the_manual():
    text = (ROOT / "examples" / "soft_nptn.py").read_text()
    assert len(text.splitlines()) < 80
    assert text in (ROOT / "docs" / "extending.md").read_text()


@pytest.mark.slow
def test_the_example_gets_its_report(tmp_path):
    shutil.copy(ROOT / "examples" / "soft_nptn.py", tmp_path)
    command = ("-m", "nptn_jax", "study", "soft_nptn:study", "--workdir=runs", "--seeds=2")
    finish(start(*command, "--conditions=small", cwd=tmp_path, JAX_DISABLE_MOST_OPTIMIZATIONS=0))
    found = cells(nptn_jax.report(tmp_path / "runs"), "variant", "seeds", "filters", "mean")
    assert [row[:3] for row in found] == [(name, 2, 408) for name in ("conv", "nptn", "soft")]
    assert max(row[3] for row in found) < 70
