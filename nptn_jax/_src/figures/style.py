"""The look that all figures share, and how they are saved."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.figure

from nptn_jax._src import files

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")


class Figure(matplotlib.figure.Figure):
    """A figure that shows itself in a notebook, without pyplot's global state."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=90)
        return buffer.getvalue()


def color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def plain(text: str) -> str:
    """Users' text, which matplotlib must not read as mathematics or hide from a legend."""
    return text.replace("$", r"\$").replace("_", " _", text.startswith("_"))


def panels(
    rows: int, columns: int, size: tuple[float, float] = (3.6, 2.9), **options: Any
) -> tuple[Figure, Any]:
    """A figure and its (rows, columns) axes, each of about `size` inches."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(axis="y", color="0.9")
        ax.set_axisbelow(True)
    return figure, axes


def keys_of(ax: Any) -> list[Any]:
    return ax.get_legend_handles_labels()[0]


def legend_below(figure: Figure, keys: Sequence[Any], columns: int = 4) -> None:
    """Of labelled artists; in fewer columns if the labels would run off the figure."""
    legend = figure.legend(handles=keys, loc="outside lower center", ncols=columns, frameon=False)
    if columns > 1 and legend.get_window_extent().width > figure.bbox.width:
        legend.remove()
        legend_below(figure, keys, (columns + 1) // 2)


def encoded(figure: Figure, format: str) -> bytes:
    # No date, and TrueType fonts, which publishers ask for.
    metadata, buffer = {"CreationDate": None} if format == "pdf" else None, io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(buffer, format=format, dpi=150, metadata=metadata)
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> None:
    with files.atomic(path) as scratch:
        scratch.write_bytes(encoded(figure, "png"))
