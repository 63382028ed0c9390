"""Progress: a bar in a terminal or a notebook, and a line now and then in a log."""

import sys
from typing import Any

from tqdm.auto import tqdm

_IN_A_LOG = {
    "delay": 10,
    "mininterval": 10,
    "bar_format": "{desc}: {n_fmt} of {total_fmt}, {elapsed} so far, {remaining} to go{postfix}\n",
}


def bar(items: Any, title: str, **options: Any) -> Any:
    """`options` are tqdm's."""
    is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
    look = {"delay": 1, "mininterval": 0.5} if is_live else _IN_A_LOG
    return tqdm(items, title, leave=False, miniters=1, **look, **options)
