"""Writes the packaged `mnist_sample`: the first 600 training and 200 test images of each digit.

python scripts/make_mnist_sample.py [DATA_DIR]
"""

import lzma
import struct
import sys

import numpy as np

from nptn_jax._src.data.load import load_dataset
from nptn_jax._src.data.mnist import SAMPLE_DIR


def write_idx(name: str, array: np.ndarray) -> None:
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    content = lzma.compress(header + array.astype(np.uint8).tobytes(), preset=9)
    (SAMPLE_DIR / f"{name}-idx{array.ndim}-ubyte.xz").write_bytes(content)


def main() -> None:
    mnist = load_dataset("mnist", data_dir=sys.argv[1] if len(sys.argv) > 1 else None)
    assert mnist.test is not None
    for prefix, part, each in (("train", mnist.train, 600), ("t10k", mnist.test, 200)):
        rows = np.sort(np.concatenate([np.flatnonzero(part.labels == d)[:each] for d in range(10)]))
        write_idx(f"{prefix}-images", part.take(rows)[..., 0])
        write_idx(f"{prefix}-labels", part.labels[rows])


if __name__ == "__main__":
    main()
