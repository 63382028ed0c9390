"""Runs that train together: each must be the run that it would have been alone."""

import collections
import dataclasses
import signal
import time

import jax
import numpy as np
import pytest

import nptn_jax
from nptn_jax import InputError, NptnError, Study
from nptn_jax._src.data.pool import ImagePool
from nptn_jax._src.errors import Diverged
from nptn_jax._src.launch import scheduling
from nptn_jax._src.launch.options import Assignment, Options
from nptn_jax._src.ops import dispatch
from nptn_jax._src.ops.cuda import build
from nptn_jax._src.recipes.given_settings import job_in
from nptn_jax._src.training import calls, cohort, feed
from nptn_jax._src.training.placement import Placement
from tests.helpers import TINY, assert_close, cpu_only, devices, start
from tests.ops import cuda_emulator

# They differ in everything that is a run-time value: also in their rows, steps and parts.
MEMBERS = [
    {},
    {"seed": 1, "learning_rate": 0.03, "weight_decay": 0, "rotation": 0},
    {"seed": 2, "epochs": 2, "rotation": 90, "translation": 2, "balance": "weights"},
    {"max_examples": 40, "fold": (2, 3), "flip": True},
    {"max_examples": 80, "validation_fraction": 0.01, "epochs": 4, "eval_every": 3},
]


def assigned(folder, members, **shared):
    folders = [folder / str(number) for number in range(len(members))]
    return [
        Assignment(path, job_in(path, TINY | shared | own, None))
        for path, own in zip(folders, members, strict=True)
    ]


def train(assignments, together=8, **options):
    options = Options(together=together, progress=False, **options)
    outcomes = dict(scheduling.train_all(assignments, options))
    return [outcomes[number] for number in range(len(assignments))]


def assert_same(run, alone):
    assert [list(row) for row in run.metrics] == [list(row) for row in alone.metrics]
    keys = ("step", "learning_rate", "train_loss", "test_loss", "validation_loss")
    ours, theirs = ([[row.get(k, 0) for k in keys] for row in r.metrics] for r in (run, alone))
    assert_close(ours, theirs, 2e-4)
    assert_close(run.variables, alone.variables, 2e-3)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return train(assigned(tmp_path_factory.mktemp("alone"), MEMBERS), together=None)


@pytest.fixture
def like_an_accelerator(monkeypatch):
    """The images stay on the devices, and a call takes several steps."""
    monkeypatch.setattr(feed, "CPU_STEPS", 3)
    monkeypatch.setattr(feed, "device_memory", lambda _: 10**10)


@pytest.mark.parametrize("count", [pytest.param(1, marks=pytest.mark.slow), 4])
def test_each_member_equals_its_run_alone(count, alone, tmp_path, request):
    if count == 4:
        request.getfixturevalue("like_an_accelerator")
    with devices(count):
        runs = train(assigned(tmp_path, MEMBERS), together=None if count == 4 else 8)
    for run, expected in zip(runs, alone, strict=True):
        assert_same(run, expected)
        assert (run.result["together"], expected.result["together"]) == (5, 1)
        assert run.result["devices"]["count"] == min(count, 3)  # Two on each need only three.


def test_members_resume_alone_or_with_others(alone, tmp_path):
    def stop(row, run):
        if row["epoch"] == 2 and run.config.epochs == 2:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt, match="saved 4 unfinished runs"):
        train(assigned(tmp_path, MEMBERS), callback=stop)
    assert [path.parent.name for path in tmp_path.glob("*/result.json")] == ["2"]
    assert_same(nptn_jax.train(tmp_path / "0", progress=False), alone[0])
    fresh = assigned(tmp_path / "fresh", MEMBERS[2:4])
    runs = train(assigned(tmp_path, MEMBERS) + fresh)
    for run, expected in zip(runs, alone + alone[2:4], strict=True):
        assert_same(run, expected)
    assert [run.result["together"] for run in runs] == [1, 5, 5, 5, 5, 5, 5]


@pytest.mark.parametrize(
    "layer",
    [{"layer": "conv", "implementation": "reference"}, pytest.param({}, marks=pytest.mark.slow)],
)
def test_a_member_survives_its_neighbours_failures(layer, tmp_path, like_an_accelerator):
    def fail(_, run):
        if run.config.seed == 2:
            raise ZeroDivisionError

    members = [{"learning_rate": 1e30}, {}, {"seed": 2}]
    runs = train(assigned(tmp_path, members, clip_norm=0, **layer), callback=fail)
    assert [type(run) for run in runs] == [Diverged, nptn_jax.Run, ZeroDivisionError]
    assert_same(runs[1], train(assigned(tmp_path / "alone", [{}], clip_norm=0, **layer))[0])
    with pytest.warns(UserWarning, match="weights of step 4 of 12"):
        nptn_jax.load_run(tmp_path / "2")


@pytest.mark.slow
def test_searches_for_ranges_stay_apart(tmp_path):
    shared = {"augment": {"shift": "auto"}, "validation_fraction": 0.01}
    members = [{}, {"seed": 1, "epochs": 2}]
    together = train(assigned(tmp_path, members, **shared))
    apart = train(assigned(tmp_path / "alone", members, **shared), together=1)
    for run, expected in zip(together, apart, strict=True):
        assert_same(run, expected)
        assert (run.result["together"], run.result["ranges/shift"]) == (
            2,
            expected.result["ranges/shift"],
        )


def test_calls_waits_and_compilations_do_not_grow_with_the_members(
    tmp_path, like_an_accelerator, monkeypatch, caplog
):
    counts = collections.Counter()

    def count(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: counts.update([name]) or function(*a))

    for owner, name in ((feed.Feed, "batches"), (Placement, "unstack"), (Placement, "put")):
        count(owner, name)
    monkeypatch.setattr("nptn_jax._src.launch.pictures.draw", lambda *_: None)
    found = {}
    for members in (2, 6):
        assignments = assigned(tmp_path / str(members), [{"seed": i} for i in range(members)])
        assignments[0].job.spec.network.initial_variables(0)
        for cached in (calls.training_call, calls.scoring_call):
            cached.cache_clear()
        counts.clear(), caplog.clear()
        jax.config.update("jax_log_compiles", True)  # in every thread
        try:
            train(assignments, checkpoint_seconds=1e9)
        finally:
            jax.config.update("jax_log_compiles", False)
        found[members] = dict(counts)
        assert caplog.text.count("Finished XLA compilation") == 2  # to train, and to score
    assert found[2] == found[6]
    # An epoch has 2 calls to train, 1 to estimate statistics and 2 to score. Its last has 1 more.
    assert found[2]["batches"] == 1 + 3 * 5 + 1


def test_folds_share_one_pool_of_images():
    whole = nptn_jax.load_dataset("mnist_sample").train.subset(slice(90))
    folds = [whole.subset(np.arange(90) % 3 != fold) for fold in range(3)]
    pool = ImagePool(folds)
    assert len(pool) == 90
    for fold in folds:
        assert (pool.packed()[pool.rows_of(fold)] == fold.images).all()


def test_cohorts_hold_what_can_share_a_program_and_fits(tmp_path, monkeypatch):
    members = [
        *({"seed": i} for i in range(5)),
        {"channels": 3},
        {"epochs": 20},
        {"optimizer": "adam"},
    ]
    assignments = dict(enumerate(assigned(tmp_path, members)))
    others = [[6], [5], [7]]
    assert scheduling.form_cohorts(assignments, None) == [[n] for n in range(8)]
    assert scheduling.form_cohorts(assignments, 4) == [[0, 1, 2], [3, 4], *others]
    each = cohort.member_bytes(assignments[0].job.spec)
    for memory, cohorts in ((100 * each, [[0, 1, 2, 3, 4]]), (4 * each, [[0, 1], [2, 3], [4]])):
        monkeypatch.setattr(feed, "device_memory", lambda _, memory=memory: memory)
        assert scheduling.form_cohorts(assignments, None) == cohorts + others
        assert scheduling.form_cohorts(assignments, 8) == cohorts + others


def test_a_cohort_that_runs_out_of_memory_is_divided(alone, tmp_path, monkeypatch):
    def only_alone(program, placement):
        if placement.members > 1:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")
        return training_call(program, placement)

    training_call = calls.training_call
    monkeypatch.setattr(calls, "training_call", only_alone)
    with pytest.warns(UserWarning, match="2 runs could not train together.*RESOURCE_EXHAUSTED"):
        runs = train(assigned(tmp_path, MEMBERS[:2]))
    assert [run.metrics for run in runs] == [run.metrics for run in alone[:2]]


@cpu_only
@pytest.mark.parametrize(
    "layer",
    ["maxout", pytest.param("p4", marks=pytest.mark.slow)],  # Both call Conv.
)
def test_on_a_gpu_a_cohorts_convolutions_take_the_kernel(layer, tmp_path, monkeypatch):
    small = {"layer": layer, "max_examples": 16, "batch_size": 8, "epochs": 1}
    members = [{}, {"seed": 1}]
    expected = train(assigned(tmp_path / "alone", members, **small), together=1)
    monkeypatch.setattr(build, "is_wanted", lambda: True)
    dispatch.convolve_nodes.clear_cache()
    with cuda_emulator.emulated():
        runs = train(assigned(tmp_path, members, **small))
    dispatch.convolve_nodes.clear_cache()
    calls.training_call.cache_clear(), calls.scoring_call.cache_clear()
    for run, solo in zip(runs, expected, strict=True):
        assert (run.result["implementation"], solo.result["implementation"]) == ("cuda", "cpu")
        assert_same(run, solo)


def test_a_tuned_study_forms_cohorts_and_reports_the_same(tmp_path):
    study = Study(
        name="rates",
        settings=TINY | {"epochs": 2},
        variants={"nptn": {}},
        conditions={"upright": {"rotation": 0}, "turned": {}},
        tune={"learning_rate": [0.001, 0.1]},
    )
    heard = collections.Counter()
    options = {"progress": False, "tensorboard": True}
    options["callback"] = lambda row, run: heard.update([run.workdir.name])
    together = nptn_jax.run_study(study, tmp_path / "together", together=4, **options)
    apart = nptn_jax.run_study(study, tmp_path / "apart", progress=False)
    for ours, theirs in zip(together.rows, apart.rows, strict=True):
        assert (ours["tuned"], ours["seeds"]) == (theirs["tuned"], 3)
        assert ours["mean"] == pytest.approx(theirs["mean"])
    assert sorted(heard.values()) == [2] * 8
    for name in heard:
        assert nptn_jax.load_run(tmp_path / "together" / name).result["together"] == 4
        assert list((tmp_path / "together" / name).glob("tensorboard/events*"))


def test_a_bad_size_is_refused(tmp_path):
    with pytest.raises(InputError, match="together must be a whole number"):
        nptn_jax.run_study("eth80", tmp_path, together=0)


@pytest.mark.slow
def test_an_extended_builtin_study_keeps_the_published_column(tmp_path):
    paper = nptn_jax.builtin_study("mnist_rotation")
    mine = dataclasses.replace(
        paper,
        variants={**paper.variants, "mine": {"layer": "maxout", "channels": 2}},
        settings={**paper.settings, "dataset": "mnist_sample"},
    )
    chosen = {"variants": ["mine"], "conditions": [90], "preset": "smoke", "progress": False}
    nptn_jax.run_study(mine, tmp_path, **chosen)
    rows = {
        row["variant"]: row for row in nptn_jax.report(tmp_path).rows if row["condition"] == "90"
    }
    assert (rows["conv"]["paper"], rows["mine"]["paper"], rows["mine"]["seeds"]) == (3.32, None, 1)
    paper.variants.clear()
    assert nptn_jax.builtin_study("mnist_rotation").variants
    with pytest.raises(NptnError, match="must be one of"):
        nptn_jax.builtin_study("os:getcwd")


KILLED = f"""
import sys, nptn_jax
study = nptn_jax.Study(
    name="killed", settings={TINY}, seeds=1,
    variants={{"short": {{"epochs": 15}}, "long": {{"epochs": 60}}}}
)
nptn_jax.run_study(study, sys.argv[1], together=2)
"""


@pytest.mark.slow
def test_kill_9_loses_no_finished_member(tmp_path):
    process, deadline = start("-c", KILLED, tmp_path), time.monotonic() + 300
    while not (finished := list(tmp_path.glob("short*/result.json"))):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)
    process.kill(), process.communicate()
    assert not list(tmp_path.glob("long*/result.json"))
    before = finished[0].read_text()
    assert nptn_jax.load_run(finished[0].parent).result["together"] == 2
    assert start("-c", KILLED, tmp_path).wait(300) == 0
    assert (finished[0].read_text(), len(list(tmp_path.glob("*/result.json")))) == (before, 2)
