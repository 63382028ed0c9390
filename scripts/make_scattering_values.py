"""Writes Kymatio's scattering of a seeded image, which ours is tested against. It needs Kymatio."""

from pathlib import Path

import numpy as np
from kymatio.scattering2d.frontend.numpy_frontend import ScatteringNumPy2D

OUTPUT = Path(__file__).parent.parent / "tests" / "fixtures" / "kymatio.npz"

if __name__ == "__main__":
    image = np.random.RandomState(0).rand(26, 21).astype(np.float32)
    features = ScatteringNumPy2D(J=3, shape=image.shape, L=6)(image)
    smallest = ScatteringNumPy2D(J=3, shape=(8, 8), L=6)(image[:8, :8])
    np.savez(OUTPUT, image=image, features=np.float32(features), smallest=np.float32(smallest))
