import pytest

import nptn_jax


@pytest.mark.slow
def test_the_demo_finds_the_turns_and_shows_their_gain(tmp_path):
    report = nptn_jax.demo(tmp_path)
    assert [row["num_filters"] for row in report.rows] == [612, 612]
    assert "rotation: any angle" in report.markdown
    assert "flip: no" in report.markdown
    found, plain = (nptn_jax.load_run(tmp_path / "found" / name) for name in ("run", "plain"))
    assert found.result["test_error"] < 0.7 * plain.result["test_error"]
