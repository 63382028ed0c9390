"""The CUDA kernel's source under sanitizers on the CPU, and as nvcc compiles it."""

import io
import re
import shutil
import subprocess

import jax
import numpy as np
import pytest

from nptn_jax._src.ops import cuda
from nptn_jax._src.ops.cuda.calls import CudaCalls
from nptn_jax._src.ops.cuda.tf32_calls import Tf32Calls
from tests import oracle
from tests.helpers import assert_close, needs_cuda_extra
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


def exchange(case, kind):
    """The harness's arrays, and a check of the four that it writes."""
    calls = kind(case.resolved, len(case.x), *case.bias.shape, False)
    y, dx, dkernel, dbias = oracle.solve(case)
    x, dy, y, dx = (array.swapaxes(0, -1) for array in (case.x, case.dy, y, dx))
    weights = calls.pack_weights(cuda.weight_rows(case.kernel, case.bias))
    winners = np.zeros(calls.shape("winners"), calls.dtype("winners"))
    shapes = y.shape, y.shape, dx.shape, (calls.splits(1), *weights.shape)
    unset = [np.full(shape, np.nan, np.float32) for shape in (calls.scratch(1), *shapes)]

    def check(output):
        *found, sums = (np.frombuffer(output.read(a.nbytes), a.dtype) for a in unset[1:])
        assert_close(found, [y.ravel(), y.ravel(), dx.ravel()])
        rows = cuda.weight_rows(dkernel, dbias)
        unpack = jax.linear_transpose(calls.pack_weights, rows)
        assert_close(unpack(sums.reshape(shapes[-1]).sum(axis=0)), [rows])

    return [calls.sizes(1), x, weights, dy, winners, *unset], check


def small_case(window, transforms, outputs):
    """For the tensor cores, whose every product is a barrier here: whole packs of whole numbers."""
    random, nodes = np.random.default_rng(window), (3, outputs, transforms)
    shapes = (12, 3, 7, 3), (window, window, *nodes), nodes, (12, 3, 4, outputs)
    arrays = (random.integers(-4, 5, shape).astype(np.float32) for shape in shapes)
    return oracle.Case(*arrays, (1, 2), ((window // 2, (window - 1) // 2),) * 2, (1, 1))


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_sanitizers_find_nothing(sanitizers, tmp_path):
    cases = [oracle.square_case(window) for window in range(1, 10)]
    cases += [oracle.random_case(seed, ties=seed > 8) for seed in range(14) if seed % 4 != 3]
    cases = [exchange(case, CudaCalls) for case in cases]
    sizes = (1, 4, 5), (2, 1, 18), (3, 3, 18), (4, 7, 3), (5, 2, 6), (7, 5, 2)
    cases += [exchange(small_case(*size), Tf32Calls) for size in sizes]
    assert any(len(given[-1]) > 1 for given, _ in cases), "no case splits the weights' gradient"
    done = harness.run(build(sanitizers, tmp_path), cases)
    assert done.returncode == 0, done.stderr.decode()
    output = io.BytesIO(done.stdout)
    for _, check in cases:
        check(output)


@pytest.mark.parametrize(("name", "at"), BARRIERS)
def test_a_removed_barrier_is_a_race(name, at, tmp_path):
    sources = shutil.copytree(SOURCES, tmp_path / "sources")
    text = (sources / name).read_text()
    (sources / name).write_text(text[:at] + text[at:].replace("__syncthreads()", "", 1))
    if name.startswith("tf32"):
        case = exchange(small_case(3, 3, 18), Tf32Calls)
    else:
        case = exchange(oracle.square_case(3), CudaCalls)
    done = harness.run(build("thread", tmp_path, sources), [case])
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
