import shutil

import pytest

import nptn_jax
from tests.helpers import TINY, TINY_DINOV2


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run that tests only read."""
    return nptn_jax.train(tmp_path_factory.mktemp("tiny"), progress=False, **TINY)


@pytest.fixture
def run_copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.workdir, tmp_path / "run")


@pytest.fixture
def nptn(capsys):
    """Runs the command in this process, and returns what it printed."""
    from nptn_jax.cli import main

    def run(*arguments, status=0):
        returned = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture
def tiny_hub(monkeypatch):
    """Every name on the model hub gives a tiny DINOv2."""
    monkeypatch.setattr(
        "nptn_jax._src.recipes.pretrained._from_the_hub", lambda _, name: TINY_DINOV2 / name
    )
