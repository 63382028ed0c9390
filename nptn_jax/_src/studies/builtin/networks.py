"""The networks that the paper's experiments compare."""

from typing import Any

from nptn_jax._src.models.components import with_sizes
from nptn_jax._src.studies.study import Claim

_LABELS = {"nptn": "NPTN", "maxout": "Maxout", "tn_turns": "TN of quarter turns"}


def _matched(layer: str, conv_channels: int, transforms: int) -> dict[str, Any]:
    channels = conv_channels // transforms
    settings = {"layer": layer, "channels": channels, "num_transforms": transforms}
    label = with_sizes(_LABELS[layer], channels, transforms)
    return {f"{layer}_{channels}_{transforms}": {"label": label, **settings}}


def variants(conv_channels: int, *transforms: int) -> dict[str, Any]:
    """The ConvNet, and for each G the NPTN that has at most its filters."""
    label = with_sizes("ConvNet", conv_channels)
    found = {"conv": {"label": label, "layer": "conv", "channels": conv_channels}}
    for count in transforms:
        found |= _matched("nptn", conv_channels, count)
    return found


def controls(conv_channels: int) -> dict[str, Any]:
    return _matched("maxout", conv_channels, 3) | _matched("tn_turns", conv_channels, 4)


def mnist_claims(conditions: dict[str, str]) -> list[Claim]:
    """The paper's claim under each condition, given in words, and then our question of Maxout."""
    nptns = ("nptn_18_2", "nptn_12_3", "nptn_9_4")
    return [
        Claim(f"{text} at {words}", chosen, (condition,), against)
        for text, chosen, against in (
            ("NPTNs of 2 to 4 filters a node beat the ConvNet", nptns, None),
            (
                "Our control: the NPTN of 3 filters a node beats Maxout",
                ("nptn_12_3",),
                "maxout_12_3",
            ),
        )
        for condition, words in conditions.items()
    ]
