"""When the CUDA kernel cannot be built or used, the error says why."""

import types
from unittest import mock

import jax
import numpy as np
import pytest

import nptn_jax
from nptn_jax._src.ops import cpu
from nptn_jax._src.ops.cuda import build
from nptn_jax._src.ops.fused.cache import BuildError
from tests.helpers import cpu_only, finish, start


def gpus(*capabilities):
    client = types.SimpleNamespace(platform_version="PJRT C API\ncuda 13000")
    found = [types.SimpleNamespace(client=client, compute_capability=c) for c in capabilities]
    return mock.patch("jax.local_devices", return_value=found)


def test_it_is_built_for_each_kind_of_device(monkeypatch):
    monkeypatch.delenv("NPTN_CUDA_ARCH", raising=False)
    with gpus("9.0", "8.6", "9.0", "12.0"):
        assert build.architectures() == [86, 90, 120]
    with gpus("7.5"), pytest.raises(BuildError, match=r"Ampere.*sm_75"):
        build.architectures()
    monkeypatch.setenv("NPTN_CUDA_ARCH", "9.0")
    with pytest.raises(BuildError, match="NPTN_CUDA_ARCH must be like 90"):
        build.architectures()


def test_without_nvcc_the_extra_is_named():
    with mock.patch("shutil.which", return_value=None), pytest.raises(BuildError, match="'cuda'"):
        build.compile_command([90])


@cpu_only
def test_training_without_a_gpu_is_refused_before_a_folder_is_made(tmp_path):
    command = start("-m", "nptn_jax", "train", f"--workdir={tmp_path}/run", "--implementation=cuda")
    assert "JAX sees no NVIDIA GPU" in finish(command, 2)[1]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("kernel", "message"), [((1, 1, 1, 1, 1, 2), "1-D and 2-D"), ((1, 1, 1, 257), "G up to 256")]
)
def test_what_it_cannot_serve_is_refused_by_name(kernel, message):
    x = np.ones((2,) * (len(kernel) - 2) + (1,), np.float32)
    with pytest.raises(nptn_jax.InputError, match=message):
        nptn_jax.nptn_conv(x, np.ones(kernel, np.float32), implementation="cuda")


def test_a_gpu_host_builds_no_cpu_kernel():
    x, kernel = np.ones((3, 7, 2), np.float32), np.ones((2, 2, 5, 3), np.float32)
    with (
        mock.patch("jax.default_backend", return_value="gpu"),
        mock.patch.object(cpu.build, "load", side_effect=AssertionError("it was built")),
    ):
        traced = jax.jit(nptn_jax.nptn_conv).trace(x, kernel)
        assert "dot_general" in traced.lower(lowering_platforms=("cuda",)).as_text()
