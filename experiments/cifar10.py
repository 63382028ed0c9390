"""Figure 3: the two-layer network on CIFAR-10, with G from 1 to 5 at equal filter counts.

    python experiments/cifar10.py --workdir=runs/cifar10 --preset=cpu

Expected: The paper has a test loss of 0.640 for the ConvNet and 0.602 for its NPTN. Short
schedules end far above both.
Cost: see docs/experiments.md. What we found is in docs/result_tables.md.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("cifar10"))
