"""Counting compiled work, and compiling every model for H100s."""

import pytest

from nptn_jax import NptnError
from nptn_jax._src.benchmark import h100, render
from tests.helpers import LAYERED_MODELS, MODEL_FAMILIES, finish, needs_cuda_extra, start

HLO = """
%body (p: f32[10]) -> f32[10] {
  %p = f32[10]{0} parameter(0)
  ROOT %twice = f32[10]{0} fusion(%p, %p), kind=kLoop, calls=%unused
}

ENTRY %main (x: bf16[2,5]) -> f32[10] {
  %x = bf16[2,5]{1,0} parameter(0)
  %wide = (f32[10]{0}, pred[3]{0}) fusion(%x), kind=kLoop, calls=%unused
  %part = f32[10]{0} get-tuple-element(%wide), index=0
  %dx = (f32[1]{0}, f32[SCRATCH]{0}) custom-call(%part), target="nptn_cuda_input_gradient"
  ROOT %loop = f32[10]{0} while(%part), body=%body, backend_config={"known_trip_count":{"n":"7"}}
}
"""


def test_launches_and_bytes_are_counted_through_loops():
    outside, loop = (20 + 43) + (40 + 4), 7 * 80
    assert h100.count_work(HLO.replace("SCRATCH", "0")) == (9, outside + loop)
    assert h100.count_work(HLO.replace("SCRATCH", "2")) == (10, outside + loop + 2 * 8)
    with pytest.raises(NptnError, match="no known trip count"):
        h100.count_work(HLO.replace("SCRATCH", "0").replace("known_trip", "other"))


def test_counts_are_shown_beside_convs():
    case = {
        "conv": {"launches": 8, "mb": 20, "temp_mib": 4},
        "cuda": {"launches": 12, "mb": 10, "temp_mib": 8},
    }
    record = {"devices": {"kind": "X", "platform": "cpu"}, "versions": {"jax": "0"}, "repeats": 1}
    text = render.markdown(record | {"implementation": "cpu", "suites": {"compiled": {"a": case}}})
    assert "| 1.50 | 0.50 | 2.00 |" in " ".join(text.split())


COMPILE = """
import sys, nptn_jax
from nptn_jax._src.benchmark import h100, steps
from tests.helpers import LAYERED_MODELS
for model in sys.argv[2:]:
    depth = 8 if model == "resnet" else None
    kernel = "cuda" if model in LAYERED_MODELS else None
    config = nptn_jax.Config(dataset="mnist", model=model, depth=depth, implementation=kernel)
    text = steps.trace(config, h100.devices(int(sys.argv[1]))).lower().compile().as_text()
    h100.count_work(text)  # It refuses a loop of unknown length.
    print(model, *(op in text for op in ("nptn_cuda_weight_gradient", "all-reduce", "all-gather")))
"""


@pytest.mark.slow
@needs_cuda_extra
@pytest.mark.parametrize(("count", "models"), [(1, ["two_layer"]), (4, MODEL_FAMILIES)])
def test_every_models_step_compiles_for_h100s(count, models):
    options = {"JAX_PLATFORMS": "cpu", "NPTN_CUDA_ARCH": 90, "JAX_DISABLE_MOST_OPTIMIZATIONS": 0}
    out, _ = finish(start("-c", COMPILE, count, *models, **options))
    assert out.splitlines() == [
        f"{model} {model in LAYERED_MODELS} {count > 1} False" for model in models
    ]
