"""Invariance of networks side by side. A run has a colour, and its untrained control is dotted."""

from typing import Any

import numpy as np

from nptn_jax._src.analysis.transformations import UNITS
from nptn_jax._src.figures import style

Networks = list[dict[str, Any]]

_BY_LAYER = {
    "normalized_variance": "Normalised variance",
    "aligned_variance": "The same, with maps aligned",
    "equivariance_error": "Equivariance error",
}


def _look(network: dict[str, Any]) -> dict[str, Any]:
    trained = network["trained"]
    return {
        "color": style.color(network["run"] - 1),
        "linestyle": "-" if trained else ":",
        "label": style.plain(network["name"]) + ("" if trained else ", untrained"),
    }


def curves(networks: Networks) -> style.Figure:
    figure, axes = style.panels(2, len(UNITS), (3.2, 2.7), sharey=True, sharex="col")
    for column, (kind, unit) in zip(axes.T, UNITS.items(), strict=True):
        for ax, measure in zip(column, ("accuracy", "agreement"), strict=True):
            for network in networks:
                ax.plot(network[kind]["amounts"], network[kind][measure], **_look(network))
        column[-1].set(xlabel=f"{kind.capitalize()} ({unit})", ylim=(0, 102))
    axes[0, 0].set_ylabel("Accuracy (%)")
    axes[1, 0].set_ylabel("Predictions unchanged (%)")
    style.legend_below(figure, axes[0, 0])
    return figure


def layers(networks: Networks) -> style.Figure:
    names = [name for network in networks for name in network["rotation"]["layers"]]
    names = sorted(dict.fromkeys(names), key=lambda name: name == "scores")
    size = (max(3.2, 0.2 * len(names)), 2.7)
    figure, axes = style.panels(len(_BY_LAYER), len(UNITS), size, sharex=True)
    for row, (measure, title) in zip(axes, _BY_LAYER.items(), strict=True):
        for ax, kind in zip(row, UNITS, strict=True):
            for network in networks:
                found = network[kind]["layers"]
                values = np.array([layer[measure] for layer in found.values()], float)
                ax.plot(list(map(names.index, found)), values, marker=".", **_look(network))
            ax.set_ylim(0, None)
            ax.set_xticks(range(len(names)), names, rotation=90 if len(names) > 5 else 0)
        row[0].set_ylabel(title)
    for ax, kind in zip(axes[0], UNITS, strict=True):
        ax.set_title(f"{kind.capitalize()} (lower is more invariant)", fontsize="medium")
    style.legend_below(figure, axes[0, 0])
    return figure


def win_shares(networks: Networks) -> style.Figure:
    """How evenly nodes use their filters, in the first and the last layer."""
    figure, axes = style.panels(1, 2, (4.2, 3.3), sharey=True)
    for ax, index, title in zip(axes[0], (0, -1), ("First layer", "Last layer"), strict=True):
        for network in (n for n in networks if n["wins"]):
            top = np.array(list(network["wins"].values())[index]["shares"], float).max(axis=-1)
            if np.isfinite(top).any():
                ax.ecdf(top[np.isfinite(top)], **_look(network))
        ax.set(xlabel="Share of the busiest filter (1: collapsed)", xlim=(0, 1.02))
        ax.set_title(title, fontsize="medium")
    axes[0, 0].set_ylabel("Share of nodes at or below")
    style.legend_below(figure, axes[0, 0])
    return figure
