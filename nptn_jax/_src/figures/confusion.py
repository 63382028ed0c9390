"""A confusion matrix."""

from collections.abc import Sequence

import numpy as np

from nptn_jax._src.figures import style


def confusion_matrix(
    title: str, names: Sequence[str], counts: np.ndarray, totals: np.ndarray
) -> style.Figure:
    """`counts` (true, predicted), shaded as shares of the true classes' `totals`."""
    side = 2.8 + 0.3 * len(names)
    figure, axes = style.panels(1, 1, (side + 0.9, side))
    ax, shares = axes[0, 0], 100 * counts / np.maximum(totals, 1)[:, None]
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    for row, column in np.argwhere(counts):
        color = "white" if shares[row, column] > 55 else "black"
        ax.text(column, row, counts[row, column], ha="center", va="center", color=color, size=7)
    labels = [style.plain(name[:24]) for name in names]
    ax.set_xticks(range(len(names)), labels, rotation=90 * (max(map(len, labels)) > 2))
    ax.set_yticks(range(len(names)), labels)
    ax.set(xlabel="Predicted class", ylabel="True class")
    ax.set_title(title, fontsize="medium")
    ax.grid(False)
    figure.colorbar(image, label="Share of the true class (%)", shrink=0.8)
    return figure
