import contextlib

import pytest

from tests.helpers import ON_CPU
from tests.ops import cuda_emulator


@pytest.fixture(autouse=True)
def _cuda_is_emulated_without_a_gpu():
    with cuda_emulator.emulated() if ON_CPU else contextlib.nullcontext():
        yield
