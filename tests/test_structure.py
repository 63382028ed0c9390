"""The package's parts import only from those above them, as docs/contributing.md lists them."""

import re

from tests.helpers import ROOT

SOURCE = ROOT / "nptn_jax" / "_src"


def test_each_part_imports_only_from_those_above_it():
    table = re.findall(
        r"^\| `(\w+)/` \|", (ROOT / "docs/contributing.md").read_text(), re.MULTILINE
    )
    assert sorted(table) == sorted(path.parent.name for path in SOURCE.glob("*/__init__.py"))
    upward = []
    for path in SOURCE.rglob("*.py"):
        part = path.relative_to(SOURCE).parts[0]
        allowed = table[: table.index(part) + 1] if part in table else []
        imported = set(
            re.findall(r"^\s*from nptn_jax\._src\.(\w+)", path.read_text(), re.MULTILINE)
        )
        upward += [(path.name, name) for name in imported if name in table and name not in allowed]
    assert upward == []
