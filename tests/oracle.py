"""The layer and its gradients as a float64 NumPy loop, and seeded cases to compare it on."""

import dataclasses

import numpy as np

from nptn_jax._src.ops.geometry import Geometry


@dataclasses.dataclass
class Case:
    x: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray
    dy: np.ndarray
    strides: tuple
    padding: tuple
    kernel_dilation: tuple

    @property
    def geometry(self):
        return {name: getattr(self, name) for name in ("strides", "padding", "kernel_dilation")}

    @property
    def resolved(self):
        sizes = (self.x.shape[1:-1], self.kernel.shape[:-3])
        return Geometry(*sizes, self.strides, self.kernel_dilation, self.padding)


def random_case(seed, ties=False):
    """Ragged sizes of rank 1 to 3. With `ties`, small whole numbers make equal responses common."""
    random = np.random.default_rng(seed)

    def sizes(low, high, *shape):
        return random.integers(low, high + 1, shape).tolist()

    def values(*shape):
        drawn = random.integers(-1, 2, shape) if ties else random.standard_normal(shape)
        return drawn.astype(np.float32)

    rank, transforms = (2, 1, 2, 3)[seed % 4], (3, 1, 2, 4, 5, 8, 11)[seed % 7]
    batch, inputs, outputs = sizes(1, 19), sizes(1, 6), sizes(1, 19)
    window, strides = sizes(1, 7 - rank - (rank == 3), rank), sizes(1, 3, rank)
    dilation, padding = sizes(1, 2, rank), sizes(0, 2, rank, 2)
    extent = (np.array(window) - 1) * dilation + 1
    size = extent + sizes(0, 18 // rank, rank)
    output = (size + np.sum(padding, axis=1) - extent) // strides + 1
    nodes = (inputs, outputs, transforms)
    arrays = (values(batch, *size, inputs), values(*window, *nodes), values(*nodes))
    geometry = (tuple(strides), tuple(map(tuple, padding)), tuple(dilation))
    return Case(*arrays, values(batch, *output, outputs), *geometry)


def wide_case(transforms):
    """Channels for two whole vectors of sixteen and a ragged rest, on both sides."""
    random, nodes = np.random.default_rng(transforms), (37, 35, transforms)
    shapes = (18, 5, 37), (2, *nodes), nodes, (18, 5, 35)
    arrays = (random.standard_normal(shape).astype(np.float32) for shape in shapes)
    return Case(*arrays, (1,), ((1, 0),), (1,))


def many_outputs_case():
    """More weights for one input channel than the kernel's loops take at once."""
    random, nodes = np.random.default_rng(0), (2, 150, 3)
    shapes = (1, 20, 2), (17, *nodes), nodes, (1, 4, 150)
    arrays = (random.standard_normal(shape).astype(np.float32) for shape in shapes)
    return Case(*arrays, (1,), ((0, 0),), (1,))


def square_case(window):
    """Windows 1 to 9 meet both strides, G of 1 to 8 and 17, and batches with and without packs."""
    random = np.random.default_rng(window)
    stride, nodes = 1 + window // 2 % 2, (5, 6, (8, 7, 3, 5, 4, 6, 2, 17, 1)[window - 1])
    batch, side, margin = 3 if window in (2, 6) else 8, 12, window // 2
    output = (side + 2 * margin - window) // stride + 1
    shapes = (batch, side, side, 5), (window, window, *nodes), nodes, (batch, output, output, 6)
    arrays = (random.integers(-4, 5, shape).astype(np.float32) for shape in shapes)
    return Case(*arrays, (stride,) * 2, ((margin, margin),) * 2, (1, 1))


def solve(case):
    """y, and the gradients of sum(y * dy) by x, the kernel and the filter bias."""
    x = np.pad(case.x.astype(np.float64), [(0, 0), *case.padding, (0, 0)])
    window, transforms = case.kernel.shape[:-3], case.kernel.shape[-1]
    filters = case.kernel.astype(np.float64).reshape(-1, *case.bias.shape)
    y, dx = np.zeros(case.dy.shape), np.zeros_like(x)
    dfilters, dbias = np.zeros_like(filters), np.zeros(case.bias.shape)
    for position in np.ndindex(*y.shape[1:-1]):
        axes = zip(position, case.strides, window, case.kernel_dilation, strict=True)
        patch = (slice(None), *(slice(p * s, p * s + (k - 1) * d + 1, d) for p, s, k, d in axes))
        taps = x[patch].reshape(len(x), -1, x.shape[-1])
        responses = np.einsum("btm,tmng->bmng", taps, filters) + case.bias
        y[:, *position] = responses.max(axis=-1).sum(axis=1)
        won = np.eye(transforms)[responses.argmax(axis=-1)] * case.dy[:, *position, None, :, None]
        dx[patch] += np.einsum("bmng,tmng->btm", won, filters).reshape(x[patch].shape)
        dfilters += np.einsum("bmng,btm->tmng", won, taps)
        dbias += won.sum(axis=0)
    axes = zip(case.padding, case.x.shape[1:-1], strict=True)
    inside = [slice(low, low + size) for (low, _), size in axes]
    return y, dx[:, *inside], dfilters.reshape(case.kernel.shape), dbias
