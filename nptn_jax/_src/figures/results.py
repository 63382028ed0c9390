"""The figure of a study: a panel for each condition, with our seeds beside the paper's value."""

from typing import Any

from matplotlib.lines import Line2D

from nptn_jax._src.figures import style
from nptn_jax._src.studies import catalog
from nptn_jax._src.studies.tables import Cell, Table

_OURS: dict[str, Any] = {"marker": "o", "linestyle": "", "markersize": 6}
_SEED: dict[str, Any] = {"marker": "|", "linestyle": "", "markersize": 11, "alpha": 0.45}
_PAPER: dict[str, Any] = {
    "marker": "D",
    "linestyle": "",
    "markersize": 5,
    "color": "black",
    "fillstyle": "none",
}


def _draw(ax: Any, row: int, cell: Cell, color: str) -> None:
    if cell.paper is not None:
        ax.plot(cell.paper, row, **_PAPER)
    if cell.values:
        ax.plot(cell.values, [row] * len(cell.values), color=color, **_SEED)
        fill = "white" if cell.unfinished else color
        ax.errorbar(cell.mean, row, xerr=cell.deviation, color=color, markerfacecolor=fill, **_OURS)


def study_figure(table: Table) -> style.Figure:
    study, variants = table.study, table.variants
    labels = [study.rows[variant].label for variant in variants]
    labels += [f"{name} (quoted)" for name in study.quoted]
    count = len(study.conditions)
    figure, axes = style.panels(
        1, count, (max(2.4, 6.5 / count), 1.5 + 0.3 * len(labels)), sharey=True
    )
    for ax, (condition, choice) in zip(axes[0], study.conditions.items(), strict=True):
        for row, variant in enumerate(variants):
            color = 1 if variant == catalog.BASELINE else 2 if variant in study.controls else 0
            _draw(ax, row, table.cells[variant, condition], style.color(color))
        baseline = table.cells[catalog.BASELINE, condition].mean
        if baseline is not None:
            ax.axvline(baseline, color=style.color(1), linewidth=0.8, linestyle=":")
        run = any(table.cells[variant, condition].values for variant in variants)
        title = f"{choice.label}{'' if run else ' (not run)'}" if count > 1 else ""
        ax.set_title(title, fontsize="medium")
        ax.set_xlabel(study.metric_title)
        ax.locator_params(axis="x", nbins=4)
        ax.margins(x=0.1)
    axes[0, 0].plot(list(study.quoted.values()), range(len(variants), len(labels)), **_PAPER)
    axes[0, 0].set(yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.5, -0.5))

    keys = {"Ours: mean ± deviation": _OURS, "One seed": _SEED, "Paper": _PAPER}
    if any(cell.values and cell.unfinished for cell in table.cells.values()):
        keys["Unfinished"] = _OURS | {"markerfacecolor": "white"}
    handles = [Line2D([], [], **{"color": style.color(0), **look}) for look in keys.values()]
    figure.legend(handles, list(keys), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(f"{study.title}: {table.schedule}", fontsize="medium")
    return figure
