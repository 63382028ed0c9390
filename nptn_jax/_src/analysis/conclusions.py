"""The text of the invariance report, from its record: a summary, and what training added."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nptn_jax._src.text import literal, markdown_table

Seeds = list[dict[str, Any]]
_CLEARLY_LESS, _EXACT = 0.8, 1e-4  # a ratio of variances; a variance


def _spread(values: Sequence[float | None], digits: int) -> str:
    if not (live := [value for value in values if value is not None]):
        return "dead"
    deviation = f" ± {np.std(live, ddof=1):.{digits}f}" if len(live) > 1 else ""
    return f"{np.mean(live):.{digits}f}{deviation}"


def by_network(networks: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """The seeds of each network together: trained, and then untrained."""
    groups: dict[Any, list[dict[str, Any]]] = {}
    for network in networks:
        groups.setdefault((network["group"], network["trained"]), []).append(network)
    return list(groups.values())


def _table(record: dict[str, Any]) -> str:
    kinds = record["transformations"]

    def row(seeds: list[dict[str, Any]]) -> list[object]:
        layers = [layer for network in seeds for layer in network["wins"].values()]
        collapsed, nodes = (sum(w[key] for w in layers) for key in ("collapsed_nodes", "nodes"))
        accuracies = ([np.mean(network[kind]["accuracy"]) for network in seeds] for kind in kinds)
        variances = (
            [network[kind]["layers"]["scores"]["normalized_variance"] for network in seeds]
            for kind in kinds
        )
        return [
            literal(seeds[0]["name"]) + ("" if seeds[0]["trained"] else ", untrained"),
            len(seeds),
            f"{seeds[0]['images']:,}",
            " / ".join(_spread(values, 1) for values in accuracies),
            " / ".join(_spread(values, 2) for values in variances),
            f"{collapsed} of {nodes}" if nodes else "",
        ]

    header = ["Network", "Seeds", "Images", "Mean accuracy (%)", "Normalised variance of scores"]
    table = markdown_table([*header, "Collapsed nodes"], map(row, by_network(record["networks"])))
    return f"Values are for {literal(' / '.join(kinds))}, with {record['fill']} fill.\n\n{table}"


def _variances(seeds: Seeds, kind: str) -> dict[str, float]:
    """By layer, over seeds. A feature map that only moves with its image counts as invariant."""

    def value(layer: dict[str, Any]) -> float:
        aligned = layer["aligned_variance"]
        return np.float64(layer["normalized_variance"] if aligned is None else aligned)

    layers = [network[kind]["layers"] for network in seeds]
    return {name: float(np.mean([value(each[name]) for each in layers])) for name in layers[0]}


def _learned(trained: Seeds, untrained: Seeds, kind: str) -> tuple[float, str]:
    """The ratio of the scores' variances, and the conclusion in words."""
    now, before = _variances(trained, kind), _variances(untrained, kind)
    if before["scores"] < _EXACT > now["scores"]:
        return 1, "invariant by construction"
    ratio, first = now["scores"] / max(before["scores"], _EXACT), None
    for name in reversed(now):
        if not now[name] < _CLEARLY_LESS * before[name]:
            break
        first = name
    where = "in the scores alone" if first == "scores" else f"from {literal(first)} on"
    words = (
        f"more invariant than untrained, {where}" if first else "no more invariant than untrained"
    )
    return np.nan_to_num(
        ratio, nan=np.inf
    ), f"{words} (the scores' variance is {now['scores']:.2f}, and was {before['scores']:.2f})"


def _orbits(trained: Seeds, untrained: Seeds) -> str:
    def mean(seeds: Seeds, name: str) -> float:
        layers = [layer["orbits"] for network in seeds for layer in network["wins"].values()]
        return float(np.mean([layer[name] for layer in layers if name in layer]))

    names = dict.fromkeys(name for layer in trained[0]["wins"].values() for name in layer["orbits"])
    scores = ", ".join(
        f"{name} {mean(trained, name):.2f} ({mean(untrained, name):.2f})" for name in names
    )
    question = (
        "How well each maps a node's filters onto each other (1: exactly; brackets: untrained)"
    )
    return f"\n{question}: {scores}.\n" * bool(names)


def markdown(record: dict[str, Any]) -> str:
    groups, parts = by_network(record["networks"]), [_table(record)]
    for trained, untrained in zip(groups[::2], groups[1::2], strict=True):
        ranked = sorted(
            (*_learned(trained, untrained, kind), kind) for kind in record["transformations"]
        )
        lines = (f"{i}. {literal(kind)}: {words}\n" for i, (_, words, kind) in enumerate(ranked, 1))
        guess = f"A constant guess has {trained[0]['majority_accuracy']:.1f}% accuracy."
        if trained[0].get("fine_tuned"):
            guess += ' "Untrained" is its start: the weights that it took over, before fine-tuning.'
        title = f"**{literal(trained[0]['name'])}.** {guess}"
        parts.append(f"{title}\n\n{''.join(lines)}{_orbits(trained, untrained)}")
    return "\n".join(parts)
