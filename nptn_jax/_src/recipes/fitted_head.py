"""Fits a pretrained network's new head to its frozen features, before anything is fine-tuned.

A random head would send large, meaningless gradients into the features in the first steps.
"""

from nptn_jax._src.data import splits
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.heads import choice
from nptn_jax._src.heads.features import FrozenNetwork
from nptn_jax._src.models.network import Variables
from nptn_jax._src.runs.spec import RunSpec

_MOST_IMAGES = 5000


def with_fitted_head(spec: RunSpec, train: Part, variables: Variables) -> Variables:
    """Returns a pretrained network's variables with such a head. ImageNet's own head stays."""
    has_imagenets_head = len(spec.class_names) == 1000 and spec.config.model != "dinov2"
    if not spec.config.pretrained or has_imagenets_head:
        return variables
    part = train.subset(splits.interleaved(train)[:_MOST_IMAGES])
    fitted = choice.fit_head(spec, FrozenNetwork(spec, variables), part)
    return choice.with_head(spec, variables, fitted.head)
