"""Figure 4: a capsule network on MNIST, with Conv or NPTN primary capsules.

    python experiments/capsules.py --workdir=runs/capsules --preset=cpu

Expected: The paper has 1.90% error with Conv and 0.78% with its NPTN.
Cost: see docs/experiments.md. What we found is in docs/result_tables.md.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("capsules"))
