"""Finds pairs of classes that a transformation would merge, such as a sign and its mirror image.

Two classes of forty add little to a mean cost, however completely they are ruined.
"""

import numpy as np

Pair = tuple[int, int]  # a class, and the one that it is taken for

# A flow is the probability that moves from one class to another. It counts if its estimate exceeds
# the first of these, and the lower end of its interval exceeds the second.
_LEAST_FLOW, _SURE_FLOW = 0.25, 0.1
_PRIOR_SQUARES = 0.25  # It is added to each sum of squares, so one or two images prove nothing.
_TORN_SHARE, _LEAST_TORN_IMAGES, _TWINS_TOGETHER = 0.35, 3, 0.6


def _sums_by_class(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sums `values` (N, classes) over the images of each true class, into (classes, classes)."""
    sums = np.zeros((values.shape[1],) * 2)
    np.add.at(sums, labels, values)
    return sums


def _sure_flows(sums: np.ndarray, squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    counts = np.maximum(counts, 1)
    means = sums / counts
    errors = np.sqrt(np.maximum(squares - counts * means**2, 0) + _PRIOR_SQUARES) / counts
    return np.where((means > _LEAST_FLOW) & (means - 2 * errors > _SURE_FLOW), means, 0)


def _highest(values: np.ndarray) -> Pair | None:
    np.fill_diagonal(values, 0)
    one, other = np.unravel_index(values.argmax(), values.shape)
    return (int(one), int(other)) if values[one, other] > 0 else None


def ruined(labels: np.ndarray, before: np.ndarray, after: np.ndarray) -> Pair | None:
    """Returns the pair between which a transformation moves most probability, if clearly much.

    `before` and `after` (N, classes) are the probabilities of held-out images. Under a symmetry of
    the data, no probability moves on average.
    """
    if not before.size:
        return None
    sums, squares = (_sums_by_class(labels, (after - before) ** power) for power in (1, 2))
    counts = np.broadcast_to(np.bincount(labels, minlength=len(sums))[:, None], sums.shape)
    one_way = _sure_flows(sums, squares, counts)
    both_ways = _sure_flows(sums + sums.T, squares + squares.T, counts + counts.T)
    return _highest(np.maximum(one_way, both_ways))


def torn(labels: np.ndarray, probabilities: np.ndarray) -> dict[Pair, float]:
    """Returns the pairs of classes that the network cannot tell apart.

    The network cannot show whether a transformation turns one of those into the other. Each pair
    maps to the probability that its two classes get together, and the highest comes first.
    """
    if not probabilities.size:
        return {}
    counts = np.bincount(labels, minlength=probabilities.shape[1])[:, None]
    means = _sums_by_class(labels, probabilities) / np.maximum(counts, 1)
    together = means + means.diagonal()[:, None]
    mistaken = means / np.maximum(together, 1e-12)  # the other's share of the two
    is_torn = (mistaken + mistaken.T) / 2 > _TORN_SHARE
    is_torn &= np.minimum(counts, counts.T) >= _LEAST_TORN_IMAGES
    pairs = np.argwhere(np.triu(is_torn, 1)).tolist()
    found = {(a, b): float(min(together[a, b], together[b, a])) for a, b in pairs}
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def twins(torn_pairs: dict[Pair, float]) -> Pair | None:
    """Returns the first torn pair that the network does tell from all other classes, or None."""
    return next((pair for pair, both in torn_pairs.items() if both > _TWINS_TOGETHER), None)
