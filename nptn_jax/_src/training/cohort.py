"""A cohort: runs that train together in one compiled program. A single run is a cohort of one."""

import math
from collections.abc import Hashable, Sequence

import jax

from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.training import calls, feed, steps
from nptn_jax._src.training.placement import Placement
from nptn_jax._src.training.scorer import Scorer

# On an H100, more members than this were not timed, and the gain had nearly levelled off.
_MOST_ON_A_DEVICE = 32
_SHARE_OF_MEMORY = 0.5  # for the members. The pool of images may take a quarter.
# A step holds what the gradient keeps of the forward pass, the gradients of that, and scratch
# space. It holds the weights, their gradients and two moments, each before and after the step.
_COPIES_OF_ACTIVATIONS, _COPIES_OF_WEIGHTS = 3, 8


class Cohort:
    """Holds what stays the same while its members train: their places, programs and images.

    The members are numbered as `jobs` are, and must have equal `program_key`s.
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs, specs = jobs, [job.spec for job in jobs]
        batch_size = specs[0].config.batch_size
        self.placement = Placement.of(len(jobs), batch_size)
        self.program = steps.Program.of(specs[0])
        self.train = calls.training_call(self.program, self.placement)
        in_use = {k for spec in specs for k, limit in spec.papers_training_ranges.items() if limit}
        self.recipes = [steps.Recipe.of(spec, in_use) for spec in specs]

        if len(jobs) > 1:
            parts = [part for job in jobs for part in job.data.parts().values()]
            to_train = to_score = feed.Images(self.placement, parts)
        else:  # Its scoring is sent call by call, so the same program serves for any other images.
            to_train = feed.Images(self.placement, [jobs[0].data.train])
            to_score = feed.Images(self.placement)
        longest = max(spec.steps_per_epoch for spec in specs)
        self.feed = feed.Feed(to_train, self.placement, jobs[0].data.train, batch_size, longest)
        self.scorer = Scorer(jobs, self.placement, to_score)


def program_key(spec: RunSpec) -> Hashable:
    """Returns a value that is equal for runs that can be members of one cohort."""
    programs = steps.Program.of(spec), steps.ScoringProgram.of(spec)
    augmentation = jax.tree.structure(spec.augmentation)  # all but its ranges
    return *programs, augmentation, spec.config.batch_size, spec.preparation.is_deep


def member_bytes(spec: RunSpec) -> int:
    """Estimates generously how much of a device's memory one member's step takes."""
    network = spec.network

    def kept_for_the_gradient(variables: dict, images: jax.Array) -> object:
        def scores(params: dict) -> jax.Array:
            given = variables | {"params": params}
            return network.training_scores(given, images, jax.random.key(0))[0]

        return jax.vjp(scores, variables["params"])[1]

    def size(tree: object) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))

    images = jax.ShapeDtypeStruct((spec.config.batch_size, *spec.image_shape), "float32")
    activations = jax.eval_shape(kept_for_the_gradient, network.variable_shapes, images)
    return (
        _COPIES_OF_ACTIVATIONS * size([images, activations])
        + _COPIES_OF_WEIGHTS * size(network.variable_shapes)
        + 2 * feed.PIXEL_BYTES_PER_CALL
    )


def may_share(together: int | None) -> bool:
    """Says whether runs train together here, with `together` as the most that the user allows.

    One run keeps a CPU busy, so there it is not the default. Hosts that are joined split the batch
    of one run at a time.
    """
    if jax.process_count() > 1:
        return False
    if together is None:
        return feed.device_memory(jax.local_devices()[0]) is not None
    return together > 1


def most_members(spec: RunSpec, together: int | None) -> int:
    """Returns how many runs like this one fit into a cohort, where `may_share` holds."""
    on_a_device: float = math.inf if together else _MOST_ON_A_DEVICE
    if memory := feed.device_memory(jax.local_devices()[0]):
        on_a_device = min(on_a_device, max(1, _SHARE_OF_MEMORY * memory // member_bytes(spec)))
    return int(min(together or math.inf, on_a_device * jax.local_device_count()))
