"""Why the NPTN is behind on CIFAR-10: one layer at a time, and under another optimiser.

    python experiments/ablation.py --workdir=runs/ablation --implementation=cpu

It compares on validation data. On a GPU or TPU, leave out --implementation.
Cost: see docs/experiments.md. What we found is in docs/result_tables.md.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("ablation"))
