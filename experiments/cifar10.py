"""Figure 3: the two-layer network on CIFAR-10, with G from 1 to 5 at equal filter counts.

    python experiments/cifar10.py --workdir=runs/cifar10 --preset=cpu

Cost: cpu is 18 runs of 20 epochs, which took 11 to 21 minutes each on one core of a shared machine;
paper is 30 runs of 300 epochs.
Expected: The paper has a test loss of 0.640 for the ConvNet and 0.602 for NPTN (16, 3). Short
schedules end far above both. docs/results.md has ours.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("cifar10"))
