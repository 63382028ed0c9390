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
    style.legend_below(figure, axes[0, 0], 2)
    return figure
