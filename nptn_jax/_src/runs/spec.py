"""Defines a run by its resolved config, its code, and what it needs to know of its data."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax

from nptn_jax._src import references
from nptn_jax._src.config import MAX_IMAGE_SIDE, Config, NetworkSettings, ResolvedConfig
from nptn_jax._src.data.dataset import Part
from nptn_jax._src.data.picture import READINGS
from nptn_jax._src.data.preparation import FILTERS, Preparation
from nptn_jax._src.errors import check_choice, check_count, check_names, check_number
from nptn_jax._src.models.components import Components, label
from nptn_jax._src.models.network import Network, normalize
from nptn_jax._src.names import GROUP_MOVES, TRANSFORMATIONS
from nptn_jax._src.runs import migrate
from nptn_jax._src.scoring import assessment
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.setting_rules import AUTO
from nptn_jax._src.transformations import augmentation
from nptn_jax._src.transformations.augmentation import Augmentation
from nptn_jax._src.transformations.averaging import Averaging
from nptn_jax._src.transformations.resampling import FILLS

SPEC_KEYS = (
    *("config", "data_checksum", "class_names", "image_shape"),
    *("num_train", "mean", "deviation"),
)


def stored_config(settings: Any) -> ResolvedConfig:
    check_names("setting", dict(settings), Config.names())
    return ResolvedConfig(**references.plain(settings))


def _stored_preparation(record: dict[str, Any]) -> Preparation:
    height, width, channels = record["image_shape"]
    shape = tuple(
        check_count("image_shape", n, 1, MAX_IMAGE_SIDE) for n in (height, width, channels)
    )
    preparation = Preparation(shape, **references.plain(record["preparation"]))
    check_count("background", preparation.background, 0, 255)
    check_choice("filter", preparation.filter, FILTERS)
    check_number("crop", preparation.crop or 1, 0)
    check_choice("reading", preparation.reading, READINGS)
    check_number("faintest", preparation.faintest or 0)
    if preparation.compression is not None:
        for (centre, width, reach), _ in zip(preparation.compression, range(channels), strict=True):
            check_number("compression", centre)
            check_number("compression", min(width, reach), 0)
    if preparation.value_range is not None:
        for (low, high), _ in zip(preparation.value_range, range(channels), strict=True):
            check_number("value_range", high, check_number("value_range", low))
    return preparation


@functools.lru_cache(maxsize=16)
def _shared(network: Network) -> Network:
    """Returns an equal network that was seen before, if any, since it has traced its shapes."""
    return network


@dataclasses.dataclass(frozen=True)
class RunSpec:
    """Holds the content of run.json, and the `components` that it names once they are at hand.

    `checksums` identify the user's "model", "layer", "method" and "augment", and the "weights" that
    the run starts from. `fill` says how to fill the pixels that its transformations uncover.
    `temperature` divides the logits of a finished run, which calibrates its probabilities.
    `chosen_symmetry` is the group that a finished run chose, where its config has "auto".
    `retired_rules` and `earlier_defaults` are empty but for a migrated run; see migrate.py.
    """

    config: ResolvedConfig
    data_checksum: str
    class_names: tuple[str, ...]
    preparation: Preparation
    num_train: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    checksums: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)
    fill: str = "black"
    class_counts: tuple[int, ...] = ()  # It counts the training images of each class.
    group_columns: tuple[str, ...] = ()
    temperature: float | None = None
    averaging: Averaging | None = None
    retired_rules: tuple[str, ...] = ()
    earlier_defaults: tuple[str, ...] = ()
    components: Components | None = None
    chosen_symmetry: str | None = None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "RunSpec":
        config, names = stored_config(record["config"]), record["class_names"]
        preparation = _stored_preparation(record)
        if not isinstance(names, list) or len(names) < 2 or {*map(type, names)} != {str}:
            raise ValueError("class_names must be a list of names")
        if not len(record["mean"]) == len(record["deviation"]) == preparation.shape[-1]:
            raise ValueError("mean and deviation must have one value for each channel")
        check_choice("chosen_symmetry", record.get("chosen_symmetry", "c1"), GROUP_MOVES)
        check_choice("fill", record["fill"], FILLS)
        check_names("retired rule", record["retired_rules"], migrate.RETIRED_RULES)
        return cls(
            config,
            str(record["data_checksum"]),
            tuple(names),
            preparation,
            check_count("num_train", record["num_train"], config.batch_size),
            tuple(check_number("mean", value) for value in record["mean"]),
            tuple(check_number("deviation", value, 0) for value in record["deviation"]),
            dict(record["checksums"]),
            record["fill"],
            tuple(check_count("class_counts", count, 0) for count in record["class_counts"]),
            tuple(map(str, record["group_columns"])),
            None
            if (heat := record["temperature"]) is None
            else check_number("temperature", heat, 0),
            Averaging(**record["averaging"]) if record.get("averaging") else None,
            tuple(record["retired_rules"]),
            tuple(record["earlier_defaults"]),
            chosen_symmetry=record.get("chosen_symmetry"),
        )

    def record(self) -> dict[str, Any]:
        record = {key: getattr(self, key) for key in SPEC_KEYS} | {"config": vars(self.config)}
        preparation = {k: v for k, v in vars(self.preparation).items() if k != "shape"}
        extras = {
            "checksums": self.checksums,
            "retired_rules": self.retired_rules,
            "earlier_defaults": self.earlier_defaults,
            "fill": self.fill,
            "class_counts": self.class_counts,
            "temperature": self.temperature,
            "group_columns": self.group_columns,
        }
        extras |= {"averaging": vars(self.averaging)} if self.averaging else {}
        extras |= {"chosen_symmetry": self.chosen_symmetry} if self.chosen_symmetry else {}
        return record | {"preparation": preparation} | extras

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.preparation.shape

    @property
    def trained_classes(self) -> list[int]:
        """Lists the labels that had training images, or all if the run did not count them."""
        counts = self.class_counts or [1] * len(self.class_names)
        return [label for label, count in enumerate(counts) if count]

    def assess(self, found: Predictions, part: Part, was_calibrated_on: bool) -> dict[str, Any]:
        """Returns what a record says of a held-out part beside its scores, such as intervals."""
        names = {label: self.class_names[label] for label in self.trained_classes}
        return assessment.assess(found, part, names, self.temperature, was_calibrated_on)

    @property
    def symmetry(self) -> str | None:
        """Names the group that is built in. It is None while "auto" has chosen none."""
        return self.chosen_symmetry if self.config.symmetry == AUTO else self.config.symmetry

    @property
    def took_over_weights(self) -> bool:
        return bool(self.config.pretrained or self.config.init_from)

    @property
    def method_draws(self) -> bool:
        """Says whether the run's method transforms the images itself, as Augerino does."""
        method = self.network.components.method
        return bool(method and method.takes("draws"))

    def with_settings(self, **settings: Any) -> "RunSpec":
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **settings))

    def with_method_options(self, **options: Any) -> "RunSpec":
        code = self.network.components
        assert code.method is not None
        method = dataclasses.replace(code.method, options={**code.method.options, **options})
        spec = self.with_settings(method_options={**(self.config.method_options or {}), **options})
        return dataclasses.replace(spec, components=dataclasses.replace(code, method=method))

    @property
    def steps_per_epoch(self) -> int:
        """Counts an epoch's whole batches. The images left over differ from epoch to epoch."""
        return self.num_train // self.config.batch_size

    @property
    def total_steps(self) -> int:
        return self.config.epochs * self.steps_per_epoch

    @functools.cached_property
    def network(self) -> Network:
        settings = dataclasses.replace(self.config.only(NetworkSettings), symmetry=self.symmetry)
        components = self.components or Components.stored(settings, {})
        interceptor = migrate.interceptor(self.retired_rules)
        sizes = len(self.class_names), self.image_shape
        return _shared(Network(components, settings, *sizes, interceptor))

    @property
    def label(self) -> str:
        text = label(dataclasses.replace(self.config, symmetry=self.symmetry), self.components)
        return f"Frozen {text}" if self.config.frozen else text

    def normalize(self, pixels: jax.Array) -> jax.Array:
        return normalize(pixels, self.mean, self.deviation)

    @property
    def test_ranges(self) -> dict[str, float]:
        return {"rotation": self.config.rotation, "shift": self.config.translation}

    @property
    def ranges(self) -> dict[str, Any]:
        """Returns the ranges of `augment` by name. Those that are searched for are "auto"."""
        given = self.config.augment
        return augmentation.by_name(given, self.image_shape) if given == AUTO else dict(given or {})

    @property
    def augmentation(self) -> Augmentation:
        """Builds the augmentation that `augment` asks for. A range to search for starts at 0."""
        code = self.checksums.get("augment")
        return augmentation.of(self.ranges, self.image_shape, self.fill, code)

    @property
    def papers_training_ranges(self) -> dict[str, float]:
        """Returns the training ranges that the paper's settings ask for, apart from `augment`."""
        config = self.config
        shift = config.translation + config.train_shift
        return {"rotation": config.rotation, "shift": shift, "flip": float(config.flip)}

    def as_tested(self, pixels: jax.Array, ids: jax.Array) -> jax.Array:
        """Gives pixels (B, H, W, C) the rotation and shift that they have as test images."""
        return augmentation.for_testing(augmentation.of_the_paper(self.test_ranges), pixels, ids)

    def training_ranges(self, found: Mapping[str, float]) -> dict[str, Any]:
        """Sums up all that is done to the training images, with the ranges `found` by a search."""
        ranges = {name: found.get(name, limit) for name, limit in self.ranges.items()}
        for name, limit in self.papers_training_ranges.items():
            if limit and ranges.get(name) != AUTO:
                ranges[name] = min(ranges.get(name, 0) + limit, TRANSFORMATIONS[name][1])
        return ranges


def differing_settings(stored: RunSpec, wanted: RunSpec) -> list[str]:
    """Lists the settings in which two runs differ.

    The paths of data and first weights do not count: those are known by content, so they may move.
    """
    old, new = vars(stored.config), vars(wanted.config)
    places = ["dataset"]
    if "weights" in stored.checksums and "weights" in wanted.checksums:
        places += ["init_from", "pretrained"]
    return [name for name in old if old[name] != new[name] and name not in places]


def changed_checksums(stored: RunSpec, wanted: RunSpec) -> list[str]:
    return migrate.changed_checksums(stored.checksums, wanted.checksums, wanted.components)


def differences(stored: RunSpec, wanted: RunSpec) -> list[str]:
    """Describes each difference between two runs in a line of text."""
    old, new = vars(stored.config), vars(wanted.config)
    lines = [f"{k}: {old[k]} there, {new[k]} here" for k in differing_settings(stored, wanted)]
    changes = {k: f"the code of the {k} has changed" for k in ("model", "layer", "method")} | {
        "augment": "the code of a transformation has changed",
        "weights": "the weights that it starts from have changed",
    }
    lines += [changes.get(key, key) for key in changed_checksums(stored, wanted)]
    if stored.data_checksum != wanted.data_checksum:
        there, here = (
            f"{s.config.dataset} (checksum {s.data_checksum[:12]})" for s in (stored, wanted)
        )
        lines.insert(0, f"dataset: {there} there, {here} here")
    return lines
