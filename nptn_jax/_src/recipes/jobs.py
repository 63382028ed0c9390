"""From the settings of a call to all that its run needs."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from nptn_jax._src.config import Config, DataSettings
from nptn_jax._src.data import load, selection
from nptn_jax._src.data.dataset import Dataset, SourceData
from nptn_jax._src.data.seen import Seen
from nptn_jax._src.errors import InputError
from nptn_jax._src.recipes import resolve
from nptn_jax._src.recipes.origin import Origin, origin_of
from nptn_jax._src.runs import examples
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.runs.trained_images import TrainedImages
from nptn_jax._src.search import range_search


class Job(NamedTuple):
    spec: RunSpec
    data: Dataset
    origin: Origin | None = None

    @property
    def trained(self) -> TrainedImages:
        earlier = self.origin.trained if self.origin else TrainedImages()
        return TrainedImages(Seen.of(self.data.train), earlier.all, earlier.complete)


def make_job(
    config: Config,
    source: load.Source,
    data_dir: Any,
    read: Callable[[Any, DataSettings, Any], SourceData] = load.read,
    select: Callable[..., Dataset] = selection.select,
) -> Job:
    """A caller with many runs may pass a `read` and a `select` that remember their results."""
    origin = origin_of(config, resolve.components_of(config), data_dir)
    found = read(source, config.only(DataSettings), data_dir)
    if isinstance(source, Dataset):
        load.check_loaded_with(source, config.only(DataSettings))
        config, own = dataclasses.replace(config, **source._settings), source.train.preparation
        found = source._source or found
    else:
        own = found.usual_preparation(config.image_size, config.crop)

    searches = range_search.searches(config.augment)
    given_parts = source.parts() if isinstance(source, Dataset) else found.parts
    if (
        searches
        and not config.validation_fraction
        and (config.fold or not {"validation", "test"} <= given_parts.keys())
    ):
        fraction = range_search.validation_fraction(len(given_parts.get("train") or [0]))
        config = dataclasses.replace(config, validation_fraction=fraction)
        if isinstance(source, Dataset):
            source = selection.with_validation(source, fraction)
    inherited = origin.trained.all if origin else Seen()
    if config.new_groups:
        inherited = inherited.without_groups()
    if origin:
        own = origin.preparation_for(own, config.image_size)
    if origin and origin.run:
        examples.check_recorded(origin.run, origin.trained, found.name)
    if isinstance(source, Dataset):
        data = selection.prepared(source, own)
    else:
        data = select(found.prepared(own), config.only(DataSettings), inherited)
    data = selection.without_trained(data, inherited)
    if searches and (count := len(data.validation or ())) < range_search.LEAST_IMAGES:
        raise InputError(
            f"finding ranges needs at least {range_search.LEAST_IMAGES} validation images, and "
            f"{data.name} gives {count}. Add images, or raise validation_fraction"
        )
    return Job(resolve.make_spec(config, data, origin), data, origin)
