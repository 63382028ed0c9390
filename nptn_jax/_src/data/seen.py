"""The images and groups that a network has been trained on, known by their hashes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nptn_jax._src.data.dataset import Part

NOTHING = np.zeros(0, np.uint64)


class Seen(NamedTuple):
    images: np.ndarray = NOTHING
    groups: np.ndarray = NOTHING

    @classmethod
    def of(cls, part: Part) -> "Seen":
        return cls(
            np.unique(part.fingerprints), np.setdiff1d(part.group_fingerprints, np.uint64(0))
        )

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(*map(np.union1d, self, other))

    def without_groups(self) -> "Seen":
        return Seen(self.images)

    def with_their_groups(self, parts: Iterable[Part]) -> "Seen":
        """Adds the groups to which these parts assign any of the images."""
        found = [part.group_fingerprints[part.is_among(self.images)].ravel() for part in parts]
        return self | Seen(groups=np.setdiff1d(np.concatenate([NOTHING, *found]), np.uint64(0)))

    def covers(self, part: Part) -> np.ndarray:
        """(N,): whether each image is one of these, or is of one of these groups."""
        return part.is_among(self.images) | np.isin(part.group_fingerprints, self.groups).any(
            axis=1
        )


NONE_SEEN = Seen()
