"""Commands keep their compiled programs, and the library leaves JAX's settings alone."""

import jax
import pytest

from nptn_jax._src import hosts
from nptn_jax._src.cli import commands, compilation_cache


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NPTN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compilation_cache, "_LEAST_SECONDS", 0)
    own = {"jax_compilation_cache_dir": jax.config.jax_compilation_cache_dir}
    compilation_cache._apply({"jax_compilation_cache_dir": None})
    yield tmp_path / "programs"
    compilation_cache._apply(own)


def command(*factors):
    with compilation_cache.in_use():
        return [int(jax.jit(lambda x, n=n: n * x)(2)) for n in factors]


def test_programs_are_kept_within_a_bound_and_by_processor(cache, monkeypatch):
    command(3)
    (entry,) = cache.glob("*/*-cache")
    command(3)
    assert list(cache.glob("*/*-cache")) == [entry]
    assert jax.config.jax_compilation_cache_dir is None
    monkeypatch.setattr(compilation_cache, "MAX_BYTES", int(2.5 * entry.stat().st_size))
    command(4, 5, 6)
    assert len(list(cache.glob("*/*-cache"))) == 2
    monkeypatch.setattr(compilation_cache.platform, "machine", lambda: "another")
    command(6)
    assert len(list(cache.iterdir())) == 2


def test_what_a_killed_job_left_is_replaced(cache):
    command(3)
    (entry,), (time,) = cache.glob("*/*-cache"), cache.glob("*/*-atime")
    entry.write_bytes(entry.read_bytes()[:100])
    time.unlink()
    assert command(3) == [6]
    assert entry.stat().st_size > 100


def test_a_users_own_cache_is_kept_and_one_that_cannot_be_written_is_no_error(cache, tmp_path):
    cache.write_text("a file in the way")
    assert command(3) == [6]
    cache.unlink()
    jax.config.update("jax_compilation_cache_dir", own := str(tmp_path / "own"))
    with compilation_cache.in_use():
        assert jax.config.jax_compilation_cache_dir == own
    assert not cache.exists()


def test_several_hosts_use_no_cache(cache, monkeypatch):
    monkeypatch.setattr(hosts, "join_hosts", lambda *_: None)
    with compilation_cache.in_use():
        commands._join_hosts({flag.name: True for flag in commands._HOSTS})
        assert jax.config.jax_compilation_cache_dir is None
