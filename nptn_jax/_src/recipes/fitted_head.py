"""Fits a pretrained network's new head to its frozen features, before anything is fine-tuned.

A random head would send large, meaningless gradients into the features in the first steps.
"""

import functools
import warnings
from typing import Any

import jax
import numpy as np
import scipy
from flax import traverse_util

from nptn_jax._src.data import splits
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.models.network import Variables
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.scoring import inference

_MOST_IMAGES, _FOLDS = 5000, 4
_STRENGTHS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)  # scikit-learn's C


def _features(spec: RunSpec, variables: Variables, part: Part) -> np.ndarray:
    @jax.jit
    def features(variables: Variables, images: jax.Array, ids: jax.Array) -> jax.Array:
        pixels = spec.as_tested(spec.preparation.pixels(images), ids)
        return spec.network.features(variables, spec.normalize(pixels))

    with_weights = functools.partial(features, jax.device_put(variables))
    return inference.over_part(with_weights, part, "Fitting the head")


def fit(features: np.ndarray, part: Part, num_classes: int, balanced: bool) -> dict[str, Any]:
    """A logistic regression's kernel and bias. Cross-validation chooses its penalty."""
    from sklearn.linear_model import LogisticRegression

    mean, scale = features.mean(axis=0), features.std(axis=0)
    scale = np.maximum(scale, scale.mean() / 2 + 1e-12)  # A feature that is rare stays small.
    x, labels = (features - mean) / scale, part.labels

    def fitted(strength: float, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        model = LogisticRegression(
            C=strength, class_weight="balanced" if balanced else None, max_iter=300
        )
        kernel, bias = np.zeros((x.shape[1], num_classes)), np.full(num_classes, -10.0)
        if len(present := np.unique(labels[rows])) > 1:
            with warnings.catch_warnings(action="ignore"):
                model.fit(x[rows], labels[rows])
            signs = np.array([-0.5, 0.5]) if len(present) == 2 else 1
            kernel[:, present], bias[present] = model.coef_.T * signs, model.intercept_ * signs
        return kernel, bias

    def held_out_loss(strength: float) -> float:
        scores = np.zeros((len(x), num_classes))
        for held in (folds == fold for fold in range(count)):
            kernel, bias = fitted(strength, ~held)
            scores[held] = x[held] @ kernel + bias
        return -scipy.special.log_softmax(scores, axis=1)[range(len(x)), labels].mean()

    count = min(_FOLDS, splits.units_of(part).max() + 1, np.bincount(labels).max())
    folds = splits.folds_of(part, count) if count > 1 else None
    kernel, bias = fitted(1.0 if folds is None else min(_STRENGTHS, key=held_out_loss), slice(None))
    kernel /= scale[:, None]
    return {"kernel": np.float32(kernel), "bias": np.float32(bias - mean @ kernel)}


def with_fitted_head(spec: RunSpec, train: Part, variables: Variables) -> Variables:
    num_classes = len(spec.class_names)
    if not spec.config.pretrained or num_classes == 1000:
        return variables
    part = train.subset(splits.interleaved(train)[:_MOST_IMAGES])
    head = fit(_features(spec, variables, part), part, num_classes, spec.config.balance != "none")
    arrays = traverse_util.flatten_dict(variables, keep_empty_nodes=True)
    arrays |= {path: head[path[-1]] for path in arrays if path[-2:-1] == ("head",)}
    return traverse_util.unflatten_dict(arrays)
