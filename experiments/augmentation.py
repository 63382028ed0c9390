"""Searched augmentation beside hand-picked ranges and Augerino, on eight small tasks.

    python experiments/augmentation.py --workdir=runs/augmentation

Cost: see docs/experiments.md. What we found is in docs/result_tables.md.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("augmentation"))
