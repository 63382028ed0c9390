"""Writes Kymatio's scattering of a seeded image, which ours is tested against. It needs Kymatio."""

from pathlib import Path

import numpy as np
from kymatio.scattering2d.frontend.numpy_frontend import ScatteringNumPy2D

OUTPUT = Path(__file__).parent.parent / "tests" / "fixtures" / "kymatio.npz"

if __name__ == "__main__":
    image = np.random.RandomState(0).rand(26, 21).astype(np.float32)
    features = ScatteringNumPy2D(J=3, shape=image.shape, L=6)(image)
    np.savez(OUTPUT, image=image, features=features.astype(np.float32))
