"""The seeded ways to split a part. None divides a group, or the copies of an image."""

import warnings

import numpy as np

from nptn_jax._src.data.dataset import Part, fixed_order
from nptn_jax._src.errors import InputError

TEST_FRACTION = 0.2
_MOST_COUNTS = 10**7


def linked(fingerprints: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """(N,): a number that is the same for copies, and for the images of one group."""
    copies, count = np.unique(fingerprints, return_inverse=True)[1], len(fingerprints)
    if groups is None:
        return copies
    from scipy import sparse

    groups = count + np.unique(groups, return_inverse=True)[1]
    links = sparse.coo_matrix((np.ones(count), (copies, groups)), (2 * count,) * 2)
    components = sparse.csgraph.connected_components(links, directed=False)[1]
    return np.unique(components[copies], return_inverse=True)[1]


def units_of(part: Part) -> np.ndarray:
    """(N,): a number that is the same for the images that must stay together."""
    return linked(part.original_fingerprints, part.groups)


def _held_across_classes(
    part: Part, fraction: float, units: np.ndarray, barred: np.ndarray
) -> np.ndarray:
    """For units that hold several classes: whether each is held out.

    Of many fixed orders, it is the beginning that comes nearest to `fraction` of every class.
    """
    count = units.max() + 1
    columns = part.labels % max(1, _MOST_COUNTS // count)  # Of very many classes, some share one.
    sizes = np.zeros((count, columns.max() + 1))
    np.add.at(sizes, (units, columns), 1)
    totals = sizes.sum(axis=0)
    shares, free = sizes[:, totals > 0] / totals[totals > 0], np.setdiff1d(units, units[barred])
    random, best = np.random.RandomState(0), (np.inf, free[:0])
    for _ in range(np.clip(_MOST_COUNTS // shares.size, 1, 1000) * bool(free.size)):
        order = random.permutation(free)
        held = shares[order].cumsum(axis=0)
        overall = sizes[order].sum(axis=1).cumsum() / len(part)
        costs = np.mean((held - fraction) ** 2 + (held == 0), axis=1) + (overall - fraction) ** 2
        costs[(held > 1 - 1e-9).any(axis=1)] = np.inf  # Every class keeps training images.
        if costs.min() < best[0]:
            best = costs.min(), order[: costs.argmin() + 1]
    return np.isin(np.arange(count), best[1])


def folds_of(part: Part, count: int) -> np.ndarray:
    """(N,): each image's fold, from 0. Folds have whole units, and the classes in proportion."""
    from sklearn.model_selection import StratifiedGroupKFold

    units, folds = units_of(part), np.zeros(len(part), int)
    if count > min(units.max() + 1, np.bincount(part.labels).max()):
        raise InputError(
            f"{count} folds are too many for {len(part):,} images in {units.max() + 1:,} groups"
            + "".join(f" (by {name}; group_key changes that)" for name in part.group_columns[:1])
        )
    with warnings.catch_warnings(action="ignore"):  # of small classes, which a report names
        for fold, (_, held) in enumerate(
            StratifiedGroupKFold(count).split(units, part.labels, units)
        ):
            folds[held] = fold
    for empty in np.setdiff1d(range(count), folds):  # scikit-learn can leave one so.
        counts = np.bincount(folds[np.unique(units, return_index=True)[1]])
        candidates = np.unique(units[folds == counts.argmax()])
        folds[units == candidates[np.bincount(units)[candidates].argmin()]] = empty
    return folds


def hold_out(
    part: Part, fraction: float, units: np.ndarray, barred: np.ndarray | None = None
) -> tuple[Part, Part]:
    """Splits off about `fraction` of each class, in whole units, and none that is `barred` (N,).

    A class gives at least one unit, and never its last.
    """
    barred = np.zeros(len(part), bool) if barred is None else barred
    pairs = np.unique(units * (part.labels.max() + 1) + part.labels)
    if part.groups is not None and len(pairs) > units.max() + 1:
        held = _held_across_classes(part, fraction, units, barred)
        return part.subset(~held[units]), part.subset(held[units])
    in_order = np.argsort(part._split_keys, kind="stable")
    firsts = in_order[np.sort(np.unique(units[in_order], return_index=True)[1])]
    sizes, held = np.bincount(units), np.zeros(len(part), bool)
    closed = np.bincount(units, barred) > 0
    by_class = firsts[np.argsort(part.labels[firsts], kind="stable")]
    for members in np.split(units[by_class], np.cumsum(np.bincount(part.labels[firsts]))[:-1]):
        free = members[~closed[members]][: len(members) - 1]
        wanted = round(fraction * sizes[members].sum())
        count = np.count_nonzero(np.cumsum(sizes[free]) - sizes[free] / 2 <= wanted)
        held[free[: max(1, count)]] = True
    return part.subset(~held[units]), part.subset(held[units])


def interleaved(part: Part, equally: bool = False) -> np.ndarray:
    """An order of the examples in which every beginning has the classes in proportion.

    For the classes to come `equally` often, the examples of small ones are repeated.
    """
    sizes, by_class = np.bincount(part.labels), np.lexsort((part._split_keys, part.labels))
    if equally:
        classes = [c for c in np.split(by_class, np.cumsum(sizes)[:-1]) if len(c)]
        each = -(-len(part) // len(classes))
        return np.stack([np.resize(c, each) for c in classes], axis=1).ravel()[: len(part)]
    labels = part.labels[by_class]
    ranks = np.arange(len(part)) - (np.cumsum(sizes) - sizes)[labels]
    return by_class[np.argsort(ranks / sizes[labels], kind="stable")]


def _check_room(name: str, count: int, part: Part, most: float) -> None:
    if not (classes := len(np.unique(part.labels))) <= count <= most:
        raise InputError(
            f"{name} must be from the {classes} classes to the {len(part):,} training images, "
            f"got {count:,}"
        )


def stratified(part: Part, count: int, draw: int = 0) -> Part:
    """Takes `count` examples, with the classes in proportion.

    In the first draw, a larger count only adds to them. Each later draw takes the next examples of
    each class, and starts over at its end.
    """
    _check_room("train_examples", count, part, len(part))
    order, sizes = interleaved(part), np.bincount(part.labels)
    by_class = np.split(order[np.argsort(part.labels[order], kind="stable")], np.cumsum(sizes)[:-1])
    counts = np.bincount(part.labels[order[:count]], minlength=len(sizes))
    chosen = [np.roll(members, -draw * n)[:n] for members, n in zip(by_class, counts, strict=True)]
    return part.subset(np.sort(np.concatenate(chosen)))


def at_most(part: Part, count: int, needs_every_class: bool) -> Part:
    """`count` examples at random, with one of each class among them if there is room."""
    if len(part) <= count:
        return part
    if needs_every_class:
        _check_room("max_examples", count, part, np.inf)
    order, later = fixed_order(len(part)), np.ones(len(part), bool)
    later[np.unique(part.labels[order], return_index=True)[1]] = False
    return part.subset(order[np.sort(np.argsort(later, kind="stable")[:count])])
