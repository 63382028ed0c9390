"""Decides when `train` searches for augmentations without being asked to.

The study `augmentation` made that the default, and it is kept to runs like the study's. In a
network with a symmetry built in, the search can do harm (docs/defaults.md).
"""

import contextlib
import dataclasses
import functools
import warnings

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.config import AugmentationSettings, Config, DataSettings
from nptn_jax._src.data import load
from nptn_jax._src.errors import InputError
from nptn_jax._src.recipes import resolve
from nptn_jax._src.recipes.jobs import Job, make_job
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.setting_rules import AUTO

LEAST_IMAGES, LEAST_STEPS = 300, 1000
_FREE_LAYERS = ("nptn", "conv", "maxout")
# A search must leave this share of the training images. Holding out large groups may leave less.
_LEAST_KEPT = 2 / 3


def _suits_a_search(config: Config, spec: RunSpec) -> bool:
    """Says whether a run is like those of the study, and so searches by default.

    `config` is as it was given, and `spec` is its run without a search.
    """
    is_open = not (
        config.only(AugmentationSettings).given()
        or 0 in (config.validation_fraction, config.test_fraction)
    )
    return (
        is_open
        and not (resolve.has_recipe(config) or config.method or config.init_from)
        and spec.config.model == resolve.OWN_DATA_MODEL
        and spec.config.layer in _FREE_LAYERS
        and not spec.config.symmetry
        and spec.num_train >= LEAST_IMAGES
        and spec.total_steps >= LEAST_STEPS
    )


def keeps_enough(searching: Job, plain: Job) -> bool:
    """Says whether a search's validation part has two classes, and leaves enough to train on."""
    assert searching.data.validation is not None
    has_classes = len(np.unique(searching.data.validation.labels)) > 1
    return has_classes and len(searching.data.train) >= _LEAST_KEPT * len(plain.data.train)


def job_with_default_search(
    config: Config, source: load.Source, data_dir: files.PathLike | None
) -> Job:
    """Makes a job as `make_job` does, but with augment="auto" where that is the default."""
    read = functools.cache(lambda: load.read(source, config.only(DataSettings), data_dir))
    plain = make_job(config, source, data_dir, read=lambda *_: read())
    if not _suits_a_search(config, plain.spec):
        return plain
    # The data has given its warnings and errors above. Only the validation part can fail now.
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(InputError):
        config = dataclasses.replace(config, augment=AUTO)
        job = make_job(config, source, data_dir, read=lambda *_: read())
        if keeps_enough(job, plain):
            return job
    return plain
