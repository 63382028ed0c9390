"""Writes transformers' own DINOv2 outputs, which ours are tested against. It needs transformers.

Two tiny networks with random weights are stored whole. Of the real one, only outputs are stored.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

FOLDER = Path(__file__).parent.parent / "tests" / "fixtures" / "dinov2"
TINY = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 2}


def summary(model: Any, height: int, width: int) -> np.ndarray:
    """Returns the class token and the mean of the patches' tokens, for two random inputs."""
    inputs = np.random.RandomState(0).standard_normal((2, height, width, 3)).astype(np.float32)
    with torch.no_grad():
        tokens = model.eval().double()(torch.tensor(inputs).double().permute(0, 3, 1, 2))[0]
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).float().numpy()


def main() -> None:
    torch.manual_seed(0)
    outputs: dict[str, Any] = {}
    for name, is_gated in (("plain", False), ("gated", True)):
        config = transformers.Dinov2Config(**TINY, image_size=10, use_swiglu_ffn=is_gated)
        model = transformers.Dinov2Model(config)
        for weights in model.parameters():
            weights.data += 0.3 * torch.randn_like(weights)
        model.save_pretrained(FOLDER / name)
        for height, width in ((10, 10), (4, 14)):
            outputs[f"{name} {height} {width}"] = summary(model, height, width)
    model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
    for height, width in ((112, 112), (224, 154)):
        outputs[f"facebook/dinov2-small {height} {width}"] = summary(model, height, width)
    np.savez(FOLDER / "outputs.npz", **outputs)


if __name__ == "__main__":
    main()
