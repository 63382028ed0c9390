"""Every model's training step compiles for H100s, and by default takes the kernel there."""

import pytest

from tests.helpers import LAYERED_MODELS, MODEL_FAMILIES, finish, needs_cuda_extra, start

COMPILE = """
import sys, nptn_jax
from nptn_jax._src.benchmark import steps
from nptn_jax._src.ops import dispatch
from tests import h100
for model in sys.argv[2:]:
    config = nptn_jax.Config(dataset="mnist", model=model, depth=8 if model == "resnet" else None)
    lowered = steps.trace(config, h100.devices(int(sys.argv[1]))).lower()
    text = lowered.compile().as_text()
    loops = [line for line in text.splitlines() if " while(" in line]
    assert loops and all("known_trip_count" in line for line in loops)  # Others wait for the host.
    on_tensor_cores = dispatch.implementations_in(lowered) == ["cuda_tf32"]
    ops = ("nptn_cuda_weight_gradient", "all-reduce", "all-gather")
    print(model, on_tensor_cores, *(op in text for op in ops))
"""
WITH_NPTN = [*LAYERED_MODELS, "small_resnet"]


@pytest.mark.slow
@needs_cuda_extra
@pytest.mark.parametrize(("count", "models"), [(1, ["two_layer"]), (4, MODEL_FAMILIES)])
def test_every_models_step_compiles_for_h100s(count, models):
    options = {"JAX_PLATFORMS": "cpu", "NPTN_CUDA_ARCH": 90, "JAX_DISABLE_MOST_OPTIMIZATIONS": 0}
    out, _ = finish(start("-c", COMPILE, count, *models, **options))
    assert out.splitlines() == [
        f"{model} {model in WITH_NPTN} {model in WITH_NPTN} {count > 1} False" for model in models
    ]
