import json
import re
import time

import jax
import numpy as np
import pytest
from PIL import Image
from tqdm import tqdm

import nptn_jax
from nptn_jax import InputError
from nptn_jax._src import progress
from nptn_jax._src.training import feed, steps
from tests.helpers import TINY, assert_close, cpu_only, uncalibrated


def test_a_finished_run_leaves_its_records(tiny_run):
    folder = tiny_run.workdir
    result = json.loads((folder / "result.json").read_text())
    assert (result["format_version"], result["implementation"]) == (3, "cpu")
    assert (result["num_test"], result["num_filters"]) == (64, 3 * (2 + 2 * 16))
    assert result["config"].items() >= TINY.items()
    assert (
        result["data_checksum"] == nptn_jax.load_dataset("mnist_sample", max_examples=64).checksum
    )
    assert (result["versions"]["jax"], result["devices"]["count"]) == (jax.__version__, 1)
    assert [(row["epoch"], row["step"]) for row in tiny_run.metrics] == [(1, 4), (2, 8), (3, 12)]
    assert result["test_loss"] == tiny_run.metrics[-1]["test_loss"]
    assert (folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")


@cpu_only
@pytest.mark.slow
def test_a_convnet_trains_alike_on_the_kernel_and_says_so(tmp_path):
    settings = TINY | {"layer": "conv", "epochs": 1, "progress": False}
    stock = nptn_jax.train(tmp_path / "stock", implementation="reference", **settings)
    nptn_jax.train(tmp_path / "fused", **settings)
    fused = nptn_jax.load_run(tmp_path / "fused")
    assert [run.result["implementation"] for run in (stock, fused)] == ["lax.conv", "cpu"]
    images = nptn_jax.load_dataset("mnist_sample").test.take(slice(8))
    assert_close(fused.predict(images), stock.predict(images), 1e-3)


def test_it_learns_and_every_test_image_is_scored_once(tmp_path):
    settings = {"batch_size": 48, "epochs": 1, "channels": 4, "rotation": 20}
    trained = nptn_jax.train(tmp_path, validation_fraction=0.1, progress=False, **settings)
    run, test = nptn_jax.load_run(tmp_path), nptn_jax.load_dataset("mnist_sample").test
    assert (trained.result["num_validation"], trained.result["num_test"]) == (600, 2000)
    probabilities = np.asarray(uncalibrated(run)(run.spec.as_tested(test.images, np.arange(2000))))
    error = 100 * (probabilities.argmax(axis=1) != test.labels).mean()
    assert run.result["test_error"] == pytest.approx(error)
    loss = -np.log(probabilities[np.arange(2000), test.labels]).mean()
    assert run.result["test_loss"] == pytest.approx(loss, rel=1e-5)
    assert error < 15


@pytest.mark.slow
def test_a_small_set_of_ones_own_trains_well_by_default(tmp_path):
    random = np.random.default_rng(0)
    images = random.integers(100, size=(40, 12, 20, 3), dtype=np.uint8)
    images[:20, ::2] += 100
    images[20:, :, ::2] += 100
    run = nptn_jax.train(
        tmp_path, dataset=(images, ["rows"] * 20 + ["columns"] * 20), progress=False
    )
    assert (run.class_names, run.result["test_error"]) == (("columns", "rows"), 0)
    assert run.predict(images[19:21]).argmax(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize("memory", [10**9, 1], ids=["on the device", "streamed"])
def test_many_steps_a_call_give_the_same_run(memory, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "CPU_STEPS", 3)
    monkeypatch.setattr(feed, "device_memory", lambda _: memory)
    monkeypatch.setattr(feed, "steps_per_call", min)  # 3, so that 4 batches need padding
    counts, batches = [], feed.Feed.batches
    monkeypatch.setattr(
        feed.Feed, "batches", lambda *given: counts.append(given[2].shape[1]) or batches(*given)
    )
    run = nptn_jax.train(tmp_path, progress=False, **TINY)
    assert max(counts) == 3
    assert_close(run.metrics, tiny_run.metrics, 1e-4)


def test_sets_of_about_one_size_share_a_program(tmp_path, caplog):
    assert [feed.steps_per_call(n, 32) for n in (1, 17, 19, 33, 65, 781)] == [1, 20, 20, 20, 24, 32]
    changes = {"max_examples": 70, "learning_rate": 0.03, "weight_decay": 1e-3, "seed": 1}
    nptn_jax.train(tmp_path / "first", progress=False, **TINY)
    with jax.log_compiles():
        nptn_jax.train(tmp_path / "second", progress=False, **TINY | changes)
        jax.jit(lambda x: x + 1)(0)
    compiled = re.findall(r"Finished XLA compilation of (\S+)", caplog.text)
    assert compiled == ["jit(<lambda>)"]


def test_bfloat16_keeps_float32_weights_and_a_trace_is_written(tiny_run, tmp_path):
    run = nptn_jax.train(tmp_path, dtype="bfloat16", profile=True, progress=False, **TINY)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(run.variables)} == {"float32"}
    assert 0 < abs(run.metrics[0]["train_loss"] - tiny_run.metrics[0]["train_loss"]) < 0.1
    assert list((tmp_path / "profile").rglob("*.xplane.pb"))


def test_the_time_to_go_leaves_out_the_compilation(tmp_path, monkeypatch):
    def begun_a_day_ago(items, title, **options):
        bars.append(tqdm(items, title, **options))
        bars[0].start_t = bars[0].last_print_t = bars[0].start_t - 86_400
        return bars[0]

    bars = []
    monkeypatch.setattr(progress, "bar", begun_a_day_ago)
    nptn_jax.train(tmp_path, **TINY)
    assert bars[0].n == bars[0].total
    assert bars[0].format_dict["elapsed"] < 86_400


def test_a_finished_run_is_not_trained_again(run_copy, tiny_run, monkeypatch):
    monkeypatch.chdir(run_copy.parent)
    before = time.time_ns()
    assert nptn_jax.train("run", **TINY).result == tiny_run.result
    assert [p.name for p in run_copy.rglob("*") if p.stat().st_mtime_ns > before] in ([], [".lock"])


def test_predict_takes_other_sizes_and_refuses_floats(tiny_run):
    images = nptn_jax.load_dataset("mnist_sample").test.take(slice(70))
    assert_close(tiny_run.predict(images[..., 0]), tiny_run(images))
    large = images.repeat(2, 1).repeat(2, 2).repeat(3, 3)
    shrunk = [Image.fromarray(x).resize((28, 28), Image.LANCZOS).convert("L") for x in large]
    assert_close(tiny_run.predict(large), tiny_run.predict(np.stack(shrunk)))
    for bad in (images / 255, images[0], np.zeros((40, 50, 3), np.uint8)):
        with pytest.raises(InputError, match="batch of uint8"):
            tiny_run.predict(bad)
    with pytest.raises(InputError, match=r"batch of \(28, 28, 1\)"):
        tiny_run(images[:, 1:])


def test_a_cpus_step_is_in_no_loop(tiny_run):
    """XLA's convolutions are fast on a CPU only outside loops, even those that run once."""
    spec, ids = tiny_run.spec, np.zeros((feed.CPU_STEPS, 16), np.int32)
    state = steps.initial_state(spec, tiny_run.variables)
    arrays = steps.Recipe.of(spec), state, np.zeros((16, 784), np.uint8), steps.Batch(ids, ids, ids)
    program = jax.make_jaxpr(lambda *given: steps.train_steps(steps.Program.of(spec), *given, None))
    primitives = {equation.primitive.name for equation in program(*arrays).eqns}
    assert "dot_general" in primitives and not primitives & {"scan", "while"}
