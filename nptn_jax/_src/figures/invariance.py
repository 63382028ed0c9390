"""Invariance of networks side by side. Each has a colour, and its untrained control is dotted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nptn_jax._src.figures import style

Seeds = list[dict[str, Any]]  # the entries of invariance.json for one network

_BY_LAYER = {
    "normalized_variance": "Normalised variance",
    "aligned_variance": "The same, with maps aligned",
    "equivariance_error": "Equivariance error",
}


def _look(seeds: Seeds) -> dict[str, Any]:
    trained = seeds[0]["trained"]
    label = style.plain(seeds[0]["name"]) + ("" if trained else ", untrained")
    return {
        "color": style.color(seeds[0]["group"] - 1),
        "linestyle": "-" if trained else ":",
        "label": label + f" ({len(seeds)} seeds)" * (len(seeds) > 1),
    }


def _band(ax: Any, x: Any, by_seed: Any, look: dict[str, Any]) -> None:
    values = np.ma.masked_invalid(np.array(by_seed, float))
    mean = values.mean(axis=0)
    ax.plot(x, mean, marker="." if len(x) < 9 else "", **look)
    if len(values) > 1:
        deviation = values.std(axis=0, ddof=1)
        ax.fill_between(x, mean - deviation, mean + deviation, color=look["color"], alpha=0.2, lw=0)


def _finish(figure: style.Figure, ax: Any, networks: Sequence[Seeds]) -> style.Figure:
    sizes = " or ".join(f"{n:,}" for n in sorted({seeds[0]["images"] for seeds in networks}))
    bands = "; bands are ± one deviation over seeds" * any(len(seeds) > 1 for seeds in networks)
    figure.suptitle(f"{sizes} test images{bands}", fontsize="small")
    style.legend_below(figure, style.keys_of(ax))
    return figure


def curves(networks: Sequence[Seeds], kinds: Sequence[str]) -> style.Figure:
    size = (max(3.2, 5.5 / len(kinds)), 2.7)
    figure, axes = style.panels(2, len(kinds), size, sharey=True, sharex="col")
    for column, kind in zip(axes.T, kinds, strict=True):
        for ax, measure in zip(column, ("accuracy", "agreement"), strict=True):
            for seeds in networks:
                values = [network[kind][measure] for network in seeds]
                _band(ax, seeds[0][kind]["amounts"], values, _look(seeds))
        guess = networks[0][0]["majority_accuracy"]
        column[0].axhline(
            guess, color="0.5", linewidth=0.8, linestyle="--", label="A constant guess"
        )
        unit = networks[0][0][kind]["unit"]
        column[-1].set(xlabel=style.plain(kind.capitalize() + f" ({unit})" * bool(unit)))
    axes[0, 0].set(ylabel="Accuracy (%)", ylim=(0, 102))
    axes[1, 0].set_ylabel("Predictions unchanged (%)")
    return _finish(figure, axes[0, 0], networks)


def layers(networks: Sequence[Seeds], kinds: Sequence[str]) -> style.Figure:
    names = [name for seeds in networks for name in seeds[0][kinds[0]]["layers"]]
    names = sorted(dict.fromkeys(names), key=lambda name: name == "scores")
    size = (max(3.2, 5.5 / len(kinds), 0.2 * len(names)), 2.7)
    figure, axes = style.panels(len(_BY_LAYER), len(kinds), size, sharex=True)
    for row, (measure, title) in zip(axes, _BY_LAYER.items(), strict=True):
        for ax, kind in zip(row, kinds, strict=True):
            for seeds in networks:
                found = [network[kind]["layers"] for network in seeds]
                values = [[layer[measure] for layer in one.values()] for one in found]
                _band(ax, list(map(names.index, found[0])), values, _look(seeds))
            if not any(np.ma.count(np.ma.masked_invalid(line.get_ydata())) for line in ax.lines):
                ax.text(0.5, 0.5, "does not apply", ha="center", transform=ax.transAxes)
            ax.set_ylim(0, None)
            labels = list(map(style.plain, names))
            ax.set_xticks(range(len(names)), labels, rotation=90 if len(names) > 5 else 0)
        row[0].set_ylabel(title)
    for ax, kind in zip(axes[0], kinds, strict=True):
        ax.set_title(f"{style.plain(kind.capitalize())} (lower is more invariant)", size="medium")
    return _finish(figure, axes[0, 0], networks)


def win_shares(networks: Sequence[Seeds]) -> style.Figure:
    """How evenly nodes use their filters, in the first and the last layer, over all seeds."""
    figure, axes = style.panels(1, 2, (4.2, 3.3), sharey=True)
    for ax, index, title in zip(axes[0], (0, -1), ("First layer", "Last layer"), strict=True):
        for seeds in (seeds for seeds in networks if seeds[0]["wins"]):
            shares = [list(network["wins"].values())[index]["shares"] for network in seeds]
            top = np.array(shares, float).max(axis=-1)
            if np.isfinite(top).any():
                ax.ecdf(top[np.isfinite(top)], **_look(seeds))
        ax.set(xlabel="Share of the busiest filter (1: collapsed)", xlim=(0, 1.02))
        ax.set_title(title, fontsize="medium")
    axes[0, 0].set_ylabel("Share of nodes at or below")
    style.legend_below(figure, style.keys_of(axes[0, 0]), 2)
    return figure
