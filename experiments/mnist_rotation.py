"""Table 2: MNIST with random rotations of up to 0, 30, 60 and 90 degrees.

    python experiments/mnist_rotation.py --workdir=runs/mnist_rotation --preset=cpu

Cost: cpu is 60 runs of 8 epochs, about 65 minutes as two shards on an EPYC core each (four times
what one condition took); paper is 100 runs of 300 epochs.
Expected: At 90 degrees the paper has 3.32% error for the ConvNet and 2.76% for NPTN (12, 3).
docs/results.md has ours.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("mnist_rotation"))
