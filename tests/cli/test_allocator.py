import platform

import pytest

from tests.helpers import finish, start

# A thread fills and frees 40 MiB again and again, as XLA does with a step's temporary buffer.
FAULTS = """
import concurrent.futures, resource, sys, nptn_jax.cli

def faults_when_warm():
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        b"x" * (40 * 2**20)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

pool = concurrent.futures.ThreadPoolExecutor(1)
assert pool.submit(faults_when_warm).result() >= 10
assert nptn_jax.cli.main(["study", "eth80", "--dry_run"]) == 0
assert pool.submit(faults_when_warm).result() < 10
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_a_command_reuses_the_pages_of_large_buffers(monkeypatch):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    finish(start("-c", FAULTS))
