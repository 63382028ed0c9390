"""Table 1: ETH-80, split by image as in the paper, and by object.

    python experiments/eth80.py --workdir=runs/eth80 --preset=cpu

Expected: The paper has 96.2% accuracy for the NPTN, and quotes 80.1% for a ConvNet.
Cost: see docs/experiments.md. What we found is in docs/result_tables.md.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("eth80"))
