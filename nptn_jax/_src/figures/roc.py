"""A ROC curve."""

import numpy as np

from nptn_jax._src.figures import style

_THRESHOLDS = (0.1, 0.25, 0.5, 0.75, 0.9)


def roc_curve(
    title: str, false_rates: np.ndarray, true_rates: np.ndarray, thresholds: np.ndarray
) -> style.Figure:
    """Draws the rates (N,) at falling thresholds of probability, and marks a few of those."""
    figure, axes = style.panels(1, 1, (4.2, 4.2))
    ax = axes[0, 0]
    ax.plot([0, 100], [0, 100], color=style.color(1), linewidth=0.8, linestyle=":")
    ax.plot(100 * false_rates, 100 * true_rates, color=style.color(0))
    marks: dict[int, list[str]] = {}
    for threshold in _THRESHOLDS:
        marks.setdefault(np.flatnonzero(thresholds >= threshold)[-1], []).append(f"{threshold:g}")
    for row, (point, names) in enumerate(sorted(marks.items(), reverse=True)):
        place = 100 * false_rates[point], 100 * true_rates[point]
        ax.plot(*place, marker="o", markersize=4, color=style.color(0))
        line = {"arrowstyle": "-", "linewidth": 0.4, "color": "grey", "relpos": (0, 0.5)}
        ax.annotate(
            f"threshold {', '.join(names)}", place, (50, 40 - 7 * row), size=8, arrowprops=line
        )
    ax.set(xlabel="False alarms: 100 − specificity (%)", ylabel="Sensitivity (%)", aspect="equal")
    ax.set_title(style.plain(title), fontsize="medium")
    return figure
