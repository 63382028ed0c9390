"""Writes each epoch's metrics as TensorBoard scalars."""

import importlib.util
from pathlib import Path

from nptn_jax._src.errors import InputError
from nptn_jax._src.runs.workdir import Row
from nptn_jax._src.scoring.metrics import METRICS


def check_installed() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise InputError('tensorboard needs its extra: pip install ".[tensorboard]"')


class Scalars:
    """The events of one run. Its `history` replaces all that was logged before."""

    def __init__(self, workdir: Path, history: list[Row]) -> None:
        import tensorboardX

        self._events = tensorboardX.SummaryWriter(str(workdir / "tensorboard"), purge_step=0)
        for row in history:
            self.log(row)

    def log(self, row: Row) -> None:
        for name in sorted(row.keys() - {"epoch", "step"}):
            part, _, measure = name.partition("_")
            tag = f"{measure}/{part}" if measure in METRICS else name
            self._events.add_scalar(tag, row[name], row["epoch"])
        self._events.flush()

    def close(self) -> None:
        self._events.close()
