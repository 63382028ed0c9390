"""Joins the hosts of a job, and lets the first one read and write for all of them."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from nptn_jax._src.errors import InputError, NptnError

Result = TypeVar("Result")


def is_first_host() -> bool:
    return jax.process_index() == 0


def on_first_host(action: Callable[[], Result]) -> Result:
    """Runs `action` on the first host, and gives all hosts its result or its failure.

    The result is made of dicts, lists, numbers and arrays, so other hosts need no shared disk.
    """
    if jax.process_count() == 1:
        return action()
    payload, failure = b"", None
    if is_first_host():
        try:
            payload = serialization.msgpack_serialize({"result": action()})
        except BaseException as error:  # The others must not be left waiting, whatever it is.
            payload, failure = serialization.msgpack_serialize({"error": str(error)}), error
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(payload))))
    words = np.frombuffer(payload.ljust(size + -size % 4, b"\0"), np.uint32)
    shared = np.asarray(multihost_utils.broadcast_one_to_all(words)).tobytes()
    message = serialization.msgpack_restore(shared[:size])
    if "error" in message:
        raise failure or NptnError(f"the first host failed: {message['error']}")
    return message["result"]


def join_hosts(
    coordinator_address: str | None, num_processes: int | None, process_id: int | None
) -> None:
    """Joins the other hosts: by the given address, or else by asking SLURM or the TPU pod."""
    given = [value is not None for value in (coordinator_address, num_processes, process_id)]
    if any(given) and not all(given):
        raise InputError("coordinator_address, num_processes and process_id must be given together")
    if num_processes is not None and process_id is not None and not 0 <= process_id < num_processes:
        raise InputError(
            f"process_id={process_id} must be from 0 to below num_processes={num_processes}"
        )
    loopback = (coordinator_address or "").startswith(("localhost:", "127."))
    # JAX's own handler would swallow SIGTERM until the training loop installs one.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator_address,
            num_processes,
            process_id,
            cluster_detection_method="deactivate" if all(given) else None,
            coordinator_bind_address=coordinator_address if loopback else None,
        )
    except ValueError as error:
        raise InputError(
            f"could not join the other hosts; check coordinator_address: {error}"
        ) from error
