"""Pictures of a network's filter sets, and of which filter wins where."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from nptn_jax._src.figures import style

_MOST_NODES, _MOST_FILTERS, _MOST_MAPS, MOST_IMAGES = 12, 8, 8, 4


def _bare(ax: Any) -> None:
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)


def _nodes(inputs: int, outputs: int, most: int) -> list[tuple[int, int]]:
    """Some nodes (m, n), from as many input channels as there is room for."""
    nodes = [(m, (n + m) % outputs) for n in range(min(outputs, most)) for m in range(inputs)]
    return sorted(nodes[:most])


def _node_name(m: int, n: int) -> str:
    return f"input {m} to\noutput {n}"


def filter_sets(name: str, layers: dict[str, tuple[Any, Any]]) -> style.Figure:
    """Of the first two layers' kernels (h, w, M, N, G) and shares of wins (M, N, G).

    A column is a node, and under each filter is its share.
    """
    shown = list(layers.items())[:2]
    rows = min(_MOST_FILTERS, max(kernel.shape[-1] for _, (kernel, _) in shown))
    figure = style.Figure((9.8, len(shown) * (0.65 + 0.85 * rows) + 0.3), layout="constrained")
    figure.suptitle(
        f"{style.plain(name)}: each node's filters, and how often each wins", fontsize="medium"
    )
    for part, (layer, (kernel, shares)) in zip(
        figure.subfigures(len(shown), squeeze=False).flat, shown, strict=True
    ):
        kernel, shares = np.asarray(kernel, np.float32), np.array(shares, float)
        nodes = _nodes(shares.shape[0], shares.shape[1], _MOST_NODES)
        limit = max(np.abs(kernel[:, :, m, n]).max() for m, n in nodes) or 1
        axes = part.subplots(rows, _MOST_NODES, squeeze=False)
        for ax in axes.flat:
            _bare(ax)
        for column, (m, n) in zip(axes.T, nodes, strict=False):
            column[0].set_title(_node_name(m, n), fontsize="x-small")
            for g, (ax, share) in enumerate(zip(column, shares[m, n], strict=False)):
                image = ax.imshow(kernel[:, :, m, n, g], cmap="RdBu_r", vmin=-limit, vmax=limit)
                ax.set_xlabel("dead" if np.isnan(share) else f"{share:.0%}", fontsize="small")
        part.colorbar(image, ax=axes, label="Weight", pad=0.01, fraction=0.02)
        part.supylabel(style.plain(layer), fontsize="medium")
    return figure


def winner_maps(name: str, x: Any, winners: Any, count: int) -> style.Figure:
    """For inputs (B, H, W, M), which of `count` filters wins (B, h, w, M, N) at some nodes."""
    nodes = _nodes(winners.shape[-2], winners.shape[-1], _MOST_MAPS)
    x, winners = np.asarray(x, np.float32), np.asarray(winners)
    x = (x - x.min()) / (np.ptp(x) or 1)
    many = matplotlib.colormaps["turbo"](np.linspace(0, 1, count))
    colors: list[Any] = list(style.COLORS[:count] if count <= len(style.COLORS) else many)
    figure, axes = style.panels(len(x), 1 + len(nodes), (1.05, 1.2))
    for row, image, maps in zip(axes, x, winners, strict=True):
        row[0].imshow(image if x.shape[-1] == 3 else image[..., 0], cmap="gray")
        for (m, n), ax in zip(nodes, row[1:], strict=True):
            palette = ListedColormap(["0.95", *colors])
            ax.imshow(
                maps[..., m, n], cmap=palette, vmin=-1.5, vmax=count - 0.5, interpolation="none"
            )
    for ax in axes.flat:
        _bare(ax)
    for ax, title in zip(axes[0], ["Image", *(_node_name(m, n) for m, n in nodes)], strict=True):
        ax.set_title(title, fontsize="small")
    keys = [
        Patch(color=color, label=f"filter {g}") for g, color in enumerate(colors[:_MOST_FILTERS])
    ]
    keys.append(Patch(color="0.95", label="flat patch"))
    style.legend_below(figure, keys, 5)
    figure.suptitle(f"{style.plain(name)}: the winning filter", fontsize="medium")
    return figure
