"""A run's network with its preprocessing, averaging and calibration, as functions of weights."""

import functools

import jax
import numpy as np

from nptn_jax._src.models.network import Variables
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.scoring import predictions


class Predictor:
    """Computes what a run says of images. The weights are an argument, so none is compiled in.

    "Images" are in the units of the run's data, and "pixels" run from 0 to 255. Both have the shape
    (B, H, W, C).
    """

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        # A run may be opened on another machine than it was trained on.
        self.network = spec.with_settings(implementation=None).network
        self.logits = jax.jit(self._logits)
        self.features = jax.jit(self._features)

    def pixels(self, images: jax.Array | np.ndarray) -> jax.Array:
        """Converts images to pixels. It refuses ones on another scale than the run's data."""
        if not isinstance(images, jax.core.Tracer):
            self._spec.preparation.check_scale(np.asarray(images))
        return self._spec.preparation.pixels(images)

    def _averaged(self, function: functools.partial[jax.Array], pixels: jax.Array) -> jax.Array:
        def output(pixels: jax.Array) -> jax.Array:
            return function(self._spec.normalize(pixels))

        averaging = self._spec.averaging
        return averaging.scores(output, pixels, self._spec.fill) if averaging else output(pixels)

    def scores(self, variables: Variables, pixels: jax.Array) -> jax.Array:
        """Returns the network's raw scores (B, classes), with any averaging at test time."""
        return self._averaged(functools.partial(self.network.scores, variables), pixels)

    def calibrated(self, scores: jax.Array) -> jax.Array:
        """Turns raw scores into logits, at the run's temperature if it has one."""
        return self.network.logits(scores) / (self._spec.temperature or 1)

    def _logits(self, variables: Variables, images: jax.Array) -> jax.Array:
        return self.calibrated(self.scores(variables, self.pixels(images)))

    def _features(self, variables: Variables, images: jax.Array) -> jax.Array:
        features = functools.partial(self.network.features, variables)
        return self._averaged(features, self.pixels(images))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Turns what `logits` returned into float64 probabilities."""
        if self._spec.temperature is None and not self.network.has_softmax:
            return np.exp(logits, dtype=float)  # A model's own need not add up to one.
        return predictions.softmax(logits)
