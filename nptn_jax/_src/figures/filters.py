"""Pictures of a network's filter sets, and of which filter wins where."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from nptn_jax._src.analysis.probe import LayerCall
from nptn_jax._src.analysis.wins import winner_map
from nptn_jax._src.figures import style

_MOST_NODES, _MOST_FILTERS, _MOST_IMAGES = 12, 8, 4


def _bare(ax: Any) -> None:
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)


def filter_sets(name: str, calls: dict[str, LayerCall], network: dict[str, Any]) -> style.Figure:
    """Nodes of the first two layers: a column a node, and under each filter its share of wins."""
    shown = list(calls.items())[:2]
    rows = min(_MOST_FILTERS, shown[0][1].kernel.shape[-1])
    figure = style.Figure((9, len(shown) * (0.5 + 0.85 * rows) + 0.3), layout="constrained")
    figure.suptitle(f"{style.plain(name)}: filter sets and shares of wins", fontsize="medium")
    for part, (layer, call) in zip(
        figure.subfigures(len(shown), squeeze=False).flat, shown, strict=True
    ):
        kernel = np.asarray(call.kernel, np.float32)
        shares = np.array(network["wins"][layer]["shares"], float)
        nodes = list(np.ndindex(*shares.shape[:2]))[:_MOST_NODES]
        axes = part.subplots(rows, _MOST_NODES, squeeze=False)
        for ax in axes.flat:
            _bare(ax)
        for column, (m, n) in zip(axes.T, nodes, strict=False):
            limit = np.abs(kernel[:, :, m, n]).max() or 1
            column[0].set_title(f"{m} → {n}", fontsize="small")
            for g, ax in enumerate(column):
                ax.imshow(kernel[:, :, m, n, g], cmap="RdBu_r", vmin=-limit, vmax=limit)
                share = shares[m, n, g]
                ax.set_xlabel("dead" if np.isnan(share) else f"{share:.0%}", fontsize="small")
        part.supylabel(layer, fontsize="medium")
    return figure


def winner_maps(name: str, call: LayerCall) -> style.Figure:
    """For a few images, the winner at each position of the first layer's nodes."""
    x, count = call.x[:_MOST_IMAGES], call.kernel.shape[-1]
    winners = np.asarray(winner_map(x, call.kernel, call.filter_bias, **call.geometry))[..., 0, :8]
    many = matplotlib.colormaps["turbo"](np.linspace(0, 1, count))
    colors: list[Any] = list(style.COLORS[:count] if count <= len(style.COLORS) else many)
    figure, axes = style.panels(len(x), 1 + winners.shape[-1], (1.05, 1.2))
    for row, image, maps in zip(axes, np.asarray(x, np.float32), winners, strict=True):
        row[0].imshow(image[..., 0], cmap="gray")
        for n, ax in enumerate(row[1:]):
            palette = ListedColormap(["0.95", *colors])
            ax.imshow(maps[..., n], cmap=palette, vmin=-1.5, vmax=count - 0.5, interpolation="none")
    for ax in axes.flat:
        _bare(ax)
    for n, ax in enumerate(axes[0]):
        ax.set_title(f"0 → {n - 1}" if n else "Input 0", fontsize="small")
    keys = [Patch(color=color, label=f"g = {g}") for g, color in enumerate(colors[:_MOST_FILTERS])]
    keys.append(Patch(color="0.95", label="flat"))
    figure.legend(handles=keys, loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(f"{style.plain(name)}: the winning filter", fontsize="medium")
    return figure
