"""No run is lost, overwritten or silently wrong."""

import errno
import json
import os
import shutil
import signal

import pytest

import nptn_jax
from nptn_jax import InputError, NptnError
from nptn_jax._src.runs import checkpoints, workdir
from nptn_jax._src.training import feed
from tests.helpers import TINY, assert_close, finish, flags, start, write_files


def train(folder, **settings):
    return nptn_jax.train(folder, progress=False, **TINY | settings)


def assert_identical(run, expected):
    assert run.metrics == expected.metrics
    assert_close(run.variables, expected.variables, 0)


def at_call(number, action, patch):
    """Acts before the n-th device call. An epoch of TINY has 4 to train, 2 + 4 to score."""
    calls, batches = [], feed.Feed.batches

    def counted(self, parts, ids):
        calls.extend([ids] if ids.size else [])
        if ids.size and len(calls) == number:
            action()
        return batches(self, parts, ids)

    patch.setattr(feed.Feed, "batches", counted)
    return calls


@pytest.mark.parametrize(
    ("number", "call"),
    [(signal.SIGTERM, 2), (signal.SIGUSR1, 14), (signal.SIGINT, 18), (signal.SIGTERM, 32)],
)
def test_a_signal_saves_and_the_same_command_goes_on(number, call, tiny_run, tmp_path, nptn):
    handler = signal.getsignal(number)
    with pytest.MonkeyPatch.context() as patch:
        calls = at_call(call, lambda: signal.raise_signal(number), patch)
        message = nptn("train", f"--workdir={tmp_path}", *flags(TINY), status=128 + number)
    assert "Run the same command again" in message
    assert len(calls) <= call + 2 + 4  # The statistics are estimated before saving.
    assert signal.getsignal(number) == handler
    assert not (tmp_path / "result.json").exists()
    assert_identical(train(tmp_path), tiny_run)


def crash(folder, call):
    def fail():
        raise SystemExit

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        at_call(call, fail, patch)
        train(folder, checkpoint_seconds=0)


@pytest.mark.parametrize("damage", ["truncate", "flip", "delete"])
def test_a_damaged_newest_checkpoint_falls_back(damage, tiny_run, tmp_path):
    crash(tmp_path, 20)
    newest = max((tmp_path / "checkpoints").iterdir(), key=lambda path: int(path.name))
    largest = max(filter(os.path.isfile, newest.rglob("d/*")), key=os.path.getsize)
    content = largest.read_bytes()
    if damage == "delete":
        shutil.rmtree(newest / "record")
    else:
        flipped = bytes(byte ^ (i % 500 == 250) for i, byte in enumerate(content))
        largest.write_bytes(content[:100] if damage == "truncate" else flipped)
    with pytest.warns(UserWarning, match="skipping the damaged checkpoint"):
        assert_identical(train(tmp_path), tiny_run)


def test_a_full_disk_leaves_the_last_good_checkpoint(tiny_run, tmp_path):
    crash(tmp_path, 6)
    step = checkpoints.restore(tmp_path / "checkpoints")[0]["step"]

    async def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(NptnError, match="last good one is kept"),
    ):
        patch.setattr("orbax.checkpoint.JsonCheckpointHandler.async_save", full)
        train(tmp_path, checkpoint_seconds=0)
    with pytest.warns(UserWarning, match=f"weights of step {step} of 12"):
        assert nptn_jax.load_run(tmp_path).result is None
    assert_identical(train(tmp_path), tiny_run)


def test_a_second_process_is_refused(tmp_path):
    with workdir.locked(tmp_path):
        _, err = finish(start("-m", "nptn_jax", "train", f"--workdir={tmp_path}"), status=1)
    assert err == f"nptn: error: another process is training in the workdir {tmp_path}\n"


def test_a_changed_config_or_dataset_is_shown(run_copy):
    with pytest.raises(InputError, match=r"epochs: 3 there, 4 here\n  seed: 0 there, 1 here"):
        train(run_copy, epochs=4, seed=1)
    with pytest.raises(InputError, match=r"dataset: mnist_sample \(checksum \w+\) there, arrays"):
        part = nptn_jax.load_dataset("mnist_sample").test
        train(run_copy, dataset=(part.images, part.labels))


def test_another_programs_folder_is_left_alone(tmp_path):
    (tmp_path / "checkpoints" / "7").mkdir(parents=True)
    with pytest.raises(InputError, match="holds checkpoints but no run"):
        train(tmp_path)


def test_divergence_stops_without_a_result(tmp_path):
    with pytest.raises(NptnError, match=r"not finite.*lower learning_rate"):
        train(tmp_path, learning_rate=1e30, clip_norm=0)
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize("content", ["", "[]", '{"format_version": 1}'])
def test_a_damaged_record_is_named(content, run_copy):
    (run_copy / "run.json").write_text(content)
    with pytest.raises(InputError, match=r"run\.json"):
        nptn_jax.load_run(run_copy)


@pytest.mark.parametrize(
    "change",
    [
        {"config": 3},
        {"config": {}},
        {"image_shape": None},
        {"mean": "x"},
        {"deviation": [0]},
        {"mean": [1, 2]},
    ],
)
def test_a_record_with_wrong_content_is_named(change, run_copy):
    path = run_copy / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        nptn_jax.load_run(run_copy)


@pytest.mark.slow
def test_kill_9_at_random_moments():
    assert "bit-identical" in finish(start("-m", "scripts.kill_and_resume", "--kills=4"))[0]


@pytest.mark.parametrize("name", ["lr=[1,2]/run", r"a\b*", "~runs"])
def test_any_folder_name_trains_resumes_and_loads(name, tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    crash(name, 8)
    assert_identical(train(name), tiny_run)
    assert os.listdir() == [name.split("/")[0]]
    assert_identical(nptn_jax.load_run(shutil.move(name, "[moved]")), tiny_run)


def test_a_save_that_cannot_be_read_back_costs_no_older_one(tmp_path, monkeypatch):
    crash(tmp_path, 6)
    before = checkpoints.numbers(tmp_path / "checkpoints")
    digests, digest = iter([None, "wrong"]), checkpoints.digest
    monkeypatch.setattr(checkpoints, "digest", lambda arrays: next(digests, None) or digest(arrays))
    with pytest.raises(NptnError, match="do not match their checksum"):
        train(tmp_path)
    assert set(before) <= set(checkpoints.numbers(tmp_path / "checkpoints"))
    assert not (tmp_path / "result.json").exists()


def test_a_users_files_are_neither_deleted_nor_loaded(tiny_run, tmp_path):
    crash(tmp_path, 6)
    own = {"checkpoints/best/a": b"1", "checkpoints/2026/a": b"2", "weights.safetensors": b"3"}
    write_files(tmp_path, own)
    assert_identical(train(tmp_path, checkpoint_seconds=0), tiny_run)
    assert {name: (tmp_path / name).read_bytes() for name in own} == own
    assert len(checkpoints.numbers(tmp_path / "checkpoints")) == 2


def test_a_finished_run_with_damaged_weights_starts_again_as_advised(run_copy, tiny_run):
    for path in run_copy.glob("checkpoints/*/record/metadata"):
        path.write_text("")
    with pytest.warns(UserWarning), pytest.raises(InputError, match="delete that folder"):
        train(run_copy)
    shutil.rmtree(run_copy / "checkpoints")
    with pytest.warns(UserWarning, match="training again"):
        assert_identical(train(run_copy), tiny_run)


def test_a_failed_plot_leaves_a_finished_run_even_without_sigusr1(tmp_path, monkeypatch):
    monkeypatch.setattr("nptn_jax._src.figures.style.save", lambda *_: 1 / 0)
    monkeypatch.delattr(signal, "SIGUSR1")
    with pytest.warns(UserWarning, match="could not be drawn"):
        train(tmp_path)
    assert nptn_jax.load_run(tmp_path).result is not None


def test_what_is_not_given_comes_from_the_run(tiny_run, tmp_path):
    crash(tmp_path, 20)
    assert_identical(nptn_jax.train(tmp_path, progress=False), tiny_run)


def test_a_stored_name_of_code_is_not_imported_to_resume(run_copy):
    record = json.loads((run_copy / "run.json").read_text())
    record["config"]["model"] = "this:Net"
    (run_copy / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="the model this:Net; give it again as model"):
        nptn_jax.train(run_copy)


def test_a_checkpoint_that_cannot_be_written_gives_one_message(tmp_path):
    code = """
import pathlib, resource, sys, numpy as np
from nptn_jax import NptnError
from nptn_jax._src.runs import checkpoints
resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
arrays = {f"a{i}": np.random.default_rng(i).random(9000) for i in range(20)}
try:
    checkpoints.save(pathlib.Path("checkpoints"), arrays, {})
except NptnError as error:
    sys.exit(str(error))
"""
    _, error = finish(start("-B", "-c", code, cwd=tmp_path), status=1)
    assert error.startswith("could not save a checkpoint")
    assert error.count("\n") == 1
