"""Table 2: MNIST with random rotations of up to 0, 30, 60 and 90 degrees.

    python experiments/mnist_rotation.py --workdir=runs/mnist_rotation --preset=cpu

Expected: At 90 degrees the paper has 3.32% error for the ConvNet and 2.76% for its NPTN.
Cost: see docs/experiments.md. What we found is in docs/result_tables.md.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("mnist_rotation"))
