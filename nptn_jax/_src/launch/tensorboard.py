"""Each epoch's metrics as TensorBoard scalars."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nptn_jax._src.errors import InputError
from nptn_jax._src.runs.evaluator import METRICS

Row = dict[str, Any]


def check_installed() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise InputError('tensorboard needs its extra: pip install ".[tensorboard]"')


@contextlib.contextmanager
def writer(workdir: Path, history: list[Row]) -> Iterator[Callable[[Row], None]]:
    """Yields the function that logs a row. `history` replaces all that was logged before."""
    import tensorboardX

    with tensorboardX.SummaryWriter(str(workdir / "tensorboard"), purge_step=0) as events:

        def log(row: Row) -> None:
            for name in sorted(row.keys() - {"epoch", "step"}):
                part, _, measure = name.partition("_")
                tag = f"{measure}/{part}" if measure in METRICS else name
                events.add_scalar(tag, row[name], row["epoch"])
            events.flush()

        for row in history:
            log(row)
        yield log
