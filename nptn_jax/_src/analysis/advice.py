"""Puts what `discover` found into words, with the one command to run next."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from nptn_jax._src import files
from nptn_jax._src.analysis import moves
from nptn_jax._src.analysis.data_symmetry import DataSymmetry
from nptn_jax._src.analysis.findings import Finding
from nptn_jax._src.config import DataSettings, NetworkSettings
from nptn_jax._src.data.dataset import Dataset
from nptn_jax._src.next_command import next_command
from nptn_jax._src.text import code_block, literal, markdown_table
from nptn_jax._src.transformations import augmentation
from nptn_jax._src.transformations.groups import Group


def variants(group: Group | None) -> list[str]:
    """Names for `compare` a ConvNet, and three ways to give it the group."""
    if group is None:
        return []
    # With eight orientations, the group ResNet would cost four times the ConvNet.
    smaller = group if len(group) <= 4 else Group(4)
    return ["conv", f"conv_{group}", f"tn_{group}", f"group_{smaller}"]


def command(
    found: DataSymmetry,
    augment: Mapping[Any, float],
    settings: Mapping[str, Any],
    trained_with: Collection[str],
    workdir: files.PathLike,
) -> str:
    """Returns the command to run next, with all of the user's `settings` that it needs.

    A user who has chosen a network gets it trained, with the settings that `discover` itself
    `trained_with`. Any other gets a comparison.
    """
    given = {name: value for name, value in settings.items() if value is not None}
    is_split = isinstance(given.get("dataset"), Dataset)  # `compare` must split the data itself.
    if is_split or given.keys() & {*NetworkSettings.names(), "init_from"}:
        options = [given.get(f"{role}_options") or {} for role in ("model", "layer")]
        given = {name: value for name, value in given.items() if name in trained_with}
        has_a_group = any("group" in own for own in options)
        symmetry = None if has_a_group or not found.group else str(found.group)
        added = {"symmetry": symmetry, "augment": dict(augment)}
        return next_command("train", {"workdir": Path(workdir) / "trained", **given, **added})
    kept = {*DataSettings.names(), "data_dir", "pretrained"}
    kept -= {"fold", "validation_fraction", "test_fraction"}
    own = {name: value for name, value in given.items() if name in kept}
    if own.get("pretrained", "none") != "none":
        own.pop("image_size", None)  # It would reach the networks from scratch too.
    if not found.weights and (found.group or own.get("pretrained") != "none"):
        own.pop("pretrained", None)
    if not found.weights and found.group:
        own["variants"] = variants(found.group)
    return next_command("compare", {"workdir": Path(workdir) / "compared", **own})


def lead(found: DataSymmetry, next_step: str) -> str:
    """Says what was found, how sure that is, and what to run next."""
    doubts = [move.name for move in found.moves if move.is_borderline]
    if found.group:
        what = f"These images have the symmetry **{found.group}**: {found.group.in_words}."
    elif all(move.verdict != "cannot tell" for move in found.moves) and found.moves:
        what = "These images have **no symmetry** of turns or left-right flips."
    else:
        what = "**No symmetry could be shown** in these images."
    source = f"the features of {found.weights}"
    if not found.weights:
        source = f"random filters, since {found.why_no_weights}"
    evidence = f"{found.num_images:,} training images and {literal(source)}"
    if not found.moves:
        sure = "They are in too few groups to test one."
    elif doubts:
        close = ", the ".join(doubts)
        sure = f"That is not sure: on {evidence}, the tests were close for the {close}."
    else:
        sure = f"Each of {len(found.moves)} moves passed or failed clearly, on {evidence}."
    aim = "find the best model" if "compare" in next_step[:17] else "train with what was found"
    return f"{what} {sure} To {aim}, run:\n\n{code_block(next_step)}"


def _of_move(move: moves.Move) -> list[str]:
    interval = f"[{move.loss - move.margin:.1f}, {move.loss + move.margin:.1f}]"
    ruins = literal("{} taken for {}".format(*move.ruins)) if move.ruins else ""
    return [move.name, move.verdict, f"{move.loss:.1f} {interval}", f"{move.auc:.2f}", ruins]


def of_symmetry(found: DataSymmetry) -> str:
    """Gives the evidence for each move, and apart from that says which group helps."""
    if not found.moves:
        return ""
    header = ["Move", "Symmetry?", "Accuracy lost", "Told apart (AUC)", "Class that it ruins"]
    scores = ", ".join(f"{name} {value:.1f}%" for name, value in found.accuracy_by_group.items())
    helps = "no group clearly helped"
    if found.helps:
        helps = f"pooling over {found.helps} ({found.helps.in_words}) helped most"
    return (
        f"### Is it a symmetry?\n\n{markdown_table(header, map(_of_move, found.moves))}\n"
        f"A symmetry costs a linear classifier at most {moves.MOST_LOSS:.0f} points and ruins no "
        f"class, and moved images look like the others, with an AUC of at most {moves.MOST_AUC}. "
        "Brackets hold 95% intervals.\n\n### Does it help?\n\nA group can help without being a "
        f"symmetry, and the other way round. On the same features, {helps}. The "
        f"balanced accuracies in cross-validation were {scores}; c1 is no pooling.\n"
    )


def _of_range(found: Finding, advised: float) -> list[str]:
    amount = augmentation.describe({found.name: advised}).removeprefix(found.name).strip()
    cost, margin = 100 * found.cost, 100 * found.margin
    return [
        literal(f"{found.name}: {found.words}"),
        f"{cost:.1f} [{cost - margin:.1f}, {cost + margin:.1f}]",
        f"{100 * found.limit:.0f}",
        amount or "none",
        literal(", ".join(f"{one} taken for {other}" for one, other in found.confusions)),
    ]


def of_ranges(found: Sequence[Finding], advised: Mapping[str, float], num_images: int) -> str:
    """Tabulates how far each of the other transformations is harmless."""
    if not found:
        return ""
    header = ["Harmless?", "Cost (%)", "Limit (%)", "Train with", "Classes beyond it"]
    rows = (_of_range(each, advised[each.name]) for each in found)
    return (
        f"{markdown_table(header, rows)}\nThe cost is the share of its skill that the network "
        "loses at the harmless amount, or at the least amount if none is harmless. It is measured "
        f"on {num_images:,} validation images.\n\n"
    )
