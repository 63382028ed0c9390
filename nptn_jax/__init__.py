"""Non-Parametric Transformation Networks (Pal and Savvides, AAAI 2019) in JAX and Flax.

__init__.pyi lists the names. They are imported on first use, so importing the package is quick.
"""

import lazy_loader as _lazy_loader

from nptn_jax._src.names import VERSION as _VERSION

__version__ = _VERSION
__getattr__, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("cli", "tfds")]
