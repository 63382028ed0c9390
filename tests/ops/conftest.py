import contextlib

import pytest

from nptn_jax._src.ops import dispatch
from nptn_jax._src.ops.cpu import choice, layout
from tests.helpers import ON_CPU
from tests.ops import cuda_emulator


@pytest.fixture(autouse=True)
def _cuda_is_emulated_without_a_gpu():
    with cuda_emulator.emulated() if ON_CPU else contextlib.nullcontext():
        yield


@pytest.fixture
def implementation(request, monkeypatch):
    """Holds the CPU kernel to one layout: "cpu" has images in its lanes."""
    name, _, by_channel = request.param.partition(" ")
    if name == "cpu":
        kind = layout.ChannelLayout if by_channel else layout.Layout
        monkeypatch.setattr(choice, "faster_layout", lambda *_, **__: kind)
        dispatch.convolve_nodes.clear_cache()
    yield name
    if name == "cpu":
        dispatch.convolve_nodes.clear_cache()
