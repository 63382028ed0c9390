"""First uses of the kernel, each in a process of its own."""

import pytest

from tests.helpers import cpu_only, finish, start

pytestmark = cpu_only

USE = """
import jax, numpy as np, nptn_jax
for size in (3, 4):
    arrays = np.full((size, 1), -2.0), np.array([1.0, -1.0]).reshape(1, 1, 1, 2)
    arrays += (np.zeros((1, 1, 2)),)  # Without biases, one tap would need no kernel.
    assert nptn_jax.nptn_conv(*arrays).sum() == 2 * size
lowered = jax.jit(nptn_jax.nptn_conv).lower(*arrays).as_text()
print("cpu" if "@nptn_forward" in lowered else "blocked")
"""


def use(cache, **environment):
    return start("-c", USE, NPTN_CACHE_DIR=cache, NPTN_CXXFLAGS="-O0", **environment)


@pytest.mark.slow
def test_two_first_uses_at_once_and_then_a_damaged_cache(tmp_path):
    for process in [use(tmp_path), use(tmp_path)]:
        assert finish(process)[0] == "cpu\n"
    built = {path: path.stat().st_mtime_ns for path in (tmp_path / "kernels").iterdir()}
    assert {path.suffix for path in built} == {".so"}
    assert finish(use(tmp_path))[0] == "cpu\n"
    assert built == {path: path.stat().st_mtime_ns for path in (tmp_path / "kernels").iterdir()}
    for path in built:
        path.write_bytes(path.read_bytes()[:5000])
    assert finish(use(tmp_path))[0] == "cpu\n"


@pytest.mark.slow
def test_an_unwritable_cache(tmp_path):
    (tmp_path / "file").touch()  # Permissions would not stop root.
    assert finish(use(tmp_path / "file" / "cache"))[0] == "cpu\n"


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_working_compiler_it_warns_once(tmp_path, compiler):
    out, err = finish(use(tmp_path, CXX=compiler, PYTHONWARNINGS="always::RuntimeWarning"))
    assert out == "blocked\n"
    assert err.count("slower 'blocked' implementation") == 1
