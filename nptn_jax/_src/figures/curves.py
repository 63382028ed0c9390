"""Learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.ticker import MaxNLocator

from nptn_jax._src.figures import style

_LINES = {"train": ":", "validation": "--", "test": "-"}


def learning_curves(histories: Mapping[str, Sequence[Mapping[str, Any]]]) -> style.Figure:
    """Loss and error against the epoch, from the metrics of each named run."""
    figure, axes = style.panels(1, 2, (3.8, 3.4))
    for ax, metric, title in zip(axes[0], ("loss", "error"), ("Loss", "Error (%)"), strict=True):
        for index, (name, rows) in enumerate(histories.items()):
            for part, line in _LINES.items():
                key = f"{part}_{metric}"
                if scored := [row for row in rows if key in row]:
                    ax.plot(
                        [row["epoch"] for row in scored],
                        [row[key] for row in scored],
                        linestyle=line,
                        marker="." if len(scored) <= 20 else "",
                        color=style.color(index),
                        label=f"{style.plain(name)}, {part}",
                    )
        ax.set(xlabel="Epoch", ylabel=title, ylim=(0, None))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    style.legend_below(figure, style.keys_of(axes[0, 0]), 2)
    return figure


def ranges(rows: Sequence[Mapping[str, Any]], units: Mapping[str, str]) -> style.Figure:
    """The range of each transformation that was searched, against the epoch."""
    columns = min(len(units), 5)
    figure, axes = style.panels(-(-len(units) // columns), columns, (2.1, 1.8))
    for ax in axes.flat[len(units) :]:
        ax.set_visible(False)
    for ax, (name, unit) in zip(axes.flat, units.items(), strict=False):
        values = [row[f"ranges/{name}"] for row in rows]
        ax.step(
            [0, *(row["epoch"] for row in rows)], [0, *values], where="post", color=style.color(0)
        )
        ax.set_title(style.plain(name + f" ({unit})" * bool(unit)), fontsize="medium")
        ax.set_ylim(-0.03 * (max(values) or 1), 1.1 * (max(values) or 1))
        ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    figure.supxlabel("Epoch", fontsize="medium")
    figure.supylabel("Range in training", fontsize="medium")
    return figure
