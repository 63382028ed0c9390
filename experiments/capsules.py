"""Figure 4: a capsule network on MNIST, with Conv or NPTN primary capsules.

    python experiments/capsules.py --workdir=runs/capsules --preset=cpu

Cost: cpu is 4 runs of 2 epochs, which took 26 to 35 minutes each on one core of a shared machine;
paper is 20 runs of 50 epochs.
Expected: The paper has 1.90% error with Conv and 0.78% with NPTN (42, 3). docs/results.md has
ours.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("capsules"))
