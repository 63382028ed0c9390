"""The layer shapes that are benchmarked."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Shape:
    """A square 2-D layer."""

    batch: int
    size: int
    inputs: int
    outputs: int
    transforms: int
    window: int
    stride: int = 1
    padded: bool = True

    @property
    def margin(self) -> int:
        return self.window // 2 if self.padded else 0

    @property
    def output_size(self) -> int:
        return (self.size + 2 * self.margin - self.window) // self.stride + 1

    @property
    def multiply_adds(self) -> int:
        """Of the forward pass."""
        filters = self.inputs * self.outputs * self.transforms
        return self.batch * self.output_size**2 * filters * self.window**2


MAIN = {
    "cifar1": Shape(64, 32, 3, 16, 3, 5),
    "cifar2": Shape(64, 16, 16, 16, 3, 5),
    "mnist2": Shape(64, 9, 12, 16, 3, 5),
    "wide": Shape(16, 16, 64, 64, 4, 3),
    "capsule": Shape(32, 20, 42, 256, 3, 9, 2, padded=False),
}
OTHERS = {
    "odd sizes": Shape(13, 23, 7, 11, 3, 3),
    "batch 1": Shape(1, 32, 32, 32, 3, 3),
    "batch 2": Shape(2, 56, 16, 24, 2, 3),
    "batch 5": Shape(5, 14, 48, 48, 3, 3),
    "7x7, stride 2": Shape(8, 64, 3, 32, 2, 7, 2),
    "stride 2": Shape(32, 16, 32, 64, 3, 3, 2),
    "4x4 maps": Shape(32, 4, 96, 96, 3, 3),
    "1x1": Shape(32, 16, 64, 64, 3, 1),
    **{f"G = {g}": Shape(32, 16, 24, 24, g, 3) for g in (1, 2, 4, 5, 6, 7, 8)},
    **{f"5x5, G = {g}": Shape(32, 16, 24, 24, g, 5) for g in (5, 8)},
}
# ResNet-18's on images of 128 pixels, each as (size, inputs, outputs, window, stride).
_RESNET = [
    (128, 3, 64, 7, 2),
    *((2048 // width, width, width, 3, 1) for width in (64, 128, 256, 512)),
    *((2048 // width, width, 2 * width, 3, 2) for width in (64, 128, 256)),
]
RESNET = {
    f"batch {batch}, {m} to {n}": Shape(batch, size, m, n, 3, window, stride)
    for batch in (32, 1)
    for size, m, n, window, stride in sorted(_RESNET, key=lambda layer: layer[1:3])
}
# Each of those layers, as `predict` and a deployed model call it.
ONE_IMAGE = {
    f"{s.size}x{s.size} maps, {s.inputs} to {s.outputs}"
    if "batch" in name
    else name: dataclasses.replace(s, batch=1)
    for name, s in (OTHERS | RESNET).items()
}
_BASE = Shape(32, 16, 16, 16, 4, 3)
SCALING = {
    "base": _BASE,
    **{
        f"10 x {name}": dataclasses.replace(_BASE, **{name: 10 * getattr(_BASE, name)})
        for name in ("batch", "inputs", "outputs", "transforms")
    },
}
