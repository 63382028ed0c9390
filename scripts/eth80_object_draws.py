"""Shows how much ETH-80's accuracy by object depends on which objects are held out.

    python -m scripts.eth80_object_draws DATA_DIR

It trains the ConvNet once on each of six draws, for 40 epochs. Draw 0 is the study's.
"""

import sys
import tempfile
from pathlib import Path

import nptn_jax
from nptn_jax._src.data import eth80


def main() -> None:
    for draw in range(6):
        data = eth80.load(Path(sys.argv[1]), "object", draw)
        with tempfile.TemporaryDirectory() as folder:
            run = nptn_jax.train(folder, dataset=data, layer="conv", epochs=40, progress=False)
            assert run.result is not None
            print(f"draw {draw}: {100 - run.result['test_error']:.1f}% accuracy", flush=True)


if __name__ == "__main__":
    main()
