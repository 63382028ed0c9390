"""Runs the layer's tests and its benchmark on this machine's device, and writes one record.

    python -m scripts.check_hardware --output=hardware.json

It runs from a clone without installing it, and needs only jax, flax, optax, Orbax, absl, SciPy,
matplotlib, Pillow, tqdm and pytest.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import nptn_jax
from nptn_jax._src import files

_TESTS = [f"tests/ops/test_{name}.py" for name in ("conv", "transforms", "blocked")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="hardware.json")
    parser.add_argument("--suites", default="layer", help="as in nptn benchmark")
    options, began = parser.parse_args(), time.monotonic()
    # First, and in a process of their own, as a TPU serves one process at a time.
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", *_TESTS],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0"},
        stdout=subprocess.PIPE,
        text=True,
    )
    print(tests.stdout, flush=True)
    benchmark = nptn_jax.benchmark(options.suites.split(","), repeats=5, output=options.output)
    print(benchmark)
    outcome = {"passed": tests.returncode == 0, "summary": tests.stdout.strip().split("\n")[-1]}
    seconds = round(time.monotonic() - began)
    files.write_record(options.output, benchmark.record | {"tests": outcome, "seconds": seconds})
    print(f"Wrote {options.output} after {seconds} s.")
    return tests.returncode


if __name__ == "__main__":
    sys.exit(main())
