"""Measures of invariance over any JAX function, and of how a layer uses its filters."""

from nptn_jax._src.analysis.measures import (
    equivariance_error,
    normalized_variance,
    prediction_curve,
)
from nptn_jax._src.analysis.wins import win_shares, winner_map
from nptn_jax._src.transformations.base import Transformation

__all__ = [
    "Transformation",
    "equivariance_error",
    "normalized_variance",
    "prediction_curve",
    "win_shares",
    "winner_map",
]
