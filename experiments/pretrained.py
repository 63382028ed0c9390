"""Frozen ResNet-18 and DINOv2, with and without a symmetry, on EuroSAT, histology and CIFAR-10.

    python experiments/pretrained.py --workdir=runs/pretrained

It downloads both networks' weights.
Cost: see docs/experiments.md. What we found is in docs/findings.md.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("pretrained"))
