"""Several devices and hosts, simulated on the CPU; and compilation for accelerators."""

import importlib.util
import signal
import socket
import time

import jax
import numpy as np
import pytest

import nptn_jax
from nptn_jax._src.benchmark.steps import trace
from nptn_jax._src.training import feed
from nptn_jax._src.training.placement import Placement
from tests.helpers import MODEL_FAMILIES, TINY, assert_close, devices, finish, flags, start

slow = pytest.mark.slow


def losses(run):
    return [[row["train_loss"], row["test_loss"]] for row in run.metrics]


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "two_layer", "flip": True},
        pytest.param({"model": "two_layer", "layer": "conv"}, marks=slow),
        pytest.param({"model": "eth80"}, marks=slow),
        pytest.param({"model": "capsnet"}, marks=slow),
        pytest.param({"model": "resnet", "depth": 8}, marks=slow),
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_one_and_four_devices_give_the_same_losses(settings, tmp_path):
    runs = []
    for count in (1, 4):
        with devices(count):
            short = TINY | {"max_examples": 37, "epochs": 2} | settings
            runs.append(nptn_jax.train(tmp_path / str(count), progress=False, **short))
        assert (runs[-1].result["devices"]["count"], runs[-1].result["num_test"]) == (count, 37)
    assert_close(*map(losses, runs), 1e-4)


@pytest.mark.parametrize("counts", [(4, 1), (1, 4)])
def test_a_checkpoint_moves_between_device_counts(counts, tiny_run, tmp_path):
    batches = feed.Feed.batches
    with (
        devices(counts[0]),
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(KeyboardInterrupt),
    ):
        patch.setattr(
            feed.Feed, "batches", lambda *a: signal.raise_signal(signal.SIGTERM) or batches(*a)
        )
        nptn_jax.train(tmp_path, progress=False, **TINY)
    with pytest.warns(UserWarning, match="step 2 of 12"):
        nptn_jax.load_run(tmp_path)
    with devices(counts[1]):
        run = nptn_jax.train(tmp_path, progress=False, **TINY)
    assert_close(losses(run), losses(tiny_run), 1e-4)


def test_devices_that_do_not_divide_the_batch_are_reported():
    with devices(4), pytest.warns(UserWarning, match="using 3 of 4 devices"):
        assert len(Placement.of(1, 9).devices) == 3


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def two_hosts(folders, settings):
    address = free_address()
    hosts = {"coordinator_address": address, "num_processes": 2, "checkpoint_seconds": 0}
    return [
        start(
            "-m",
            "nptn_jax",
            "train",
            *flags(settings | hosts | {"workdir": folder, "process_id": i}),
        )
        for i, folder in enumerate(folders)
    ]


@slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_two_hosts_equal_one_and_resume_after_one_is_stopped(stop, tmp_path):
    settings = TINY | {"epochs": 6, "learning_rate": 0.01}
    folders = (tmp_path / "first", tmp_path / "second")
    first, second = two_hosts(folders, settings)
    try:
        deadline = time.monotonic() + 300
        while not list(folders[0].glob("checkpoints/[3-9]")):
            assert first.poll() is None, first.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.02)
        second.send_signal(stop)
        message = first.communicate(timeout=200)[1]
        second.communicate(timeout=200)
    finally:
        first.kill(), second.kill()
    assert first.returncode
    assert stop == signal.SIGKILL or "Run the same command again" in message
    assert not (folders[0] / "result.json").exists()

    printed = [finish(process)[0] for process in two_hosts(folders, settings)]
    assert ["test error" in text for text in printed] == [True, False]
    assert not folders[1].exists()
    run = nptn_jax.load_run(folders[0])
    assert (run.result["devices"]["hosts"], run.result["num_test"]) == (2, 64)
    alone = nptn_jax.train(tmp_path / "alone", progress=False, **settings)
    np.testing.assert_allclose(losses(run), losses(alone), rtol=1e-3)


FAILING_CALLBACK = """
import sys, nptn_jax
from nptn_jax._src.hosts import join_hosts
address, host, folder = sys.argv[1:]
join_hosts(address, 2, int(host))
from tests.helpers import TINY
study = nptn_jax.Study(name="s", variants={"one": {}}, settings=TINY, seeds=2)
try:
    nptn_jax.run_study(study, folder, callback=lambda _, run: 1 / run.config.seed)
except nptn_jax.NptnError as error:
    print(error)
"""


@slow
def test_an_error_on_the_first_host_ends_only_that_run_on_both(tmp_path):
    address = free_address()
    hosts = [start("-c", FAILING_CALLBACK, address, host, tmp_path) for host in range(2)]
    assert all("1 of 2 runs failed" in finish(process)[0] for process in hosts)
    assert [path.parent.name[-14:-9] for path in tmp_path.glob("*/result.json")] == ["seed1"]


def test_sigterm_ends_a_host_that_has_joined_but_is_not_training():
    code = f"""
import os, signal, time
from nptn_jax._src.hosts import join_hosts
join_hosts("{free_address()}", 1, 0)
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(5)
"""
    finish(start("-c", code), -signal.SIGTERM)


@pytest.mark.parametrize("model", MODEL_FAMILIES)
@slow
def test_a_step_lowers_for_accelerators_without_the_cpu_kernel(model):
    depth = 8 if model == "resnet" else None
    traced = trace(nptn_jax.Config(dataset="mnist", model=model, depth=depth), jax.devices())
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "custom_call @nptn_" not in text
        assert "dot_general" in text or "convolution" in text
        assert "all_reduce" in text


@slow
@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="the tpu extra is not installed")
def test_steps_compile_for_four_tpu_chips_in_little_memory():
    out, _ = finish(
        start("-m", "scripts.compile_step", JAX_DISABLE_MOST_OPTIMIZATIONS=0), timeout=1200
    )
    assert all(model in out for model in ("two_layer", "eth80", "capsnet", "resnet"))
