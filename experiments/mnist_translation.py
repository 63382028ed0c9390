"""Table 2: MNIST with random shifts of up to 0, 4, 8 and 12 pixels.

    python experiments/mnist_translation.py --workdir=runs/mnist_translation --preset=cpu

Expected: At 12 pixels the paper has 7.00% error for the ConvNet and 6.20% for its NPTN.
Cost: see docs/experiments.md. What we found is in docs/result_tables.md.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("mnist_translation"))
