"""Which edits make a user's code other code."""

import importlib
import sys

import pytest

from nptn_jax._src.models.code_checksum import code_checksum

FILES = {
    "my_helpers": """
import jax
SLOPE = 0.1

@jax.jit
def activate(x):
    return jax.nn.leaky_relu(x, SLOPE)

def unused():
    return 1
""",
    "my_late": "def late(x):\n    return x + 2\n",
    "my_net": """
from flax import linen as nn
import my_helpers

SIZES = {"width": 8}
CALLS = []
START = nn.initializers.normal(0.5)

class Block(nn.Module):
    factor: float = 3.0

    def __call__(self, x):
        return self.factor * x  # scales

Checkpointed = nn.remat(Block)

class Net(nn.Module):
    @property
    def offset(self):
        return 4

    @nn.compact
    def __call__(self, x):
        'A docstring.'
        from my_late import late
        CALLS.append(x)
        x = nn.Dense(SIZES["width"], kernel_init=START)(x)
        return late(my_helpers.activate(Checkpointed()(x))) + self.offset
""",
}


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old="", new=""):
        for name, text in FILES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module("my_net").Net

    yield load
    for name in FILES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("leaky_relu", "elu", True),
        ("0.1", "0.25", True),
        ("x + 2", "x - 2.5", True),
        (": 8", ": 16", True),
        ("normal(0.5)", "normal(0.75)", True),
        ("= 3.0", "= 3.25", True),
        ("factor * x", "factor ** x", True),
        ("return 4", "return 40", True),
        ("# scales", "# multiplies\n", False),
        ("A docstring", "Other words", False),
        ("return 1", "return 12", False),
        ("CALLS = []", "CALLS = [1]", False),
    ],
)
def test_only_edits_to_what_runs_count(old, new, matters, net):
    before = code_checksum(net(), {})
    assert (code_checksum(net(old, new), {}) != before) == matters


def test_code_that_was_not_reloaded_is_not_taken_for_its_edited_file(net):
    stale, fresh = net(), net("return 4", "return 40")
    assert code_checksum(stale, {}) != code_checksum(fresh, {})
