"""Says what `compare` compares: the variants that it is given by name, or else its usual ones."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from nptn_jax._src.config import AugmentationSettings, NetworkSettings
from nptn_jax._src.errors import InputError
from nptn_jax._src.names import GROUP_MOVES, USUAL_WEIGHTS
from nptn_jax._src.recipes import default_search, pretrained, resolve
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.setting_rules import AUTO
from nptn_jax._src.studies.study import Settings
from nptn_jax._src.transformations import augmentation
from nptn_jax._src.transformations.groups import Group

Variants = dict[str, Settings]
JobsOf = Callable[[Settings], list[Job]]  # from a variant to its job in each fold

_LAYERS = {
    "conv": "ConvNet",
    "nptn": "NPTN",
    "maxout": "Maxout",
    "tn_turns": "TN of quarter turns",
    "tn_flips_turns": "TN of quarter turns and flips",
    "p4": "Group convolution of quarter turns, pooled in each layer",
    "p4m": "Group convolution of quarter turns and flips, pooled in each layer",
}
_FROM_SCRATCH = ("conv", "nptn", "tn_turns", "group_c4")
# On a small set, each usual network from scratch trains on at most about this many images in all.
# That keeps twenty runs within minutes on two cores.
_IMAGES_A_RUN, _LEAST_EPOCHS, _SMALL_BATCH = 40_000, 10, 32


class Choice(NamedTuple):
    variants: Variants
    notes: dict[str, str]  # on what was left out, by a heading


def _frozen(symmetry: str | None, shared: Settings) -> Settings:
    """Returns a variant that fits a head to frozen features, and ignores how the others train."""
    source = shared.get("pretrained", USUAL_WEIGHTS)
    label = "Frozen DINOv2" if "dinov2" in str(source).lower() else "Frozen network"
    if symmetry == AUTO:
        label += ", pooled over a chosen group"
    elif symmetry:
        label += f", pooled over {Group.named(symmetry).in_words}"
    unused = {*resolve.STEP_SETTINGS, *NetworkSettings.names()} - {"dtype"}
    if symmetry:
        unused.remove("group_pooling")
    if "pretrained" not in shared:  # A size that was meant for the others may not suit it.
        unused.add("image_size")
    own = {"label": label, "pretrained": source, "frozen": True, "symmetry": symmetry}
    return dict.fromkeys(sorted(unused & shared.keys())) | own


def _trained_on_copies(group: Group, shared: Settings) -> Settings:
    """Returns a ConvNet that is trained on images moved by the group, besides any `augment`."""
    moves: dict[str, float] = dict.fromkeys(GROUP_MOVES.get(str(group), ()), 1)
    words = group.in_words
    if not group.moves_whole_pixels:
        moves = {"rotation": 180, "flip": 1} if group.flips else {"rotation": 180}
        words = "any angle and flips" if group.flips else "any angle"
    augment = augmentation.as_dict(shared.get("augment")) | moves
    return {"layer": "conv", "augment": augment, "label": f"ConvNet, trained on {words}"}


def named(name: str, shared: Settings) -> Settings:
    """Returns the variant of a name: a layer, "frozen", or a way and a group as in "tn_d4"."""
    if name in ("frozen", "frozen_auto"):
        return _frozen(AUTO if name == "frozen_auto" else None, shared)
    if not (match := re.fullmatch(r"(conv|tn|group|frozen)_([cdp]\d+m?)", name)):
        return {"layer": name, "label": _LAYERS.get(name, name)}
    way, group = match[1], Group.named(match[2])
    if way == "frozen":
        return _frozen(str(group), shared)
    if way == "conv":
        return _trained_on_copies(group, shared)
    options = {"group": str(group)}
    if way == "tn":
        return {"layer": "tn", "layer_options": options, "label": f"TN of {group.in_words}"}
    label = f"Group convolution of {group.in_words}"
    return {"model": "group_resnet", "model_options": options, "label": label}


def _beside_frozen(variant: Settings, shared: Settings) -> dict[str, Any]:
    """Keeps the user's weights and pooling, which are for the frozen variants, from any other."""
    if variant.get("frozen"):
        return dict(variant)
    return {**variant, **dict.fromkeys(sorted(shared.keys() & {"pretrained", "group_pooling"}))}


def _can_search(plain: Sequence[Job], variant: Settings, jobs_of: JobsOf) -> bool:
    """Says whether every fold can spare the validation images of a search for augmentations."""
    if min(job.spec.num_train for job in plain) < default_search.LEAST_IMAGES:
        return False
    try:
        searching = jobs_of({**variant, "augment": AUTO})
    except InputError:
        return False
    return all(map(default_search.keeps_enough, searching, plain))


def _from_scratch(shared: Settings, jobs_of: JobsOf) -> Variants:
    """Returns the usual networks, each with the recipe that `train` gives it, in a time limit."""
    variants = {name: _beside_frozen(named(name, shared), shared) for name in _FROM_SCRATCH}
    plain = jobs_of(variants["conv"])
    config, num_train = plain[0].spec.config, plain[0].spec.num_train
    if resolve.has_recipe(config):
        return dict(variants)
    epochs = max(_LEAST_EPOCHS, _IMAGES_A_RUN // num_train)
    if epochs < config.epochs and not shared.keys() & {"epochs", "batch_size"}:
        for variant in variants.values():
            variant |= {"epochs": epochs, "batch_size": min(config.batch_size, _SMALL_BATCH)}
    is_open = not shared.keys() & set(AugmentationSettings.names())
    if is_open and _can_search(plain, variants["conv"], jobs_of):
        for name in ("conv", "nptn"):  # In the others a search can do harm.
            variants[name] |= {
                "augment": AUTO,
                "label": f"{_LAYERS[name]}, with found augmentations",
            }
    return dict(variants)


def _usual(shared: Settings, jobs_of: JobsOf, is_alone: bool) -> Choice:
    for name in shared.keys() & {"layer", "symmetry", "frozen"}:
        raise InputError(f"compare chooses {name} itself; name what to compare in variants")
    if shared.keys() & {"model", "model_options", "channels", "method", "init_from"}:
        # The user has shaped one network, so only layers that fit into it are compared.
        takes_weights = "init_from" in shared or shared.get("pretrained", "none") != "none"
        layers = ["conv", "nptn"] if takes_weights else ["conv", "nptn", "tn_turns", "p4"]
        return Choice({name: named(name, shared) for name in layers}, {})
    variants = _from_scratch(shared, jobs_of)
    if shared.get("pretrained") == "none":
        return Choice(variants, {})
    frozen = {name: named(name, shared) for name in ("frozen", "frozen_auto")}
    try:
        pretrained.fetch(pretrained.source_name(frozen["frozen"]["pretrained"]))
        jobs_of(frozen["frozen"])
    except InputError as error:
        is_offline = isinstance(error, pretrained.Unavailable)
        if "pretrained" in shared or (is_offline and not is_alone):
            raise
        why = f"{USUAL_WEIGHTS} could not be downloaded" if is_offline else str(error)
        return Choice(variants, {"left out": f"the frozen pretrained features, because {why}"})
    return Choice(variants | frozen, {})


def choose(given: Any, shared: Settings, jobs_of: JobsOf, is_alone: bool) -> Choice:
    """Returns the variants that `given` means, as `compare` describes that argument.

    Only a process that `is_alone` may leave out what it cannot download, since other shards or
    hosts might not.
    """
    if isinstance(given, Mapping):
        return Choice(dict(given), {})
    if not given:
        with warnings.catch_warnings(action="ignore"):  # The data will give them for the real runs.
            return _usual(shared, jobs_of, is_alone)
    listed = [given] if isinstance(given, str) else given
    variants = {name.rpartition(":")[2]: named(name, shared) for name in listed}
    if any(variant.get("frozen") for variant in variants.values()):
        variants = {name: _beside_frozen(variant, shared) for name, variant in variants.items()}
    for source in {str(v["pretrained"]) for v in variants.values() if v.get("pretrained")}:
        pretrained.fetch(pretrained.source_name(source))
    return Choice(variants, {})
