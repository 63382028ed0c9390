"""What a call gets on a GPU by default, with the emulator in the GPU's place and planted faults."""

import functools
import json
import warnings

import jax
import numpy as np
import pytest

import nptn_jax
from nptn_jax import InputError, nptn_conv
from nptn_jax._src.benchmark.check import Check
from nptn_jax._src.launch import same_routine
from nptn_jax._src.ops import cuda, dispatch, routines
from nptn_jax._src.ops.cuda import build, first_use, tf32_calls
from nptn_jax._src.ops.fused import cache
from tests.helpers import assert_close, cpu_only, finish, needs_cuda_extra, normal, start
from tests.ops import cuda_emulator

pytestmark = cpu_only


def as_in_a_new_process():
    for function in (cuda._why_unusable, dispatch._warn_once):
        function.cache_clear()
    dispatch.convolve_nodes.clear_cache()


@pytest.fixture
def record(monkeypatch, tmp_path):
    """Makes the CPU count as a GPU. It returns the file in which the first check is kept."""
    cuda_emulator.load()
    monkeypatch.setattr(build, "load", lambda: tmp_path / "kernel.so")
    monkeypatch.setattr(build, "gpus", lambda: jax.local_devices()[:1])
    monkeypatch.setattr(cuda, "_given_up", None)
    as_in_a_new_process()
    with jax.default_matmul_precision(None):
        yield tmp_path / "kernel.json"
    as_in_a_new_process()


def chosen(transforms=3, size=(6, 6), **options):
    x, kernel = normal(0, 2, *size, 2), normal(1, *[3] * len(size), 2, 4, transforms)
    lowered = jax.jit(functools.partial(nptn_conv, **options)).lower(x, kernel)
    (name,) = dispatch.implementations_in(lowered)
    return name


def test_the_default_is_the_fastest_routine_that_can_serve_the_call(record):
    record.write_text('{"cpu": true}')
    assert chosen() == chosen(implementation="cuda") == chosen(precision="high") == "cuda_tf32"
    assert chosen(precision="highest") == chosen(transforms=17) == "cuda"
    assert chosen(size=(4, 4, 4)) == chosen(implementation="blocked") == "blocked"
    with jax.default_matmul_precision("float32"):
        assert chosen() == "cuda"


def test_the_kernel_is_checked_once_even_from_inside_a_trace(record, monkeypatch):
    layer, x = nptn_jax.NPTN(4, (3, 3)), normal(0, 2, 5, 5, 2)
    record.write_text('{"cpu": tr')
    y, variables = jax.jit(layer.init_with_output)(jax.random.key(0), x)
    assert_close(y, layer.clone(implementation="reference").apply(variables, x), 1e-2)
    assert json.loads(record.read_text()) == {"cpu": True}
    as_in_a_new_process()
    monkeypatch.delattr(first_use, "_passes")
    assert chosen() == "cuda_tf32"


def test_a_wrong_value_means_blocked_and_one_line(record, monkeypatch):
    pack = tf32_calls.Tf32Calls.pack_weights
    monkeypatch.setattr(tf32_calls.Tf32Calls, "pack_weights", lambda *given: 2 * pack(*given))
    with pytest.warns(RuntimeWarning, match="on the GPU: the kernel gave wrong values") as said:
        assert chosen() == chosen(transforms=2, precision="highest") == "blocked"
    assert (len(said), json.loads(record.read_text())) == (1, {"cpu": False})
    with pytest.raises(InputError, match="gave wrong values"):
        chosen(implementation="cuda")
    assert not Check({"checks": {}, "unavailable": routines.on_this_machine()[1]}).passed


def test_a_failed_build_means_blocked_and_one_line(record, monkeypatch):
    def fail():
        raise cache.BuildError("there is no nvcc")

    monkeypatch.setattr(build, "load", fail)
    with pytest.warns(RuntimeWarning, match="on the GPU: there is no nvcc") as said:
        assert chosen() == chosen(transforms=2) == "blocked"
    assert len(said) == 1
    assert Check({"checks": {}, "unavailable": routines.on_this_machine()[1]}).passed


def test_if_one_host_lacks_the_kernel_none_uses_it(record, monkeypatch):
    record.write_text('{"cpu": true}')
    for others, expected in ((True, "cuda_tf32"), (False, "blocked")):
        with monkeypatch.context() as patch:
            patch.setattr(jax, "process_count", lambda: 2)
            gather = functools.partial(np.append, others)
            patch.setattr(same_routine.multihost_utils, "process_allgather", gather)
            same_routine.agree()
        with warnings.catch_warnings(action="ignore"):
            assert chosen() == expected


LOWER = """
import jax, numpy as np, nptn_jax
from nptn_jax._src.ops import dispatch
x, kernel = np.ones((4, 6, 6, 2), "f"), np.ones((3, 3, 2, 4, 3), "f")
traced = jax.jit(nptn_jax.nptn_conv).trace(x, kernel)
for platform in ("cuda", "cpu"):
    print(*dispatch.implementations_in(traced.lower(lowering_platforms=(platform,))))
"""


@pytest.mark.slow
@needs_cuda_extra
def test_with_an_architecture_set_a_call_for_cuda_builds_and_takes_the_kernel(tmp_path):
    options = {"JAX_PLATFORMS": "cpu", "NPTN_CUDA_ARCH": 90, "NPTN_CACHE_DIR": tmp_path}
    for notices in (1, 0):
        out, err = finish(start("-c", LOWER, **options))
        assert out.split() == ["cuda_tf32", "cpu"]
        assert err.count("building its CUDA kernel") == notices
