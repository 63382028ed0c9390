"""The settings of a run, by the part that owns them. No JAX here, so that `--help` is quick."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from nptn_jax._src import names
from nptn_jax._src.errors import InputError, check_names
from nptn_jax._src.setting_rules import MAX_CHANNELS, RANGES, Settings, setting

MAX_IMAGE_SIDE = 2048
_SIDE, _IMAGES = (0, MAX_IMAGE_SIDE), (2, 10**10)
Owner = TypeVar("Owner", bound=Settings)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    """Which images a run sees. The reader needs those that are marked so; the rest select."""

    dataset: str | None = setting(
        str,
        "A folder of class folders, a table (.csv or .tsv) of files and labels, an .npz file, "
        f"tfds:NAME, or one of {', '.join(names.DATASETS)}.",
        "mnist_sample",
        reader=True,
    )
    split: str | None = setting(
        str, "What eth80 holds out for the test.", choices=("image", "object"), reader=True
    )
    train_split: str | None = setting(str, "TFDS split to train on (train).", reader=True)
    test_split: str | None = setting(str, "TFDS split to test on (test).", reader=True)
    image_key: str | None = setting(str, "The column or TFDS feature of the images.", reader=True)
    label_key: str | None = setting(str, "The column or TFDS feature of the labels.", reader=True)
    group_key: str | None = setting(
        str,
        "The column of the groups, such as patients, that no split divides; or none. The default "
        "is whichever columns tie images together. Levels of folders are folder1, folder2, etc., "
        "and a patient in the files' names is id_in_file_name.",
        reader=True,
    )
    part_key: str | None = setting(
        str, "The column that says train, val or test; or none.", reader=True
    )
    image_size: int | None = setting(
        int, "Resize the images to this square.", limits=(1, MAX_IMAGE_SIDE), reader=True
    )
    crop: bool | None = setting(
        bool, "Cut out each image's centre, in place of stretching all of it to the size.", False
    )
    validation_fraction: float | None = setting(
        float, "Share of the training set held out for tuning.", 0.0, most=0.9
    )
    test_fraction: float | None = setting(
        float, "Share held out if the data has no test part (0.2). 0 trains on all.", most=0.9
    )
    fold: tuple[int, ...] | None = setting(
        tuple, "Cross-validate on the training part: 2,5 tests on the second of five folds."
    )
    max_examples: int | None = setting(int, "At most this many images a part.", limits=_IMAGES)
    train_examples: int | None = setting(
        int,
        "Train on this many images of all classes, and test on all. More only adds images.",
        limits=_IMAGES,
    )
    draw: int | None = setting(
        int,
        "Which images train_examples takes (0). Draws share none while the training part lasts.",
        limits=(0, 10**6),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.draw is not None and not self.train_examples:
            raise InputError("draw applies only with train_examples")
        if self.dataset and self.split and self.dataset != "eth80":
            raise InputError("split applies only to the dataset eth80")
        if self.fold and not (len(self.fold) == 2 and self.fold[0] <= self.fold[1] > 1):
            raise InputError(f"fold must be like 2,5 for the second of five, got {self.fold}")
        if not self.dataset:
            return
        tfds, table = self.dataset.startswith("tfds:"), self.dataset.lower().endswith(names.TABLES)
        for keys, applies, where in (
            (("train_split", "test_split"), tfds, "tfds:NAME"),
            (("image_key", "label_key"), tfds or table, "tfds:NAME or a table"),
            (("part_key",), table, "a table"),
        ):
            for key in (key for key in keys if getattr(self, key) and not applies):
                raise InputError(f"{key} applies only to {where}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    """The network. One that `reaches` the model or layer is passed to an argument of its name."""

    model: Any = setting(str, "The network.", builtin=names.MODELS)
    layer: Any = setting(str, "The layer that it is built of (nptn).", builtin=names.LAYERS)
    method: Any = setting(str, "A module around the network.", builtin=names.METHODS)
    model_options: Mapping[str, Any] | None = setting(dict, "More arguments of the model, as JSON.")
    layer_options: Mapping[str, Any] | None = setting(dict, "More arguments of the layer, as JSON.")
    method_options: Mapping[str, Any] | None = setting(dict, "Arguments of the method, as JSON.")
    symmetry: str | None = setting(
        str,
        "A group to build in, such as d4, c4, d2, c2 or d1; or, with frozen, auto. A layer or "
        "model that takes a group gets it, and any other network has its features pooled.",
    )
    group_pooling: str | None = setting(
        str,
        "How features are pooled over the symmetry (mean). test_time trains on the images as they "
        "are, and takes the mean only to predict.",
        choices=("mean", "max", "test_time"),
    )
    num_transforms: int | None = setting(
        int, "G, the filters of each node (3 for nptn).", limits=(1, 1024), reaches="layer"
    )
    channels: int | None = setting(
        int,
        "Width of the first layer. The default matches the ConvNet's filters.",
        limits=(1, MAX_CHANNELS),
        reaches="model",
    )
    reduction: str | None = setting(
        str, "How input channels are combined.", "sum", choices=names.REDUCTIONS, reaches="layer"
    )
    pool: int | None = setting(int, "Pooling window of two_layer.", limits=(1, 16), reaches="model")
    depth: int | None = setting(int, "Of resnet: 6n + 2 (20).", limits=(4, 1202), reaches="model")
    widths: tuple[int, ...] | None = setting(tuple, "Of resnet, as 9,18,37.", reaches="model")
    dtype: str | None = setting(
        str, "Of the computation.", "float32", choices=("float32", "bfloat16"), reaches="model"
    )
    implementation: str | None = setting(
        str,
        "The default is the fastest here. conv, maxout and the group layers take reference or cpu.",
        choices=names.IMPLEMENTATIONS,
        reaches="layer",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AugmentationSettings(Settings):
    """What is done to the images at random."""

    augment: Any = setting(
        RANGES,
        f"For training images only, as rotation=180,flip=1; a group, as d2; none; or auto. Of "
        f"{', '.join(names.TRANSFORMATIONS)}, and your own as module:name.",
    )
    rotation: float | None = setting(
        float, "Rotate training and test images by up to these degrees.", 0.0, most=180
    )
    translation: int | None = setting(
        int, "Shift training and test images by up to these pixels.", 0, limits=_SIDE
    )
    train_shift: int | None = setting(int, "Random crop: shift in training only.", limits=_SIDE)
    flip: bool | None = setting(bool, "Mirror half of the training images.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingSettings(Settings):
    """Where the weights start, and how they are trained."""

    init_from: str | None = setting(str, "A run whose weights to start from.")
    new_groups: bool | None = setting(
        bool,
        "The groups are not those of the earlier run, even where their names are equal.",
        False,
    )
    pretrained: str | None = setting(
        str,
        f"Weights of DINOv2, such as {names.USUAL_WEIGHTS}, or timm's for resnet18, 34 or 50: a "
        "name on the model hub, or a folder; or none.",
    )
    frozen: bool | None = setting(
        bool, "Keep the pretrained network as it is, and fit only a head."
    )
    epochs: int | None = setting(int, "Passes over the training set.", limits=(1, 10**5))
    eval_every: int | None = setting(
        int, "Score once in this many epochs, and after the last.", 1, limits=(1, 10**5)
    )
    batch_size: int | None = setting(int, "Images a step, over all devices.", limits=(1, 2**20))
    optimizer: str | None = setting(str, "SGD has momentum 0.9.", choices=names.OPTIMIZERS)
    learning_rate: float | None = setting(float, "The highest rate.", most=1e30, zero=False)
    schedule: str | None = setting(
        str,
        "step divides the rate by 10 at 1/2 and 3/4 of the run; three_steps also at 1/4.",
        choices=names.SCHEDULES,
    )
    warmup_epochs: float | None = setting(
        float, "The rate first rises from 0 for this long.", 0.0, most=10**5
    )
    weight_decay: float | None = setting(
        float, "L2 penalty on all parameters; for adamw, decoupled decay of the weights.", most=1
    )
    label_smoothing: float | None = setting(
        float,
        "Share of each label spread over all classes. Recorded losses stay plain.",
        0.0,
        most=0.99,
    )
    balance: str | None = setting(
        str, "Makes all classes count alike.", "none", choices=("none", "weights", "sampling")
    )
    clip_norm: float | None = setting(float, "Limit of the gradient's norm; 0 for none.", most=1e30)
    batch_statistics: str | None = setting(
        str,
        "BatchNorm's, for scoring: from training images as at test time; the running averages; or "
        "those of the first weights, also in training.",
        "estimated",
        choices=("estimated", "running", "frozen"),
    )
    seed: int | None = setting(int, "Of all that is random.", 0, limits=(0, 2**31 - 1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(TrainingSettings, AugmentationSettings, NetworkSettings, DataSettings):
    """Everything that decides a run's result. Each field is a flag of `nptn train`.

    None means "not given": the dataset's, the network's or the usual setting then applies.
    `model`, `layer` and `method` are a built-in's name, your own as "module:name", or the object.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pretrained and self.init_from:
            raise InputError("pretrained and init_from both give the first weights; choose one")

    def only(self, owner: type[Owner]) -> Owner:
        """The settings of one part."""
        return owner(**{name: getattr(self, name) for name in owner.names()})


class ResolvedConfig(Config):
    """A config as a run stores it: plain values, with every setting that applies filled in."""

    dataset: str
    model: str
    rotation: float
    translation: int
    train_shift: int
    flip: bool
    epochs: int
    eval_every: int
    batch_size: int
    optimizer: str
    learning_rate: float
    schedule: str
    warmup_epochs: float
    weight_decay: float
    label_smoothing: float
    clip_norm: float
    seed: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if missing := sorted(ResolvedConfig.__annotations__.keys() - self.given().keys()):
            raise InputError(f"its config has no {missing[0]}")


def make_config(settings: Mapping[str, Any]) -> Config:
    """`Config(**settings)`, with a helpful error for an unknown name."""
    check_names("setting", settings, Config.names())
    return Config(**settings)
