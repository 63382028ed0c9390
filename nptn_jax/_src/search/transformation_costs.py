"""Measures what a transformation costs a network: the drop in each true class's probability."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nptn_jax._src.data.dataset import Part
from nptn_jax._src.data.preparation import Preparation
from nptn_jax._src.scoring import inference
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.search import class_pairs, pair_classifier
from nptn_jax._src.transformations import augmentation, geometric, ladders
from nptn_jax._src.transformations.base import Transformation

_CHUNK = 64
# The elements of each whole group that are tried one by one. If one of them turns a class into
# another, its inverse turns that one back, so half of each circle is enough.
GROUP_ELEMENTS = {
    "rotation": (180, 90, 45, 135, 60, 30),
    "turns": (2, 1),
    "half_turns": (1,),
    "flip": (1,),
    "hue": (180, 120, 60),
}
_MOST_STAND_INS = 2  # At most this many simple classifiers stand in for the network.
_PLAIN_TO_SEE = 0.9  # A stand-in with this accuracy tells its two classes apart.
_MOST_WEIGHT = 4  # An image of a rare class weighs at most this much.


def interpolates(transformation: Transformation) -> bool:
    return (
        isinstance(transformation, geometric.Geometric)
        and transformation.name not in geometric.EXACT
    )


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def transformed(
    transformation: Transformation | None,
    fill: str,
    code: Any,
    pixels: jax.Array,
    ids: jax.Array,
    limit: jax.Array,
    spread: jax.Array,
    exactly: jax.Array,
) -> jax.Array:
    """Transforms each image by an amount near `limit`, in any direction, or `exactly` by `limit`.

    The amounts run from `1 - spread` of the limit up to it. A `transformation` of None only blurs
    the images, as interpolation does. `code` is a checksum, so that an edited function is compiled
    again.
    """
    keys = augmentation.keys_of(jax.random.key(0), ids)
    draws = jax.vmap(lambda key: jax.random.uniform(key, (2,), jnp.float32))(keys)
    if transformation is None:
        return geometric.move(pixels, {"shift": draws - 0.5}, keys, "edge")
    amounts = ladders.at_the_edge(transformation, draws, limit)
    if transformation.name not in geometric.EXACT:
        amounts *= 1 - spread * draws[:, 1]
    amounts = jnp.where(exactly, limit, amounts)
    return augmentation.transform_each(pixels, {transformation: amounts}, keys, fill, drawn=True)


@jax.jit
def _augmented(drawn: augmentation.Augmentation, pixels: jax.Array, ids: jax.Array) -> jax.Array:
    return drawn(pixels, augmentation.keys_of(jax.random.key(0), ids))


def belief(found: Predictions) -> np.ndarray:
    """Returns the probability (N,) that each image's true class gets."""
    if not found.logits.size:
        return np.exp(-found.losses)
    return found.probabilities[np.arange(len(found.labels)), found.labels]


class Cost(NamedTuple):
    """Holds the mean probability that the true classes lost, and its standard error."""

    mean: float
    error: float


def summed_up(costs: np.ndarray, weights: np.ndarray, units: np.ndarray) -> Cost:
    """Returns the weighted mean of the costs, with its standard error.

    The error is computed over images and over units, such as patients, and the larger is kept.
    """
    shares = weights / weights.sum()
    residuals = shares * (costs - (mean := shares @ costs))
    by_unit = np.bincount(np.unique(units, return_inverse=True)[1], residuals)
    variances = (len(r) / max(1, len(r) - 1) * (r @ r) for r in (residuals, by_unit))
    return Cost(float(mean), float(np.sqrt(max(variances))))


class CostMeter:
    """Scores some validation images under transformations. `predict(part)` is the network.

    With `train` images, a simple classifier stands in for it on pairs that it cannot tell apart.
    """

    def __init__(
        self,
        part: Part,
        predict: Callable[[Part], Predictions],
        fill: str,
        code: Any,
        draw: int = 0,
        train: Part | None = None,
    ) -> None:
        self._train = train
        self.part, self._predict, self._fill, self._code = part, predict, fill, code
        self.pixels = part.preparation.pixels(part.images)
        self._ids = draw * len(part) + np.arange(len(part), dtype=np.int32)
        counts = np.bincount(part.labels)
        self.weights = np.minimum(
            len(part) / np.count_nonzero(counts) / counts[part.labels], _MOST_WEIGHT
        )
        self._unchanged: dict[bool, Predictions] = {}

    def images(
        self,
        transformation: Transformation | None,
        limit: float,
        spread: float = 0,
        draw: int = 0,
        exactly: bool = False,
    ) -> np.ndarray:
        numbers = np.float32(limit), np.float32(spread), np.bool(exactly)
        function = functools.partial(transformed, transformation, self._fill, self._code)
        return self._in_chunks(
            lambda pixels, ids: function(pixels, ids + draw * len(self.part), *numbers)
        )

    def augmented(self, drawn: augmentation.Augmentation) -> np.ndarray:
        return self._in_chunks(functools.partial(_augmented, drawn))

    def _in_chunks(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Applies `function(pixels, ids)` to chunks of one size, so that it is compiled once."""
        chunks = inference.by_batch(
            lambda pixels, rows: function(pixels, self._ids[rows]),
            lambda rows: self.pixels[rows],
            len(self.part),
            _CHUNK,
        )
        return inference.joined(chunks)

    def predictions(self, pixels: np.ndarray) -> Predictions:
        pixels, shape = np.nan_to_num(pixels).clip(0, 255), self.part.image_shape
        if not self.part.preparation.is_deep:
            return self._predict(Part.of(np.rint(pixels).astype(np.uint8), self.part.labels))
        as_they_are = Preparation(shape, value_range=((0.0, 255.0),) * shape[-1])
        return self._predict(Part.of(pixels, self.part.labels).prepared(as_they_are))

    def unchanged(self, blurred: bool = False) -> Predictions:
        if blurred not in self._unchanged:
            self._unchanged[blurred] = self.predictions(
                self.images(None, 0) if blurred else self.pixels
            )
        return self._unchanged[blurred]

    @property
    def skill(self) -> float:
        """Measures how much more probability an image's own class gets than another image's."""
        found = self.unchanged()
        chance = found.probabilities.mean(axis=0)[found.labels] if found.logits.size else 0
        return float(np.average(belief(found) - chance, weights=self.weights))

    def costs(
        self, transformation: Transformation, limit: float, spread: float = 0, draw: int = 0
    ) -> tuple[np.ndarray, Predictions]:
        """Returns each image's cost (N,) and prediction. Interpolation's blur is not counted."""
        found, before = (
            self.predictions(self.images(transformation, limit, spread, draw)),
            belief(self.unchanged()),
        )
        if interpolates(transformation):
            before = min(before, belief(self.unchanged(True)), key=lambda b: b @ self.weights)
        return before - belief(found), found

    @functools.cached_property
    def torn_pairs(self) -> dict[class_pairs.Pair, float]:
        return class_pairs.torn(self.part.labels, self.unchanged().probabilities)

    @functools.cached_property
    def _stand_ins(self) -> list["CostMeter"]:
        meters, classes = [], self.unchanged().logits.shape[1]
        for pair in list(self.torn_pairs)[:_MOST_STAND_INS]:
            if self._train and (predict := pair_classifier.fitted(self._train, pair, classes)):
                part = self.part.subset(np.isin(self.part.labels, pair))
                meters.append(CostMeter(part, predict, self._fill, self._code))
        return meters

    @property
    def overlooks_a_pair(self) -> bool:
        """Says whether a simple classifier tells two classes apart, and the network does not."""
        found = (stand_in.unchanged() for stand_in in self._stand_ins)
        return any(np.mean(each.predicted == each.labels) >= _PLAIN_TO_SEE for each in found)

    def ruined_pair(
        self,
        transformation: Transformation,
        limit: float,
        exactly: bool = False,
        found: Predictions | None = None,
    ) -> class_pairs.Pair | None:
        """Returns two classes of which the transformation turns one into the other, or None.

        `found` are the predictions for the transformed images, if the caller has them already.
        """
        if found is None:
            found = self.predictions(self.images(transformation, limit, exactly=exactly))
        before = self.unchanged(blurred=interpolates(transformation))
        pair = class_pairs.ruined(self.part.labels, before.probabilities, found.probabilities)
        for stand_in in self._stand_ins:
            pair = pair or stand_in.ruined_pair(transformation, limit, exactly)
        return pair

    def pair_ruined_by_group(self, transformation: Transformation) -> class_pairs.Pair | None:
        """Tries a group's elements one by one, and returns the first pair of classes ruined.

        Random elements would hide a pair that only one of them swaps, such as 6 and 9.
        """
        amounts = GROUP_ELEMENTS[transformation.name]
        pairs = (self.ruined_pair(transformation, amount, exactly=True) for amount in amounts)
        return next(filter(None, pairs), None)
