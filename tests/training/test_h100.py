"""Every model's training step compiles for H100s, and by default takes the kernel there."""

import pytest

from nptn_jax._src import names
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
# These four are slow to compile, and the test of the studies' cohorts compiles them already.
NOT_IN_A_COHORT = [
    m for m in MODEL_FAMILIES if m not in ("eth80", "capsnet", "resnet18", "small_resnet")
]
WITH_NPTN = [*LAYERED_MODELS, "small_resnet"]


@pytest.mark.slow
@needs_cuda_extra
@pytest.mark.parametrize(("count", "models"), [(1, ["two_layer"]), (4, NOT_IN_A_COHORT)])
def test_every_models_step_compiles_for_h100s(count, models):
    options = {"JAX_PLATFORMS": "cpu", "NPTN_CUDA_ARCH": 90, "JAX_DISABLE_MOST_OPTIMIZATIONS": 0}
    out, _ = finish(start("-c", COMPILE, count, *models, **options))
    assert out.splitlines() == [
        f"{model} {model in WITH_NPTN} {model in WITH_NPTN} {count > 1} False" for model in models
    ]


COHORTS = """
import nptn_jax
from nptn_jax._src.benchmark import steps
from nptn_jax._src.ops import dispatch
from nptn_jax._src.studies import catalog, plan
from nptn_jax._src.training import cohort
from tests import h100
for study in catalog.builtin():
    baseline = study.name in ("mnist_rotation", "real_images")
    variant = study.baseline if baseline else list(study.variants)[-1]
    run = plan.plan(study, preset="paper", variants=[variant])[0 if baseline else -1]
    of_data = {"pretrained", "train_examples", "draw", "split", "validation_fraction"}
    settings = {name: value for name, value in run.settings.items() if name not in of_data}
    if settings["dataset"] not in ("mnist", "eth80"):  # Only the images' shape matters.
        settings["dataset"] = "mnist" if "mnist" in settings["dataset"] else "cifar10"
    config = nptn_jax.Config(**settings)
    lowered = steps.trace(config, h100.devices(2), members=6).lower()
    compiled = lowered.compile()
    planned = compiled.memory_analysis().temp_size_in_bytes
    allowed = 3 * cohort.member_bytes(steps.on_noise(config)[0])
    routines = "+".join(dispatch.implementations_in(lowered))
    print(study.name, routines, compiled.as_text().count(" all-reduce-start("), planned, allowed)
"""


@pytest.mark.slow
@needs_cuda_extra
def test_each_builtin_studys_cohort_compiles_for_h100s_within_its_memory():
    options = {"JAX_PLATFORMS": "cpu", "NPTN_CUDA_ARCH": 90, "JAX_DISABLE_MOST_OPTIMIZATIONS": 0}
    out, _ = finish(start("-c", COHORTS, **options), timeout=1200)
    rows = [line.split(" ") for line in out.splitlines()]
    assert [row[0] for row in rows] == list(names.STUDIES)
    for _, routines, reductions, planned, allowed in rows:
        assert routines == "cuda_tf32"  # also for the ConvNets
        assert int(reductions) <= 1  # Devices exchange only the request to stop.
        assert int(planned) <= int(allowed)
