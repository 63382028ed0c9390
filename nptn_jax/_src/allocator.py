"""Stops glibc from returning XLA's buffers to the system after every step."""

import ctypes
import os
import platform

# From malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -2, -4, -8
_THREAD_HEAP_BYTES = 64 * 2**20
_MOST_CORES_FOR_ONE_HEAP = 8  # More would queue for its lock.


def keep_freed_memory() -> None:
    """Makes this process reuse what it frees, and so hold its peak memory until it ends.

    XLA allocates a CPU program's temporary buffer at each call. By default one above 32 MiB is
    mapped afresh, and faulting its pages in can take a third of the step.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_TOP_PAD, _THREAD_HEAP_BYTES)  # Else a thread's empty heap is still unmapped.
        if len(os.sched_getaffinity(0)) <= _MOST_CORES_FOR_ONE_HEAP:
            mallopt(_M_ARENA_MAX, 1)  # A thread's own heap cannot hold a larger buffer.
