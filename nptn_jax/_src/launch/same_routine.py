"""Makes all hosts of a job use the same routine, since they must compile the same program."""

import jax
import numpy as np
from jax.experimental import multihost_utils

from nptn_jax._src.ops import cuda


def agree() -> None:
    """Turns the CUDA kernel off on every host if any host cannot use it.

    All hosts must call this together.
    """
    if jax.process_count() == 1 or not cuda.build.gpus():
        return
    has_kernel = cuda.why_unavailable() is None
    if not np.all(multihost_utils.process_allgather(np.array(has_kernel))) and has_kernel:
        cuda.give_up("another host of this job cannot use the kernel")
