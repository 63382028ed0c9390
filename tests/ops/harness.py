"""Runs a kernel's harness, which reads and writes arrays as harness_array.h describes."""

import subprocess

import numpy as np

from tests.helpers import assert_close


def run(command, cases):
    """Each case is the arrays that the harness reads, and those that it should write."""
    arrays = [np.asarray(array) for given, _ in cases for array in given]
    stream = b"".join(np.int64(a.nbytes).tobytes() + a.tobytes() for a in arrays)
    return subprocess.run(command, input=stream, capture_output=True)


def assert_right(done, cases):
    assert done.returncode == 0, done.stderr.decode()
    expected = [np.ravel(array) for _, results in cases for array in results]
    ends = np.cumsum([array.size for array in expected])[:-1]
    assert_close(np.split(np.frombuffer(done.stdout, np.float32), ends), expected)
