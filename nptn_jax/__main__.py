"""`python -m nptn_jax` is `nptn`."""

import sys

from nptn_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
