"""Sheets of images."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nptn_jax._src.figures import style


def show(ax: Any, pixels: Any) -> None:
    """Of pixels (H, W, C) from 0 to 255: the first three channels, or else the first."""
    pixels = np.clip(pixels, 0, 255).astype(np.uint8)
    ax.imshow(
        pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0], "gray", vmin=0, vmax=255
    )
    ax.set(xticks=[], yticks=[], frame_on=False)


def rows_of_images(rows: Mapping[str, Any]) -> style.Figure:
    """Each named row is an array (B, H, W, C)."""
    figure, axes = style.panels(len(rows), 1, (0.8 * max(map(len, rows.values())), 1.05))
    for ax, (name, images) in zip(axes.flat, rows.items(), strict=True):
        spaced = np.pad(images, [(0, 0), (0, 0), (0, 2), (0, 0)], constant_values=255)
        show(ax, np.concatenate(spaced, axis=1))
        ax.set_title(style.plain(name), loc="left", fontsize="small", pad=2)
    return figure


def captioned(title: str, images: Any, captions: list[str], columns: int = 6) -> style.Figure:
    figure, axes = style.panels(max(1, -(-len(images) // columns)), columns, (1.6, 2.0))
    for ax in axes.flat[len(images) :]:
        ax.set_visible(False)
    for ax, pixels, caption in zip(axes.flat, images, captions, strict=False):
        show(ax, pixels)
        ax.set_xlabel(style.plain(caption), fontsize="x-small")
    figure.suptitle(title, fontsize="medium")
    return figure
