"""The GPU verdict that a run follows: the same on all its hosts, and in all its sittings."""

from pathlib import Path
from typing import Any

import numpy as np
from jax.experimental import multihost_utils

from nptn_jax._src import files
from nptn_jax._src.ops import cuda, verdicts
from nptn_jax._src.training import parallel

FILE = "verdict.json"


def agreed(folder: Path) -> verdicts.Verdict | None:
    """The run's own, unless the GPU or the software has changed since. None without a GPU."""
    if not verdicts.gpu():
        return None

    def choose() -> dict[str, Any]:
        own = files.read_record(folder / FILE, ["key"]) if (folder / FILE).exists() else {}
        with files.damaged(folder / FILE):
            kept = own.get("key") == verdicts.key()
            return _record(verdicts.Verdict.from_record(own) if kept else verdicts.current())

    record = parallel.on_first_host(choose)
    verdict = verdicts.Verdict.from_record(record)
    needs_kernel = any(routine in verdicts.KERNELS for routine in verdict.narrow + verdict.wide)
    usable = record["key"] == verdicts.key() and not (needs_kernel and cuda.why_unavailable())
    return (
        verdict if np.all(multihost_utils.process_allgather(np.array(usable))) else verdicts.PLAIN
    )


def _record(verdict: verdicts.Verdict) -> dict[str, Any]:
    return {"key": verdicts.key(), "narrow": list(verdict.narrow), "wide": list(verdict.wide)}


def keep(folder: Path, verdict: verdicts.Verdict | None) -> None:
    if verdict is not None:
        files.write_record(folder / FILE, _record(verdict))
