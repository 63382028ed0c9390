"""What a run is: its resolved config, its code, and what it needs to know of its data."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax

from nptn_jax._src import files, references
from nptn_jax._src.config import DEFAULTS, MAX_IMAGE_SIDE, Resolved
from nptn_jax._src.data import augment
from nptn_jax._src.data.preparation import Preparation
from nptn_jax._src.errors import check_count, check_names, check_number
from nptn_jax._src.models.code import NetworkCode, label
from nptn_jax._src.models.network import Network
from nptn_jax._src.runs import migrate

SPEC_KEYS = (
    *("config", "data_checksum", "class_names", "image_shape"),
    *("num_train", "mean", "deviation"),
)


def stored_config(settings: Any) -> Resolved:
    """A record's config. Settings that its release did not have are at their defaults."""
    check_names("setting", dict(settings), DEFAULTS)
    return Resolved(**references.plain(settings))


def _stored_preparation(record: dict[str, Any]) -> Preparation:
    height, width, channels = record["image_shape"]
    shape = tuple(
        check_count("image_shape", n, 1, MAX_IMAGE_SIDE) for n in (height, width, channels)
    )
    preparation = Preparation(shape, **references.plain(record["preparation"]))
    check_count("background", preparation.background, 0, 255)
    if preparation.value_range is not None:
        for (low, high), _ in zip(preparation.value_range, range(channels), strict=True):
            check_number("value_range", high, check_number("value_range", low))
    return preparation


@dataclasses.dataclass(frozen=True)
class Spec:
    """The content of run.json, and the `code` that it names, once that is at hand.

    `checksums` are of the user's "model" and "layer", and of the "weights" that it starts from.
    `first_format` is the format in which the run began, and whose defaults it keeps.
    """

    config: Resolved
    data_checksum: str
    class_names: tuple[str, ...]
    preparation: Preparation
    num_train: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    checksums: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)
    first_format: int = files.FORMAT_VERSION
    code: NetworkCode | None = None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Spec":
        config, names = stored_config(record["config"]), record["class_names"]
        preparation = _stored_preparation(record)
        if not isinstance(names, list) or len(names) < 2 or {*map(type, names)} != {str}:
            raise ValueError("class_names must be a list of names")
        if not len(record["mean"]) == len(record["deviation"]) == preparation.shape[-1]:
            raise ValueError("mean and deviation must have one value for each channel")
        return cls(
            config,
            str(record["data_checksum"]),
            tuple(names),
            preparation,
            check_count("num_train", record["num_train"], config.batch_size),
            tuple(check_number("mean", value) for value in record["mean"]),
            tuple(check_number("deviation", value, 0) for value in record["deviation"]),
            dict(record["checksums"]),
            check_count("first_format", record["first_format"], 1, files.FORMAT_VERSION),
        )

    def record(self) -> dict[str, Any]:
        record = {key: getattr(self, key) for key in SPEC_KEYS} | {"config": vars(self.config)}
        preparation = {k: v for k, v in vars(self.preparation).items() if k != "shape"}
        extras = {"checksums": self.checksums, "first_format": self.first_format}
        return record | {"preparation": preparation} | extras

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.preparation.shape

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
        interceptor = migrate.format_1_interceptor if self.first_format == 1 else None
        return Network(code, self.config, len(self.class_names), self.image_shape, interceptor)

    @property
    def label(self) -> str:
        return label(self.config, self.code)

    def normalize(self, images: jax.Array) -> jax.Array:
        return augment.normalize(images, self.mean, self.deviation)


def differences(stored: Spec, wanted: Spec) -> list[str]:
    """What tells two runs apart. Data and first weights are known by content, so they may move."""
    old, new = vars(stored.config), vars(wanted.config)
    places = ["dataset", *["init_from", "pretrained"] * ("weights" in stored.checksums)]
    lines = [
        f"{k}: {old[k]} there, {new[k]} here" for k in old if old[k] != new[k] and k not in places
    ]
    changes = {
        "model": "the code of the model has changed",
        "layer": "the code of the layer has changed",
        "weights": "the weights that it starts from have changed",
    }
    lines += [
        text for k, text in changes.items() if stored.checksums.get(k) != wanted.checksums.get(k)
    ]
    if stored.data_checksum != wanted.data_checksum:
        there, here = (
            f"{s.config.dataset} (checksum {s.data_checksum[:12]})" for s in (stored, wanted)
        )
        lines.insert(0, f"dataset: {there} there, {here} here")
    return lines
