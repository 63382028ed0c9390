"""The valid names of things, apart from their code so that `--help` need not import JAX."""

VERSION = "0.1.0"
IMPLEMENTATIONS = ("reference", "blocked", "cpu", "cuda")
REDUCTIONS = ("sum", "mean")
OPTIMIZERS = ("sgd", "adam", "adamw")
SCHEDULES = ("step", "three_steps", "constant", "cosine")
DIGIT_TASKS = ("task:upright", "task:turned", "task:quadrant", "task:dim", "task:mirrored")
# These have published settings. Any other dataset counts as a user's own.
RECIPE_DATASETS = (
    "mnist_sample",
    "mnist",
    "cifar10",
    "eth80",
    "rotated_mnist",
    "rotated_mnist_stand_in",
)
DATASETS = (
    *RECIPE_DATASETS,
    *("eurosat_32px", "histology_50px", *DIGIT_TASKS),
    *("task:cifar10", "task:eurosat", "task:histology"),
)
TABLES = (".csv", ".tsv", ".txt")
BENCHMARK_SUITES = (
    *("layer", "shapes", "scaling", "steps", "resnet", "one_image"),
    *("fine_tuning", "rivals", "augment"),
)
PRESETS = ("smoke", "cpu", "paper")

# The built-in transformations, in the order in which they are applied: the unit, and widest range.
TRANSFORMATIONS = {
    "flip": ("", 1),
    "turns": ("", 1),
    "half_turns": ("", 1),
    "shear": ("percent", 100),
    "scale": ("percent", 90),
    "rotation": ("degrees", 180),
    "shift": ("pixels", 2048),
    "elastic": ("pixels", 2048),
    "blur": ("pixels", 2048),
    "brightness": ("percent", 100),
    "contrast": ("percent", 100),
    "saturation": ("percent", 100),
    "hue": ("degrees", 180),
    "noise": ("percent", 100),
}
# The groups that move whole pixels, from the smallest, each with the transformations that draw it.
GROUP_MOVES = {
    "c1": (),
    "d1": ("flip",),
    "c2": ("half_turns",),
    "d2": ("flip", "half_turns"),
    "c4": ("turns",),
    "d4": ("flip", "turns"),
}
USUAL_WEIGHTS = "facebook/dinov2-small"  # what compare and discover download

# Where each built-in is, as module:name below this package. A new one takes a line here.
MODELS = {
    "two_layer": "models.two_layer:TwoLayerNet",
    "eth80": "models.eth80:Eth80Net",
    "capsnet": "models.capsnet:CapsNet",
    "resnet": "models.resnet:ResNet",
    "small_resnet": "models.resnet:SmallResNet",
    "group_resnet": "models.resnet:GroupResNet",
    "resnet18": "models.imagenet_resnet:ResNet18",
    "resnet34": "models.imagenet_resnet:ResNet34",
    "resnet50": "models.imagenet_resnet:ResNet50",
    "dinov2": "models.dinov2:Dinov2",
    "seven_layer": "models.seven_layer:SevenLayerNet",
    "group_cnn": "models.seven_layer:GroupNet",
    "steerable_cnn": "models.steerable:SteerableNet",
    "stn": "models.stn:TransformerNet",
    "scattering": "models.scattering:ScatteringNet",
    "hnet": "models.hnet:HarmonicNet",
    "tigranet": "models.tigranet:TIGraNet",
}
LAYERS = {
    "nptn": "layers.linen:nptn",
    "conv": "layers.conv:conv",
    "maxout": "layers.maxout:maxout",
    "tn": "layers.orbit:tn",
    "tn_turns": "layers.orbit:tn_turns",
    "tn_flips_turns": "layers.orbit:tn_flips_turns",
    "tn_shifts": "layers.orbit:tn_shifts",
    "tn_rotations": "layers.orbit:tn_rotations",
    "p4": "layers.group:p4",
    "p4m": "layers.group:p4m",
    "prc": "layers.prc:prc",
}
METHODS = {"augerino": "models.augerino:Augerino"}
STUDIES = {
    "cifar10": "studies.builtin.cifar10:study",
    "eth80": "studies.builtin.eth80:study",
    "mnist_rotation": "studies.builtin.mnist_rotation:study",
    "mnist_translation": "studies.builtin.mnist_translation:study",
    "capsules": "studies.builtin.capsules:study",
    "rotated_digits": "studies.builtin.rotated_digits:study",
    "augmentation": "studies.builtin.augmentation:study",
    "real_images": "studies.builtin.real_images:study",
    "ablation": "studies.builtin.ablation:study",
    "pretrained": "studies.builtin.pretrained:study",
}
