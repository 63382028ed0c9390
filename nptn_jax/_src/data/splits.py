"""The seeded ways to split a part. None divides a group, or the copies of an image."""

import numpy as np

from nptn_jax._src.data.dataset import Part, fixed_order
from nptn_jax._src.errors import InputError

TEST_FRACTION = 0.2


def units_of(part: Part) -> np.ndarray:
    """(N,): a number that is the same for the images that must stay together."""
    copies = np.unique(part.original_fingerprints, return_inverse=True)[1]
    if part.groups is None:
        return copies
    from scipy import sparse

    groups = len(part) + np.unique(part.groups, return_inverse=True)[1]
    links = sparse.coo_matrix((np.ones(len(part)), (copies, groups)), (2 * len(part),) * 2)
    components = sparse.csgraph.connected_components(links, directed=False)[1]
    return np.unique(components[copies], return_inverse=True)[1]


def hold_out(
    part: Part, fraction: float, units: np.ndarray, barred: np.ndarray | None = None
) -> tuple[Part, Part]:
    """Splits off about `fraction` of each class, in whole units, and none that is `barred` (N,).

    A class gives at least one unit, and never its last.
    """
    in_order = np.argsort(part._split_keys, kind="stable")
    firsts = in_order[np.sort(np.unique(units[in_order], return_index=True)[1])]
    sizes, held = np.bincount(units), np.zeros(len(part), bool)
    closed = np.bincount(units, np.zeros(len(part)) if barred is None else barred) > 0
    by_class = firsts[np.argsort(part.labels[firsts], kind="stable")]
    for members in np.split(units[by_class], np.cumsum(np.bincount(part.labels[firsts]))[:-1]):
        free = members[~closed[members]][: len(members) - 1]
        wanted = round(fraction * sizes[members].sum())
        count = np.count_nonzero(np.cumsum(sizes[free]) - sizes[free] / 2 <= wanted)
        held[free[: max(1, count)]] = True
    return part.subset(~held[units]), part.subset(held[units])


def interleaved(part: Part) -> np.ndarray:
    """An order of the examples in which every beginning has the classes in proportion."""
    sizes, by_class = np.bincount(part.labels), np.lexsort((part._split_keys, part.labels))
    labels = part.labels[by_class]
    ranks = np.arange(len(part)) - (np.cumsum(sizes) - sizes)[labels]
    return by_class[np.argsort(ranks / sizes[labels], kind="stable")]


def _check_room(name: str, count: int, part: Part, most: float) -> None:
    if not (classes := len(np.unique(part.labels))) <= count <= most:
        raise InputError(
            f"{name} must be from the {classes} classes to the {len(part):,} training images, "
            f"got {count:,}"
        )


def stratified(part: Part, count: int) -> Part:
    """`count` examples, with the classes in proportion. A larger count only adds to them."""
    _check_room("train_examples", count, part, len(part))
    return part.subset(np.sort(interleaved(part)[:count]))


def at_most(part: Part, count: int, needs_every_class: bool) -> Part:
    """`count` examples at random, with one of each class among them if there is room."""
    if len(part) <= count:
        return part
    if needs_every_class:
        _check_room("max_examples", count, part, np.inf)
    order, later = fixed_order(len(part)), np.ones(len(part), bool)
    later[np.unique(part.labels[order], return_index=True)[1]] = False
    return part.subset(order[np.sort(np.argsort(later, kind="stable")[:count])])
