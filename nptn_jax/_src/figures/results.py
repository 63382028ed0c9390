"""The figure of a study: a panel for each condition, with our seeds beside any published value."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator

from nptn_jax._src.figures import style

_KINDS = ("variant", "baseline", "control")  # in the order of their colours
_MOST_COLUMNS = 4
_MARKERS = "osD^vPX*"
_OURS: dict[str, Any] = {"marker": "o", "linestyle": "", "markersize": 6}
_SEED: dict[str, Any] = {"marker": "|", "linestyle": "", "markersize": 11, "alpha": 0.45}
_PAPER: dict[str, Any] = {
    "marker": "D",
    "linestyle": "",
    "markersize": 5,
    "color": "black",
    "fillstyle": "none",
}


class Row(NamedTuple):
    label: str
    kind: str = "variant"  # one of _KINDS, or "quoted" for a value that is only published
    values: Sequence[float] = ()  # one a seed
    published: float | None = None
    unfinished: bool = False


def _draw(ax: Any, place: int, row: Row) -> None:
    if row.published is not None:
        ax.plot(row.published, place, **_PAPER)
    if row.values:
        color, mean = style.color(_KINDS.index(row.kind)), np.mean(row.values)
        deviation = np.std(row.values, ddof=1) if len(row.values) > 1 else None
        ax.plot(row.values, [place] * len(row.values), color=color, **_SEED)
        fill = "white" if row.unfinished else color
        ax.errorbar(mean, place, xerr=deviation, color=color, markerfacecolor=fill, **_OURS)
        if row.kind == "baseline":
            ax.axvline(mean, color=color, linewidth=0.8, linestyle=":")


def _scale(ax: Any, rows: Sequence[Row]) -> None:
    """Logarithmic where one failed network would squeeze the others together."""
    values = [value for row in rows for value in row.values]
    if values and max(values) > 10 * min(values) > 0:
        ax.set_xscale("log")
        ax.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
        ax.xaxis.set_major_formatter("{x:g}")
        ax.set_xlabel(f"{ax.get_xlabel()}, log scale")
    else:
        ax.locator_params(axis="x", nbins=4)


def _label(row_of_each_panel: Sequence[Row]) -> str:
    first = row_of_each_panel[0]
    is_drawn = first.kind == "quoted" or any(row.values for row in row_of_each_panel)
    return style.plain(first.label) + ", not run" * (not is_drawn)


def _grid(
    count: int, columns: int, size: tuple[float, float], **options: Any
) -> tuple[style.Figure, Any]:
    """Lays `count` panels out in rows, and hides the spare ones of the last."""
    figure, axes = style.panels(-(-count // columns), columns, size, **options)
    for ax in axes.flat[count:]:
        ax.set_visible(False)
    return figure, axes


def study_figure(
    title: str, metric: str, panels: Sequence[tuple[str, Sequence[Row]]]
) -> style.Figure:
    """Each panel has a name, and the same rows."""
    labels = [_label(same) for same in zip(*(rows for _, rows in panels), strict=True)]
    columns = min(len(panels), _MOST_COLUMNS)
    label_width = 0.07 * max(0, max(map(len, labels)) - 20)
    size = (max(2.4, 6.5 / columns) + label_width / columns, 1.7 + 0.3 * len(labels))
    figure, axes = _grid(len(panels), columns, size, sharey=True)
    for ax, (name, rows) in zip(axes.flat, panels, strict=False):
        for place, row in enumerate(rows):
            _draw(ax, place, row)
        name += "" if any(row.values for row in rows) else " (not run)"
        ax.set_title(style.plain(name) if len(panels) > 1 else "", fontsize="medium", wrap=True)
        ax.set_xlabel(metric)
        _scale(ax, rows)
        ax.margins(x=0.1)
    axes[0, 0].set(yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.5, -0.5))

    rows = [row for _, rows in panels for row in rows]
    keys = {"Ours: mean ± deviation": _OURS, "One seed": _SEED}
    for kind, line in (("baseline", ":"), ("control", "")):
        if any(row.values and row.kind == kind for row in rows):
            keys[kind.title()] = _OURS | {
                "color": style.color(_KINDS.index(kind)),
                "linestyle": line,
            }
    if any(row.published is not None for row in rows):
        keys["Published"] = _PAPER
    if any(row.values and row.unfinished for row in rows):
        keys["Unfinished"] = _OURS | {"markerfacecolor": "white"}
    looks = ({"color": style.color(0), "label": label, **look} for label, look in keys.items())
    style.legend_below(figure, [Line2D([], [], **look) for look in looks], 3)
    figure.suptitle(style.plain(title), fontsize="medium")
    return figure


def size_figure(
    title: str, metric: str, panels: Mapping[str, Mapping[str, Mapping[int, Sequence[float]]]]
) -> style.Figure:
    """The seeds' scores, by panel, by network and by the number of training images."""
    columns = len(panels) if len(panels) <= 3 else 2
    rows = -(-len(panels) // columns)
    figure, axes = _grid(len(panels), columns, (max(3.0, 8.5 / columns), 2.5 + 1.5 / rows))
    for ax, (name, lines) in zip(axes.flat, panels.items(), strict=False):
        for index, (label, scores) in enumerate(lines.items()):
            beside = 1.035 ** (index - (len(lines) - 1) / 2)  # so that the bars do not overlap
            ax.errorbar(
                [count * beside for count in scores],
                [np.mean(values) for values in scores.values()],
                [np.std(values, ddof=len(values) > 1) for values in scores.values()],
                color=style.color(index),
                marker=_MARKERS[index % len(_MARKERS)],
                markersize=5,
                linewidth=1.2,
                label=style.plain(label),
            )
        counts = sorted({count for scores in lines.values() for count in scores})
        ax.set_xlim(counts[0] / 1.4, counts[-1] * 1.4)
        ax.set(xscale="log", xlabel="Training images")
        ax.set_xticks(counts, [f"{count:,}" for count in counts])
        ax.xaxis.set_minor_locator(NullLocator())
        ax.set_title(style.plain(name) * (len(panels) > 1), fontsize="medium")
    for ax in axes[:, 0]:
        ax.set_ylabel(metric)
    style.legend_below(figure, style.keys_of(axes[0, 0]), 3)
    figure.suptitle(f"{style.plain(title)}; mean ± deviation over seeds", fontsize="medium")
    return figure


def comparison_figure(metric: str, rows: Sequence[dict[str, Any]]) -> style.Figure:
    """Each row's score, and its difference from the first, with their intervals."""
    labels = [style.plain(str(row["variant_label"])) for row in rows]
    size = (3.2 + 0.04 * max(map(len, labels)), 1.1 + 0.35 * len(rows))
    figure, axes = style.panels(1, 2, size, sharey=True)
    keys = ("mean", "low", "high"), ("difference", "interval_low", "interval_high")
    for ax, (middle, low, high) in zip(axes[0], keys, strict=True):
        for place, row in (
            (place, row) for place, row in enumerate(rows) if row[middle] is not None
        ):
            ax.plot([row[low], row[high]], [place] * 2, color=style.color(place == 0))
            ax.plot(row[middle], place, color=style.color(place == 0), **_OURS)
    axes[0, 0].set(yticks=range(len(rows)), yticklabels=labels, ylim=(len(rows) - 0.5, -0.5))
    axes[0, 0].set_xlabel(metric[0].upper() + metric[1:])
    axes[0, 1].set_xlabel(f"Difference from {labels[0]}")
    axes[0, 1].axvline(0, color=style.color(1), linewidth=0.8, linestyle=":")
    return figure
