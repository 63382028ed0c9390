"""Says which devices a cohort's members are on, and moves arrays there and back."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from nptn_jax._src.errors import InputError
from nptn_jax._src.ops import dispatch

AXIS = "devices"
Tree = TypeVar("Tree")  # an array, or any tree of arrays


@dataclasses.dataclass(frozen=True)
class Placement:
    """A run that is alone splits each batch over the devices. Several runs are spread over them.

    Either way, an array on the devices has two leading axes: this host's devices, and the slots on
    each. A slot holds one member. Spare slots hold a copy of the first, which takes no steps.
    """

    devices: tuple[jax.Device, ...]
    members: int = 1

    @classmethod
    def of(cls, members: int, batch_size: int) -> "Placement":
        """Uses as many devices as share the work evenly."""
        hosts, available = jax.process_count(), jax.local_device_count()
        if members > 1:
            slots = math.ceil(members / available)
            return cls(tuple(jax.local_devices()[: math.ceil(members / slots)]), members)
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
    def local(self) -> list[jax.Device]:
        return [device for device in self.devices if device.process_index == jax.process_index()]

    @property
    def batch_axis(self) -> str | None:
        """Names the axis over which a batch is split. It is None where devices work apart."""
        return AXIS if self.members == 1 else None

    @property
    def slots(self) -> int:
        """Counts the members on each device."""
        return math.ceil(self.members / len(self.devices))

    def put(self, tree: Any) -> Any:
        """Copies arrays to the devices, along their first axis.

        This is the sharding that `pmap` returns. With another, its second call would compile again.
        """
        mesh = jax.sharding.Mesh(self.local, (AXIS,))
        return jax.device_put(tree, jax.NamedSharding(mesh, jax.P(AXIS)))

    def to_slots(self, by_member: np.ndarray, spare: int | None = None) -> np.ndarray:
        """Rearranges an array (members, ...) as (local devices, slots, ...), on the host.

        Spare slots get the value `spare`, or else the first member's values.
        """
        devices, shape = len(self.local), by_member.shape[1:]
        if self.members == 1:
            return np.broadcast_to(by_member, (devices, 1, *shape))
        filler = by_member[:1] if spare is None else np.full_like(by_member[:1], spare)
        padded = np.concatenate([by_member, *[filler] * (devices * self.slots - self.members)])
        return padded.reshape(devices, self.slots, *shape)

    def batches_to_slots(self, by_member: np.ndarray, spare: int) -> np.ndarray:
        """Rearranges K batches (members, K, B) as each slot's share (devices, slots, K, b)."""
        if self.members > 1:
            return self.to_slots(by_member, spare)
        shares = by_member.reshape(by_member.shape[1], jax.process_count(), len(self.local), -1)
        return shares[:, jax.process_index()].swapaxes(0, 1)[:, None]

    def stack(self, trees: Sequence[Tree]) -> Tree:
        """Puts one tree for each member on the devices."""
        return self.put(jax.tree.map(lambda *arrays: self.to_slots(np.stack(arrays)), *trees))

    def unstack(self, tree: Tree) -> list[Tree]:
        """Waits for a tree on the devices, and returns each member's part of it on the host."""
        if self.members == 1:  # Every device holds the same values.
            return [
                jax.tree.map(lambda a: np.array(a.addressable_data(0)).reshape(a.shape[2:]), tree)
            ]
        arrays = jax.tree.map(np.array, jax.device_get(tree))
        places = (divmod(member, self.slots) for member in range(self.members))
        return [
            jax.tree.map(lambda a, place=place: np.asarray(a[place]), arrays) for place in places
        ]

    def over_slots(self, function: Callable[..., Tree], *arguments: Any) -> Tree:
        """Calls a function of one member for each slot of a device, inside a compiled program."""
        if self.slots == 1:  # Mapping over one member would only slow its convolutions down.
            result = function(*jax.tree.map(lambda a: a[0], arguments))
            return jax.tree.map(lambda a: a[None], result)
        with dispatch.mapped_over_runs():
            return jax.vmap(function)(*arguments)
