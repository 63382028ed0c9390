"""Does the search for ranges match hand-picked ones, and beat Augerino?

It also decides the default for a user's own images. That is `auto` if on no task its plain score is
worse than without augmentation, by a 95% Welch interval that is not widened for the other tasks.
"""

from nptn_jax._src.studies.study import Claim, Study

_NEAR = {"shift": 2, "scale": 10}
_TASKS = {  # with the hand-picked ranges
    "upright": ("Upright digits", {"rotation": 15, **_NEAR}),
    "turned": ("Turned digits", {"rotation": 180, **_NEAR}),
    "quadrant": ("Digit and direction", {"rotation": 15, **_NEAR}),
    "dim": ("Digit and brightness", {"rotation": 180, **_NEAR}),
    "mirrored": ("Digit and handedness", {"rotation": 180, **_NEAR}),
    "cifar10": ("CIFAR-10", {"flip": 1, "shift": 4}),
    "eurosat": ("EuroSAT", {"flip": 1, "turns": 1}),
    "histology": ("Histology", {"flip": 1, "turns": 1}),
}
_GENERIC = {"rotation": 30, "shift": 3, "scale": 20, "brightness": 40, "flip": 1}
_UNTUNED = {"method_options": None}
# Rotation far wider than the rest, as in Augerino's rotation experiments; or all alike.
_STARTS = (-5, -5, 1, -5, -5, -5), (-2,) * 6

study = Study(
    name="augmentation",
    title="Ways to choose an augmentation",
    settings={
        "model": "small_resnet",
        "layer": "nptn",
        "validation_fraction": 0,
        "eval_every": 100,
    },
    variants={
        "none": {"label": "No augmentation", "augment": "none", **_UNTUNED},
        "generic": {"label": "The same for every task", "augment": _GENERIC, **_UNTUNED},
        "hand_picked": {"label": "Hand-picked for the task", **_UNTUNED},
        "augerino": {"label": "Augerino", "augment": "none", "method": "augerino"},
        "auto": {"label": "Searched (auto)", "augment": "auto", **_UNTUNED},
    },
    conditions={
        task: {"label": label, "dataset": f"task:{task}", "augment": ranges}
        for task, (label, ranges) in _TASKS.items()
    },
    condition_title="Task",
    tune={
        "method_options": [
            {"penalty": penalty, "start": start, "draws": 0}
            for start in _STARTS
            for penalty in (0.01, 0.03, 0.1)
        ]
    },
    tune_epochs=24,
    average=4,
    claims=[
        Claim(f"Our augmentation study: auto beats {rival}", ["auto"], list(_TASKS), variant)
        for variant, rival in {
            "none": "no augmentation",
            "hand_picked": "hand-picked ranges",
            "augerino": "Augerino",
        }.items()
    ],
    note="Each task has 2,000 labelled images, and validation images are taken from those. "
    "The network is the default for a user's own images, and each run has about 2,000 steps.",
)
