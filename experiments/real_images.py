"""Convolutions, NPTNs and built-in symmetries on EuroSAT, histology and CIFAR-10.

    python experiments/real_images.py --workdir=runs/real_images

Cost: see docs/experiments.md. What we found is in docs/result_tables.md.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("real_images"))
