"""Sets validation images aside for what needs them: a search for ranges, or a study's tuning."""

import dataclasses
from typing import NamedTuple

import numpy as np

from nptn_jax._src.config import Config
from nptn_jax._src.data import load, selection
from nptn_jax._src.data.dataset import Dataset, SourceData
from nptn_jax._src.errors import InputError
from nptn_jax._src.setting_rules import searches

LEAST_IMAGES_FOR_A_SEARCH = 30
_FRACTION_FOR_A_STUDY = 0.1
_IMAGES_FOR_A_SEARCH, _FRACTIONS_FOR_A_SEARCH = 300, (0.05, 0.25)


class WithValidation(NamedTuple):
    config: Config
    source: load.Source


def set_aside(
    config: Config, source: load.Source, found: SourceData, for_a_study: bool
) -> WithValidation:
    """Returns the settings and the source of a run, with a validation part if it needs one.

    A part that the user asked for, or that the data brings, always comes first.
    """
    parts = source.parts() if isinstance(source, Dataset) else found.parts
    # A fold is cut from the training part alone, and a lone validation part serves as the test.
    brings_its_own = {"validation", "test"} <= parts.keys() and not config.fold
    if config.validation_fraction or brings_its_own:
        return WithValidation(config, source)
    if for_a_study:
        fraction = _FRACTION_FOR_A_STUDY
    elif searches(config.augment):
        wanted = _IMAGES_FOR_A_SEARCH / len(parts.get("train") or [0])
        fraction = round(float(np.clip(wanted, *_FRACTIONS_FOR_A_SEARCH)), 2)
    else:
        return WithValidation(config, source)
    if isinstance(source, Dataset):
        source = selection.with_validation(source, fraction)
    return WithValidation(dataclasses.replace(config, validation_fraction=fraction), source)


def check_enough(config: Config, data: Dataset) -> None:
    count = len(data.validation or ())
    if searches(config.augment) and count < LEAST_IMAGES_FOR_A_SEARCH:
        raise InputError(
            f"finding ranges needs at least {LEAST_IMAGES_FOR_A_SEARCH} validation images, and "
            f"{data.name} gives {count}. Add images, or raise validation_fraction"
        )
