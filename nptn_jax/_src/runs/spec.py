"""What a run is: its resolved config, its code, and what it needs to know of its data."""

import dataclasses
import functools
from typing import Any

import jax

from nptn_jax._src import references
from nptn_jax._src.config import DEFAULTS, MAX_IMAGE_SIDE, Resolved
from nptn_jax._src.data import augment
from nptn_jax._src.errors import check_count, check_names, check_number
from nptn_jax._src.models.code import NetworkCode, label
from nptn_jax._src.models.network import Network

SPEC_KEYS = (
    *("config", "data_checksum", "class_names", "image_shape"),
    *("num_train", "mean", "deviation"),
)


def stored_config(settings: Any) -> Resolved:
    """A record's config. Settings that its release did not have are at their defaults."""
    check_names("setting", dict(settings), DEFAULTS)
    return Resolved(**references.plain(settings))


@dataclasses.dataclass(frozen=True)
class Spec:
    """The content of run.json, and the `code` that it names, once that is at hand."""

    config: Resolved
    data_checksum: str
    class_names: tuple[str, ...]
    image_shape: tuple[int, ...]
    num_train: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    code: NetworkCode | None = None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Spec":
        config, names = stored_config(record["config"]), record["class_names"]
        height, width, channels = record["image_shape"]
        if not isinstance(names, list) or len(names) < 2 or {*map(type, names)} != {str}:
            raise ValueError("class_names must be a list of names")
        if not len(record["mean"]) == len(record["deviation"]) == channels:
            raise ValueError("mean and deviation must have one value for each channel")
        return cls(
            config,
            str(record["data_checksum"]),
            tuple(names),
            tuple(
                check_count("image_shape", n, 1, MAX_IMAGE_SIDE) for n in (height, width, channels)
            ),
            check_count("num_train", record["num_train"], config.batch_size),
            tuple(check_number("mean", value) for value in record["mean"]),
            tuple(check_number("deviation", value, 0) for value in record["deviation"]),
        )

    def record(self) -> dict[str, Any]:
        record = {key: getattr(self, key) for key in SPEC_KEYS} | {"config": vars(self.config)}
        checksums = self.code.source_checksums() if self.code else {}
        return record | ({"source_checksums": checksums} if checksums else {})

    def with_settings(self, **settings: Any) -> "Spec":
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **settings))

    @property
    def steps_per_epoch(self) -> int:
        """Whole batches. The images left over differ from epoch to epoch."""
        return self.num_train // self.config.batch_size

    @property
    def total_steps(self) -> int:
        return self.config.epochs * self.steps_per_epoch

    @functools.cached_property
    def network(self) -> Network:
        code = self.code or NetworkCode.stored(self.config)
        return Network(code, self.config, len(self.class_names), self.image_shape)

    @property
    def label(self) -> str:
        return label(self.config, self.code)

    def normalize(self, images: jax.Array) -> jax.Array:
        return augment.normalize(images, self.mean, self.deviation)


def differences(stored: Spec, wanted: Spec) -> list[str]:
    """What tells two runs apart. Data is known by its content, so it may move."""
    old, new = vars(stored.config), vars(wanted.config)
    lines = [
        f"{k}: {old[k]} there, {new[k]} here" for k in old if old[k] != new[k] and k != "dataset"
    ]
    if stored.data_checksum != wanted.data_checksum:
        there, here = (
            f"{s.config.dataset} (checksum {s.data_checksum[:12]})" for s in (stored, wanted)
        )
        lines.insert(0, f"dataset: {there} there, {here} here")
    return lines
