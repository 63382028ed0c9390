"""A GPU's verdict, with the emulator in the GPU's place and planted faults."""

import functools
import json
import sys

import jax
import pytest

import nptn_jax
from nptn_jax import nptn_conv
from nptn_jax._src.benchmark import agreement, check, first_check, routines, shapes, steps
from nptn_jax._src.ops import cuda, dispatch, verdicts
from nptn_jax._src.ops.cuda import tf32_calls
from nptn_jax._src.ops.verdicts import Verdict
from nptn_jax._src.training import run_verdict
from tests.helpers import TINY, cpu_only, flags, normal
from tests.ops import cuda_emulator

pytestmark = cpu_only
SMALL = {"narrow": shapes.Shape(1, 3, 2, 3, 2, 3), "wide": shapes.Shape(1, 1, 33, 32, 2, 1)}


@pytest.fixture(autouse=True)
def _an_emulated_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(verdicts, "gpu", lambda: "Emulated GPU")
    monkeypatch.setattr(verdicts, "path", lambda: tmp_path / "verdicts" / f"{verdicts.key()}.json")
    with cuda_emulator.emulated():
        yield
    dispatch.convolve_nodes.clear_cache()


def chosen(channels=4, size=(6, 6), **options):
    x, kernel = normal(0, 2, *size, channels), normal(1, *[3] * len(size), channels, channels, 3)
    traced = jax.jit(functools.partial(nptn_conv, **options)).trace(x, kernel)
    (name,) = dispatch.implementations_in(traced.lower())
    return name + "_tf32" * (name == "cuda" and "Tf32Calls" in str(traced.jaxpr))


def test_the_default_is_the_fastest_that_can_serve_the_call(monkeypatch):
    routines.store(Verdict(("reference", "cuda"), ("cuda_tf32", "cuda", "blocked")))
    with jax.default_matmul_precision(None):
        assert [chosen(), chosen(64)] == ["reference", "cuda_tf32"]
        assert chosen(64, precision="highest") == "cuda"
        assert chosen(64, implementation="blocked") == "blocked"
        assert chosen(64, (4, 4, 4)) == "blocked"  # The kernel has no 3-D windows.
        assert chosen(32, (128, 128)) == "cuda"  # `reference` would take too much memory.
    with jax.default_matmul_precision("float32"):
        assert chosen(64) == "cuda"
    monkeypatch.setattr(cuda, "why_unavailable", lambda: "there is no nvcc")
    assert chosen(48) == "blocked"


def test_a_verdict_is_for_one_gpu_and_one_jax_and_a_damaged_one_is_none(monkeypatch):
    routines.store(verdict := Verdict(("cuda",), ("cuda",)))
    assert verdicts.current() == verdict
    for patch in [
        (verdicts, "gpu", lambda: "Another"),
        (jax, "__version__", "9"),
        (verdicts, "_sources", str),
        (cuda.build, "toolchain", str),
    ]:
        with monkeypatch.context() as patcher:
            patcher.setattr(*patch)
            assert verdicts.stored() is None
    verdicts.path().write_text('{"format_version": 2, "narrow": 1')
    assert verdicts.current() == verdicts.PLAIN


@pytest.mark.parametrize(
    ("child", "reason"),
    [
        ("import os; os.kill(os.getpid(), 9)", "it crashed with signal 9"),
        ("import time; time.sleep(60)", "it took more than 1 seconds"),
        ("raise SystemExit('cuda gave wrong values')", "cuda gave wrong values"),
    ],
)
def test_a_failed_first_check_means_plain_jax_and_is_not_repeated(
    child, reason, monkeypatch, capsys
):
    monkeypatch.setattr(first_check, "COMMAND", [sys.executable, "-c", child])
    monkeypatch.setattr(first_check, "SECONDS", 1 if "sleep" in child else 60)
    for _ in range(2):
        first_check.ensure_verdict()
    _, line = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Using plain JAX: the GPU's check failed ({reason})")
    assert verdicts.stored() == verdicts.PLAIN


def test_a_command_checks_first_and_a_library_call_does_not(monkeypatch, nptn, tmp_path, tiny_run):
    calls = []
    monkeypatch.setattr(first_check, "_why_the_child_failed", lambda: calls.append(0) or "planted")
    nptn_jax.train(tiny_run.workdir, progress=False, **TINY)
    assert not calls
    nptn("train", f"--workdir={tiny_run.workdir}", *flags(TINY))
    assert len(calls) == 1


def test_a_resumed_run_keeps_its_choice_and_all_hosts_share_one(monkeypatch, tmp_path):
    routines.store(first := Verdict(("blocked",), ("cuda",)))
    settings = TINY | {"progress": False, "epochs": 2}
    with pytest.raises(ZeroDivisionError):
        nptn_jax.train(tmp_path / "run", callback=lambda *_: 1 / 0, **settings)
    routines.store(second := Verdict(("reference",), ()))
    assert nptn_jax.train(tmp_path / "run", **settings).result["implementation"] == "blocked"
    assert [run_verdict.agreed(tmp_path / name) for name in ("run", "new")] == [first, second]
    monkeypatch.setattr(run_verdict.multihost_utils, "process_allgather", lambda own: [own, False])
    assert run_verdict.agreed(tmp_path / "run") == verdicts.PLAIN


@pytest.fixture
def small_checks(monkeypatch):
    monkeypatch.setattr(agreement, "CASES", {"small": shapes.Shape(1, 4, 2, 3, 2, 3)})
    monkeypatch.setattr(shapes, "MAIN", SMALL)
    monkeypatch.setattr(first_check, "_CASES", ["small"])
    monkeypatch.setattr(first_check, "_TIMED", list(SMALL))


def break_tf32(monkeypatch):
    pack = tf32_calls.Tf32Calls.pack_weights
    monkeypatch.setattr(tf32_calls.Tf32Calls, "pack_weights", lambda *given: 2 * pack(*given))
    jax.clear_caches()


@pytest.mark.slow
def test_the_short_check_ranks_every_routine_and_stops_at_a_wrong_value(small_checks, monkeypatch):
    first_check.short_check()
    assert [sorted(ranking) for ranking in verdicts.stored()] == [sorted(verdicts.ROUTINES)] * 2
    verdicts.path().unlink()
    break_tf32(monkeypatch)
    with pytest.raises(SystemExit, match="cuda_tf32 gave wrong values"):
        first_check.short_check()
    assert verdicts.stored() is None
    jax.clear_caches()


@pytest.mark.slow
def test_the_command_leaves_a_wrong_routine_out_of_the_verdict(
    small_checks, monkeypatch, nptn, tmp_path
):
    monkeypatch.setitem(steps.NETWORKS, "cifar10", {"dataset": "mnist", "batch_size": 8})
    monkeypatch.setattr(check, "_training_losses", lambda _: [2.0, 1.0])
    break_tf32(monkeypatch)
    assert "a check failed" in nptn("check", f"--output={tmp_path}/check.json", status=1)
    assert sorted(verdicts.stored().wide) == ["blocked", "cuda", "reference"]
    assert json.loads((tmp_path / "check.json").read_text())["verdict"]["wide"] == list(
        verdicts.stored().wide
    )
    jax.clear_caches()


def test_routines_are_ranked_by_their_times_for_each_width():
    def times(**milliseconds):
        return {name: {"ms": [value]} for name, value in milliseconds.items()}

    found = {
        "cifar2": times(conv=1, blocked=2, cuda=3, reference=1),
        "wide": times(conv=1, blocked=9, cuda=3),
    }
    assert routines.ranked(found, ["blocked", "cuda", "reference"]) == (
        ("reference", "blocked", "cuda"),
        ("cuda", "blocked"),
    )
