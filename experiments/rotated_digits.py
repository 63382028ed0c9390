"""The field's standard test: 12,000 training digits, turned through the full circle.

    python experiments/rotated_digits.py --workdir=runs/rotated_digits

It runs on our stand-in for the data. With the official files, add --conditions=official.
Expected: Cohen and Welling have 5.03% error for the ConvNet and 2.28% for P4CNN.
Cost: see docs/experiments.md. What we found is in docs/result_tables.md.
"""

import sys

from nptn_jax.cli import launch_study

if __name__ == "__main__":
    sys.exit(launch_study("rotated_digits"))
