"""Measures the time and memory that loading a table takes, at 10,000 and 100,000 rows.

    python -m scripts.measure_loading

Each load runs in a new process, and includes one pass over all pixels. It needs 3 GB of disk.
"""

import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import nptn_jax
from nptn_jax._src.text import markdown_table

_SIDE, _CLASSES = 64, 10


def _load(table: Path) -> list[str]:
    load_dataset, began = nptn_jax.load_dataset, time.perf_counter()
    _ = load_dataset(table).checksum
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return [f"{time.perf_counter() - began:.1f}", f"{peak_kib / 1024:.0f}"]


def _in_new_process(table: Path) -> list[str]:
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(_load, table).result()


def main() -> None:
    random, rows, made = np.random.default_rng(0), [], 0
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NPTN_CACHE_DIR"], folder = f"{scratch}/cache", Path(scratch, "images")
        for label in range(_CLASSES):
            (folder / str(label)).mkdir(parents=True)
        for count in (10_000, 100_000):
            for i in range(made, count):
                pixels = random.integers(256, size=(_SIDE, _SIDE, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(folder / str(i % _CLASSES) / f"{i}.jpg")
            lines = (f"{i % _CLASSES}/{i}.jpg,{i % _CLASSES},p{i // 50}\n" for i in range(count))
            (table := folder / "labels.csv").write_text("file,label,patient\n" + "".join(lines))
            made, decoded = count, f"{count * _SIDE**2 * 3 / 2**20:,.0f}"
            rows.append([f"{count:,}", decoded, *_in_new_process(table), *_in_new_process(table)])
    header = ["Images", "Decoded MiB", "First load, s", "Peak MiB", "Cached load, s", "Peak MiB"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
