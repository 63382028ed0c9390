"""From what `discover` found to the layer and the group that fit it."""

from collections.abc import Sequence

from nptn_jax._src.analysis.findings import Finding
from nptn_jax._src.transformations.groups import Group


def fitting_group(found: Sequence[Finding]) -> Group | None:
    """The largest free group of whole-pixel moves. Finer ones cost more, and are inexact."""
    free = {each.name for each in found if each.verdict == "free"}
    refused = {each.name for each in found if each.verdict == "no"}
    turns = "turns" in free or ("rotation" in free and "turns" not in refused)
    return Group(4 if turns else 1, "flip" in free) if turns or "flip" in free else None


def _resnet_group(group: Group) -> Group:
    """At most four orientations: with eight, the group ResNet costs four times the ConvNet."""
    return group if len(group) <= 4 else Group(4)


def variants(group: Group | None) -> list[str]:
    """For `compare`: a ConvNet, and three ways to give it the group."""
    if group is None:
        return []
    return ["conv", f"conv_{group}", f"tn_{group}", f"group_{_resnet_group(group)}"]


def markdown(group: Group | None, found: Sequence[Finding]) -> str:
    if group is None:
        return "No layer to build in: neither the quarter turns nor a flip were found to be free.\n"
    finer = "".join(
        f" Any angle is free too, so {Group(8, group.flips)} fits as well."
        for each in found
        if each.name == "rotation" and each.verdict == "free" and group.angles > 1
    )
    return (
        f"The group **{group}** ({group.in_words}) fits these images.{finer} To build it in, "
        f"give `nptn train` a TN, or a group ResNet of {_resnet_group(group).in_words}:\n\n"
        f'    --layer=tn --layer_options=\'{{"group": "{group}"}}\'\n'
        f'    --model=group_resnet --model_options=\'{{"group": "{_resnet_group(group)}"}}\'\n\n'
        "To test whether either pays, give `nptn compare` your data and:\n\n"
        f"    --variants={','.join(variants(group))}\n"
    )
