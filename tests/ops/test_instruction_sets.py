"""The kernel's source under sanitizers, and for each instruction set, on ragged shapes."""

import math
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from nptn_jax._src.ops import cpu
from nptn_jax._src.ops.cpu.layout import ChannelLayout, Layout
from tests import oracle
from tests.ops import harness

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the toolchains are for x86-64"),
]

ARM = "aarch64-linux-gnu-g++ -O2 -static"
# The command, its vector width, and what runs its output.
BUILDS = {
    "avx2 sanitized": ("g++ -O1 -mavx2 -mfma -fsanitize=address,undefined", 8, []),
    "sse2": ("g++ -O2", 4, []),
    "clang": ("clang++ -O2 -mavx2 -mfma", 8, []),
    "neon": (ARM, 4, ["qemu-aarch64"]),
    "avx512 through SIMDe": (
        f"{ARM} -D__AVX512F__ -D__AVX2__ -I. -idirafter /usr/include",
        16,
        ["qemu-aarch64"],
    ),
}
# Stands in for immintrin.h. Debian's SIMDe lacks one of the instructions.
SIMDE = """
#undef __AVX512F__
#undef __AVX2__
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define __AVX512F__ 1
#undef _mm512_permutevar_ps
inline __m512 _mm512_permutevar_ps(__m512 values, __m512i index) {
  const __m512i groups = _mm512_setr_epi32(0, 0, 0, 0, 4, 4, 4, 4, 8, 8, 8, 8, 12, 12, 12, 12);
  return _mm512_permutexvar_ps(groups | (index & _mm512_set1_epi32(3)), values);
}
"""


def build(command, folder, *more):
    compiler = command.split()[0]
    if not shutil.which(compiler) or (
        "idirafter" in command and not Path("/usr/include/simde").exists()
    ):
        pytest.skip(f"{compiler} or SIMDe is not installed")
    source = Path(__file__).with_name("kernel_harness.cc")
    options = [
        "-std=c++17",
        "-pthread",
        "-w",
        "-fno-sanitize-recover=all",
        f"-I{cpu.build.SOURCE_DIR}",
    ]
    subprocess.run(
        [*command.split(), *options, *more, source, "-o", "harness"], cwd=folder, check=True
    )
    return folder / "harness"


def exchange(case, kind, lanes):
    """The arrays that the harness reads, and those that it should write."""
    layout = kind(case.resolved, len(case.x), *case.bias.shape, lanes)
    weights = np.concatenate([case.kernel.reshape(-1, *case.bias.shape), case.bias[None]])
    names = ("packed_x", "packed_x", "packed_y", "winners", "y", "y", "x", "weights")
    unset = [np.full(math.prod(layout.shape(name)), np.nan, np.float32) for name in names]
    y, dx, dkernel, dbias = oracle.solve(case)
    dweights = np.concatenate([dkernel.reshape(-1, *dbias.shape), dbias[None]])
    given = [layout.sizes(1), *layout.tables(), case.x, weights, case.dy, *unset]
    return given, [y, y, dx, dweights]


@pytest.mark.parametrize("name", BUILDS)
def test_agrees_with_the_loop(name, tmp_path):
    command, lanes, emulator = BUILDS[name]
    (tmp_path / "immintrin.h").write_text(SIMDE)
    program = build(command, tmp_path)
    given = [oracle.random_case(seed, seed >= 28) for seed in range(56)]
    given += [oracle.wide_case(transforms) for transforms in (1, 3, 6)]
    given += [oracle.square_case(window) for window in (4, 6, 8)] + [oracle.many_outputs_case()]
    cases = [exchange(case, kind, lanes) for case in given for kind in (Layout, ChannelLayout)]
    harness.assert_right(harness.run([*emulator, program], cases), cases)


def test_compiles_for_avx512(tmp_path):
    assembly = build("g++ -O2 -march=skylake-avx512", tmp_path, "-S").read_text()
    assert "vfmadd231ps\t%zmm" in assembly
