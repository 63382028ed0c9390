"""A pretrained ResNet-18, fine-tuned as it is and as an NPTN, on ETH-80 and on a little CIFAR-10.

    python experiments/transfer.py --workdir=runs/transfer

It needs the pretrained extra, and downloads timm's weights.
Cost: see docs/experiments.md. What we found is in docs/result_tables.md.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("transfer"))
