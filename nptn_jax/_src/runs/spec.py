"""What a run is: its resolved config, and what it needs to know of its data."""

import dataclasses
from typing import Any

import jax

from nptn_jax._src.config import MAX_IMAGE_SIDE, Config, make_config
from nptn_jax._src.data import augment
from nptn_jax._src.data.dataset import Dataset, channel_statistics
from nptn_jax._src.errors import check_count
from nptn_jax._src.models.base import Classifier
from nptn_jax._src.models.build import build_model
from nptn_jax._src.training.defaults import resolve


@dataclasses.dataclass(frozen=True)
class Spec:
    """The content of run.json."""

    config: Config
    data_checksum: str
    class_names: tuple[str, ...]
    image_shape: tuple[int, ...]
    num_train: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def of(cls, config: Config, data: Dataset) -> "Spec":
        config = dataclasses.replace(config, dataset=data.name, **data._settings)
        config = resolve(config, data.image_shape, len(data.train))
        mean, deviation = map(tuple, channel_statistics(data.train))
        return cls(
            config,
            data.checksum,
            data.class_names,
            data.image_shape,
            len(data.train),
            mean,
            deviation,
        )

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Spec":
        config = make_config(record["config"])
        if not (config.model and config.channels and config.epochs and config.batch_size):
            raise ValueError("its config is incomplete")
        return cls(
            config,
            str(record["data_checksum"]),
            tuple(map(str, record["class_names"])),
            tuple(check_count("image_shape", n, 1, MAX_IMAGE_SIDE) for n in record["image_shape"]),
            check_count("num_train", record["num_train"]),
            tuple(map(float, record["mean"])),
            tuple(map(float, record["deviation"])),
        )

    @property
    def steps_per_epoch(self) -> int:
        """Whole batches. The images left over differ from epoch to epoch."""
        assert self.config.batch_size
        return self.num_train // self.config.batch_size

    @property
    def total_steps(self) -> int:
        assert self.config.epochs
        return self.config.epochs * self.steps_per_epoch

    def model(self, axis_name: str | None = None) -> Classifier:
        return build_model(self.config, len(self.class_names), axis_name)

    def normalize(self, images: jax.Array) -> jax.Array:
        return augment.normalize(images, self.mean, self.deviation)


SPEC_KEYS = tuple(field.name for field in dataclasses.fields(Spec))


def differences(stored: Spec, wanted: Spec) -> list[str]:
    """What tells two runs apart. Data is known by its content, so it may move."""
    old, new = dataclasses.asdict(stored.config), dataclasses.asdict(wanted.config)
    lines = [
        f"{k}: {old[k]} there, {new[k]} here" for k in old if old[k] != new[k] and k != "dataset"
    ]
    if stored.data_checksum != wanted.data_checksum:
        there, here = (
            f"{s.config.dataset} (checksum {s.data_checksum[:12]})" for s in (stored, wanted)
        )
        lines.insert(0, f"dataset: {there} there, {here} here")
    return lines
