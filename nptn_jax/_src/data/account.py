"""Says what became of a source's images: how they were grouped, resized and set aside."""

from collections.abc import Sequence

import numpy as np

from nptn_jax._src.data.dataset import Dataset
from nptn_jax._src.text import counted


def _resizing(data: Dataset) -> dict[str, str]:
    sizes = np.concatenate([part.original_sizes for part in data.parts().values()])
    preparation, notes = data.train.preparation, {}
    target = preparation.shape[:2]
    kept = np.stack(preparation.kept_size(*sizes.T), axis=1)
    kept = np.where((sizes == target).all(axis=1, keepdims=True), sizes, kept)
    shares = kept.prod(axis=1) / sizes.prod(axis=1, dtype=float)
    if count := int(np.sum(shares < 0.999)):
        notes["cropped"] = (
            f"{counted(count, 'image')}, to as little as {shares.min():.0%} of the area"
        )
    if count := int(np.sum((kept > target).any(axis=1))):
        height, width = sizes[sizes.prod(axis=1).argmax()]
        notes["shrunk"] = (
            f"{counted(count, 'image')} of up to {height}x{width} pixels, to "
            f"{target[0]}x{target[1]}; image_size changes that"
        )
    return notes


def _set_aside(data: Dataset) -> list[str]:
    reasons = []
    if data.validation is not None and data._settings.get("validation_fraction"):
        reasons.append(f"{counted(len(data.validation), 'training image')} for validation")
    if count := sum(data.left_out.values()):
        reasons.append(f"{counted(count, 'held-out image')} that training has seen")
    if data._source is not None:
        used = sum(map(len, data.parts().values())) + count
        if unused := sum(map(len, data._source.parts.values())) - used:
            limits = sorted(data._settings.keys() & {"fold", "max_examples", "train_examples"})
            reasons.append(f"{counted(unused, 'image')} not used, by {' and '.join(limits)}")
    return reasons


def account(data: Dataset) -> dict[str, str]:
    """Sentences for a summary, by their heading. Data that is used as it is needs none."""
    notes = {}
    if data.train.groups is not None:
        columns = " and ".join(data.train.group_columns)
        counts = ", ".join(f"{part.num_groups:,} {name}" for name, part in data.parts().items())
        notes["groups"] = (
            f"kept whole by {columns}: {counts}" if columns else f"kept whole: {counts}"
        )
    notes |= data.notes | _resizing(data)
    if reasons := _set_aside(data):
        notes["set aside"] = "; ".join(reasons)
    present = np.concatenate([part.labels for part in data.parts().values()])
    if len(untrained := np.setdiff1d(present, data.train.labels)):
        notes["no training image of"] = ", ".join(data.class_names[i] for i in untrained[:10])
    return notes


def account_of_folds(folds: Sequence[Dataset]) -> dict[str, str]:
    """As `account`, for a cross-validation in which each of these holds out one fold."""
    first = folds[0]
    columns = " and ".join(first.train.group_columns)
    notes = ({"groups": f"kept whole by {columns}"} if columns else {}) | first.notes
    notes |= _resizing(first)
    total = sum(map(len, first._source.parts.values())) if first._source else 0
    if (unused := total - sum(len(fold.test or ()) for fold in folds)) > 0:
        notes["set aside"] = f"{counted(unused, 'image')} that no fold tests, such as a test part"
    return notes
