import pytest

import nptn_jax
from tests.helpers import finish, start


@pytest.mark.slow
def test_the_demo_finds_the_turns_and_shows_their_gain(tmp_path):
    as_a_user = {"JAX_DISABLE_MOST_OPTIMIZATIONS": 0, "JAX_NUM_CPU_DEVICES": 1, "XLA_FLAGS": ""}
    demo = start("-m", "nptn_jax", "demo", f"--workdir={tmp_path}", **as_a_user)
    printed, _ = finish(demo, timeout=900)
    assert "rotation: any angle" in printed
    assert "the symmetry **c4**" in printed
    runs = [
        nptn_jax.load_run(tmp_path / name) for name in ("nptn", "conv", "found/run", "found/plain")
    ]
    nptn, conv, found, plain = (run.result for run in runs)
    assert nptn["num_filters"] == conv["num_filters"]
    assert found["test_error"] < 0.7 * plain["test_error"]
