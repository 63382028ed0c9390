"""Data parallelism over devices and hosts, by `jax.pmap`."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import numpy as np

from nptn_jax._src.errors import InputError
from nptn_jax._src.training import steps


@dataclasses.dataclass(frozen=True)
class Replicas:
    """The devices that share each batch. Arrays for them lead with an axis of local devices."""

    devices: tuple[Any, ...]

    @classmethod
    def for_batch(cls, batch_size: int) -> "Replicas":
        """As many devices of each host as divide the batch evenly."""
        hosts, available = jax.process_count(), jax.local_device_count()
        if batch_size % hosts:
            raise InputError(f"batch_size={batch_size} must be a multiple of the {hosts} hosts")
        each = max(n for n in range(1, available + 1) if batch_size // hosts % n == 0)
        if each < available:
            warnings.warn(
                f"using {each * hosts} of {available * hosts} devices, the most that divide "
                f"batch_size={batch_size}",
                stacklevel=2,
            )
        return cls(tuple(d for host in range(hosts) for d in jax.local_devices(host)[:each]))

    @functools.cached_property
    def local(self) -> list[Any]:
        return [device for device in self.devices if device.process_index == jax.process_index()]

    def put(self, tree: Any) -> Any:
        sharding = jax.NamedSharding(
            jax.sharding.Mesh(self.local, (steps.AXIS,)), jax.P(steps.AXIS)
        )
        return jax.device_put(tree, sharding)

    def replicate(self, tree: Any) -> Any:
        count = len(self.local)
        return self.put(jax.tree.map(lambda a: np.broadcast_to(a, (count, *np.shape(a))), tree))

    def split(self, batches: np.ndarray) -> np.ndarray:
        """Global batches (K, B) to this host's shares (local devices, K, b)."""
        shares = batches.reshape(len(batches), jax.process_count(), len(self.local), -1)
        return shares[:, jax.process_index()].swapaxes(0, 1)


def first(tree: Any) -> Any:
    """A host copy of the first replica."""
    return jax.tree.map(lambda a: np.array(a.addressable_data(0)).reshape(a.shape[1:]), tree)


@functools.lru_cache(maxsize=8)
def training_call(program: steps.Program, replicas: Replicas) -> Any:
    """It takes each host's request to save or stop, and returns the highest (see feed.py)."""

    def train(state: steps.State, values: Any, batches: steps.Batches, request: Any) -> Any:
        state = steps.train_steps(program, state, values, batches)
        added = (value for name, value in state["sown"].items() if name.startswith("losses/"))
        loss = sum(added, state["totals"][0])
        return state, (loss, jax.lax.pmax(request, steps.AXIS))

    return jax.pmap(train, steps.AXIS, devices=replicas.devices, donate_argnums=0)


@functools.lru_cache(maxsize=8)
def scoring_call(program: steps.Scoring, replicas: Replicas) -> Any:
    """It takes and returns requests as the training call does."""

    def evaluate(variables: Any, values: Any, batches: Any, shares: Any, request: Any) -> Any:
        statistics, found = steps.evaluate_steps(program, variables, values, batches, shares)
        return statistics, (found, jax.lax.pmax(request, steps.AXIS))

    return jax.pmap(evaluate, steps.AXIS, devices=replicas.devices)
