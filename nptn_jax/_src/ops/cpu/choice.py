"""Which of the kernel's two layouts is the faster for a call. Both give the same results."""

import math

from nptn_jax._src.ops.cpu.layout import ChannelLayout, Layout
from nptn_jax._src.ops.geometry import Geometry


def faster_layout(
    geometry: Geometry, batch: int, nodes: tuple[int, ...], lanes: int, with_gradients: bool
) -> type[Layout]:
    """Each time is for a multiply-add, in units of a large matrix product's.

    It is that of the loops, which rises as lanes stay empty, and that of moving the weights, which
    the pixels share. The numbers are fitted to the benchmark's shapes, with AVX2.
    """
    inputs, outputs, transforms = nodes
    images = Layout(geometry, batch, inputs, outputs, transforms, lanes)
    if batch * math.prod(images.strip_input) * images.strips >= 2**31:  # Its indices have 32 bits.
        return Layout
    pixels = batch * math.prod(geometry.output_shape)
    slots = images.tiles * lanes * math.prod(images.strip_output) / pixels
    channels = math.ceil(outputs / lanes) * lanes / outputs
    if not with_gradients:
        by_image, by_channel = 1.4 * slots + 15 / pixels, (1.25 + 12 / pixels) * channels
    else:  # With images in the lanes, the gradients skip most of the filters that lose.
        by_image = (1.3 if transforms <= 4 else 1.1) * slots + 45 / pixels
        by_channel = (1.4 + lanes / outputs + 20 / pixels) * channels
    return ChannelLayout if by_channel < by_image else Layout
