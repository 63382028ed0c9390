"""The CUDA kernel's source under sanitizers on the CPU, and as nvcc compiles it."""

import re
import shutil
import subprocess

import jax
import numpy as np
import pytest

from nptn_jax._src.ops import cuda
from nptn_jax._src.ops.cuda.calls import CudaCalls
from tests import oracle
from tests.helpers import needs_cuda_extra
from tests.ops import cuda_emulator, harness

pytestmark = pytest.mark.slow

SOURCES = cuda.build.SOURCE.parent
BARRIERS = [
    (path.name, found.start())
    for path in sorted(SOURCES.glob("*.cuh"))
    for found in re.finditer(r"__syncthreads\(\)", path.read_text())
]


def build(sanitizers, folder, sources=SOURCES):
    options = ["-O0", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", f"-I{sources}"]
    source, program = cuda_emulator.FOLDER / "harness.cc", folder / "harness"
    subprocess.run([*cuda_emulator.COMMAND, *options, source, "-o", program], check=True)
    return ["setarch", "-R", program]  # ThreadSanitizer fails under some address randomisation.


def exchange(case):
    calls = CudaCalls(case.resolved, len(case.x), *case.bias.shape, False)
    y, dx, dkernel, dbias = (a.astype(np.float32) for a in oracle.solve(case))
    x, dy, y, dx = (array.swapaxes(0, -1) for array in (case.x, case.dy, y, dx))
    weights, dweights = cuda.pack_weights(case.kernel, case.bias), cuda.pack_weights(dkernel, dbias)
    winners = np.zeros(calls.shape("winners"), calls.dtype("winners"))
    splits = calls.splits(1)
    partial_sums = np.full(weights.size * splits * (splits > 1), np.nan, np.float32)
    results = [y, y, dx, dweights]
    unset = [np.full(array.shape, np.nan, np.float32) for array in results]
    return [calls.sizes(1), x, weights, dy, winners, partial_sums, *unset], results


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_sanitizers_find_nothing(sanitizers, tmp_path):
    cases = [oracle.square_case(window) for window in range(1, 10)]
    cases += [oracle.random_case(seed, ties=seed > 8) for seed in range(14) if seed % 4 != 3]
    cases = [exchange(case) for case in cases]
    assert any(given[5].size for given, _ in cases), "no case splits the weights' gradient"
    harness.assert_right(harness.run(build(sanitizers, tmp_path), cases), cases)


@pytest.mark.parametrize(("name", "at"), BARRIERS)
def test_a_removed_barrier_is_a_race(name, at, tmp_path):
    sources = shutil.copytree(SOURCES, tmp_path / "sources")
    text = (sources / name).read_text()
    (sources / name).write_text(text[:at] + text[at:].replace("__syncthreads()", "", 1))
    done = harness.run(build("thread", tmp_path, sources), [exchange(oracle.square_case(3))])
    assert done.returncode
    assert b"data race" in done.stderr


@needs_cuda_extra
@pytest.mark.parametrize("architecture", [80, 90])
def test_no_kernel_spills_registers(architecture, tmp_path):
    command = [*cuda.build.compile_command([architecture]), "-cubin", "-Xptxas=-v"]
    command += ["-I", jax.ffi.include_dir(), cuda.build.SOURCE, "-o", tmp_path / "kernel.cubin"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    usage = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    assert len(usage) == log.count("Compiling entry function") > 0
    assert set(usage) == {("0", "0")}
