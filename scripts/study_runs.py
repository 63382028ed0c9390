"""Opens a study's run folders for the scripts that average over seeds."""

import collections
import sys
from collections.abc import Iterable

import nptn_jax


def by_variant(folders: Iterable[str]) -> dict[str, list[nptn_jax.Run]]:
    runs = collections.defaultdict(list)
    for folder in folders:
        run = nptn_jax.load_run(folder)
        if run.result is None or "study" not in run.result:
            sys.exit(f"{folder} is not a finished run of a study")
        runs[run.result["study"]["variant"]].append(run)
    return runs
