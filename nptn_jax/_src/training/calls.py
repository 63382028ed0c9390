"""Compiles the two programs of a cohort, by mapping one run's steps over slots and devices.

A slot is one member's place on a device (see placement.py). Both programs take each host's
`feed.Request` to save or stop, and return the highest, so that all hosts act together.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from nptn_jax._src.models.network import Variables
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.training import steps
from nptn_jax._src.training.placement import AXIS, Placement
from nptn_jax._src.training.steps import Batch, Recipe, ScoringRecipe, TrainState

Compiled = Callable[..., tuple]  # what `jax.pmap` returns


@functools.lru_cache(maxsize=8)
def training_call(program: steps.Program, placement: Placement) -> Compiled:
    """Returns the program that trains every member, and says whose loss is still finite."""

    def train(
        state: TrainState, recipe: Recipe, images: jax.Array, batches: Batch, request: jax.Array
    ) -> tuple[TrainState, tuple[jax.Array, jax.Array]]:
        def member(
            state: TrainState, recipe: Recipe, batches: Batch
        ) -> tuple[TrainState, jax.Array]:
            state = steps.train_steps(program, recipe, state, images, batches, placement.batch_axis)
            penalties = [total for name, total in state.sums.items() if name.startswith("losses/")]
            return state, jnp.isfinite(sum(penalties, state.sums["loss"]))

        state, is_finite = placement.over_slots(member, state, recipe, batches)
        return state, (is_finite, jax.lax.pmax(request, AXIS))

    return jax.pmap(train, AXIS, devices=placement.devices, donate_argnums=0)


@functools.lru_cache(maxsize=8)
def scoring_call(program: steps.ScoringProgram, placement: Placement) -> Compiled:
    """Returns the program that scores every member, or estimates its BatchNorm statistics."""

    def score(
        variables: Variables,
        recipe: ScoringRecipe,
        images: jax.Array,
        batches: Batch,
        shares: jax.Array,
        request: jax.Array,
    ) -> tuple[Variables, tuple[Predictions, jax.Array]]:
        def member(
            variables: Variables, recipe: ScoringRecipe, batches: Batch, shares: jax.Array
        ) -> tuple[Variables, Predictions]:
            return steps.score_batches(
                program, recipe, variables, images, batches, shares, placement.batch_axis
            )

        statistics, found = placement.over_slots(member, variables, recipe, batches, shares)
        return statistics, (found, jax.lax.pmax(request, AXIS))

    return jax.pmap(score, AXIS, devices=placement.devices)
