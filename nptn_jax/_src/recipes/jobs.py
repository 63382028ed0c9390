"""Turns the settings of a call into a job, which is all that its run needs."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from nptn_jax._src import files
from nptn_jax._src.config import Config, DataSettings
from nptn_jax._src.data import load, selection
from nptn_jax._src.data.dataset import Dataset, SourceData
from nptn_jax._src.data.seen import Seen
from nptn_jax._src.recipes import resolve, validation
from nptn_jax._src.recipes.origin import Origin, origin_of
from nptn_jax._src.runs import examples
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.runs.trained_images import TrainedImages


class Job(NamedTuple):
    """A run that is ready to train: what it is, its images, and any weights to start from.

    A `temperature` from cross-validation takes the place of one fitted on a held-out part.
    """

    spec: RunSpec
    data: Dataset
    origin: Origin | None = None
    temperature: float | None = None

    @property
    def trained(self) -> TrainedImages:
        earlier = self.origin.trained if self.origin else TrainedImages()
        return TrainedImages(Seen.of(self.data.train), earlier.all, earlier.complete)


def make_job(
    config: Config,
    source: load.Source,
    data_dir: files.PathLike | None,
    read: Callable[[Any, DataSettings, Any], SourceData] = load.read,
    select: Callable[..., Dataset] = selection.select,
    validates: bool = False,
) -> Job:
    """Reads a run's data and first weights, and resolves its settings.

    A caller with many runs may pass a `read` and a `select` that remember their results. If it
    `validates`, the run gets a validation part.
    """
    origin = origin_of(config, resolve.components_of(config), data_dir)
    found = read(source, config.only(DataSettings), data_dir)
    if isinstance(source, Dataset):
        load.check_loaded_with(source, config.only(DataSettings))
        config, own = dataclasses.replace(config, **source._settings), source.train.preparation
        found = source._source or found
    else:
        own = found.usual_preparation(config.image_size, config.crop)

    config, source = validation.set_aside(config, source, found, validates)
    inherited = origin.trained.all if origin else Seen()
    if config.new_groups:
        inherited = inherited.without_groups()
    if origin:
        side = config.image_size
        if config.frozen and not side:
            side = origin.frozen_side(next(iter(found.parts.values())).original_sizes)
        own = origin.preparation_for(own, side)
    if origin and origin.run:
        examples.check_recorded(origin.run, origin.trained, found.name)
    if isinstance(source, Dataset):
        data = selection.prepared(source, own)
    else:
        data = select(found.prepared(own), config.only(DataSettings), inherited)
    data = selection.without_trained(data, inherited)
    validation.check_enough(config, data)
    return Job(resolve.make_spec(config, data, origin), data, origin)
