"""Rebuilds the tables of docs/performance.md from the records in experiments/benchmarks.

    python -m scripts.publish_performance

A table follows a line such as `<!-- layer in cpu-jax-0.12.1.json -->`.
"""

import re
from pathlib import Path

from nptn_jax._src import files
from nptn_jax._src.benchmark import render

ROOT = Path(__file__).parent.parent
RECORDS, PAGE = ROOT / "experiments" / "benchmarks", ROOT / "docs" / "performance.md"


def page_text() -> str:
    def with_table(found: re.Match[str]) -> str:
        return f"{found[1]}\n\n{render.table(files.read_record(RECORDS / found[3]), found[2])}"

    marked = r"(<!-- (\w+) in (\S+) -->)\n(?:\n(?:\|.*\n)+)?"
    return re.sub(marked, with_table, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    files.write_text(PAGE, page_text())
