"""Writes timm's own scores, which the converted ResNets are tested against. It needs timm."""

from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

OUTPUT = Path(__file__).parent.parent / "tests" / "fixtures" / "timm_scores.npz"


def scores(name: str) -> Any:
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval().double()
    images = np.random.RandomState(0).randint(256, size=(2, 64, 64, 3), dtype=np.uint8)
    normalized = (images / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    with torch.no_grad():
        return model(torch.tensor(normalized.transpose(0, 3, 1, 2))).float().numpy()


if __name__ == "__main__":
    np.savez(OUTPUT, **{f"resnet{depth}": scores(f"resnet{depth}") for depth in (18, 34, 50)})
