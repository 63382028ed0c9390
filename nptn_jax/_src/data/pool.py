"""Holds the images of several parts once, however many of the parts have each."""

from collections.abc import Iterable

import numpy as np

from nptn_jax._src.data.dataset import Part

_IMAGES_AT_ONCE = 256


class ImagePool:
    """The union of some parts, such as the folds of one dataset.

    Two parts share an image if they take it from the same originals and prepare it alike.
    """

    def __init__(self, parts: Iterable[Part]) -> None:
        self._rows: dict[Part, np.ndarray] = {}
        self._additions: list[tuple[Part, np.ndarray]] = []  # the images that each part brought
        self._count = 0
        places_by_source: dict[tuple[object, ...], dict[int, int]] = {}
        for part in dict.fromkeys(parts):
            places = places_by_source.setdefault((id(part._originals), part.preparation), {})
            new: list[int] = []
            for index, original in enumerate(part._rows.tolist()):
                if original not in places:
                    places[original] = self._count + len(new)
                    new.append(index)
            self._count += len(new)
            self._additions.append((part, np.array(new, int)))
            self._rows[part] = np.array([places[row] for row in part._rows.tolist()], np.int32)

    def __len__(self) -> int:
        return self._count

    def __contains__(self, part: Part) -> bool:
        return part in self._rows

    def rows_of(self, part: Part) -> np.ndarray:
        """Returns where each of the part's images (N,) lies in the pool."""
        return self._rows[part]

    def packed(self) -> np.ndarray:
        """Returns all images (any, H, W, C) in the form that a device keeps them in."""
        chunks = (
            part.preparation.packed(part.take(indices[start : start + _IMAGES_AT_ONCE]))
            for part, indices in self._additions
            for start in range(0, len(indices), _IMAGES_AT_ONCE)
        )
        return np.concatenate(list(chunks))
