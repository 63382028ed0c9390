"""The NPTN as one would write it in PyTorch. It is timed where torch is installed."""

import importlib
import importlib.util
from typing import Any

import jax
import numpy as np

from nptn_jax._src.benchmark.shapes import Shape
from nptn_jax._src.benchmark.timing import Candidate


def available() -> bool:
    """Whether torch can run on the kind of device that JAX uses."""
    if importlib.util.find_spec("torch") is None:
        return False
    return _device() == "cpu" or (_device() == "cuda" and _torch().cuda.is_available())


def _torch() -> Any:
    return importlib.import_module("torch")


def _device() -> str:
    return jax.default_backend().replace("gpu", "cuda")


def _wait() -> None:
    getattr(_torch(), _device()).synchronize()


def _max_and_sum(responses: Any, inputs: int, transforms: int) -> Any:
    """A grouped convolution's output (B, M * N * G, H, W) to (B, N, H, W)."""
    return responses.unflatten(1, (inputs, -1, transforms)).max(dim=3).values.sum(dim=1)


def layer(shape: Shape, x: np.ndarray, kernel: np.ndarray) -> Candidate:
    """Forward and backward, in PyTorch's own layout."""
    torch = _torch()
    filters = kernel.transpose(2, 3, 4, 0, 1).reshape(-1, 1, shape.window, shape.window)
    arrays = [
        torch.tensor(array.copy(), requires_grad=True, device=_device())
        for array in (x.transpose(0, 3, 1, 2), filters)
    ]

    def call() -> None:
        responses = torch.nn.functional.conv2d(
            *arrays, stride=shape.stride, padding=shape.margin, groups=shape.inputs
        )
        loss = _max_and_sum(responses, shape.inputs, shape.transforms).square().sum()
        torch.autograd.grad(loss, arrays)
        _wait()

    return Candidate(call)


def training_step(config: Any, image_shape: tuple[int, ...]) -> Candidate:
    """A step of the two-layer network. It is spared augmentation and clipping."""
    torch = _torch()
    nn, transforms = torch.nn, config.num_transforms
    height, width, channels = image_shape
    blocks = nn.ModuleList(
        nn.Sequential(
            nn.Conv2d(m, m * n * transforms, 5, padding=2, groups=m),
            nn.Sequential(nn.BatchNorm2d(n), nn.PReLU(), nn.MaxPool2d(config.pool)),
        )
        for m, n in ((channels, config.channels), (config.channels, 16))
    )
    head = nn.Linear(16 * (height // config.pool**2) * (width // config.pool**2), 10)
    network = nn.ModuleList([blocks, head]).to(_device())
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9)
    images = torch.randn(config.batch_size, channels, height, width, device=_device())
    labels = torch.randint(10, (config.batch_size,), device=_device())

    def call() -> None:
        x = images
        for conv, rest in blocks:
            x = rest(_max_and_sum(conv(x), conv.in_channels, transforms))
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(x.flatten(1)), labels).backward()
        optimizer.step()
        _wait()

    return Candidate(call)
