"""How runs are carried out. None of these options changes a result."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.launch import tensorboard
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.workdir import Row

Callback = Callable[[Row, Run], object]
MAX_TOGETHER = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """`train` and `run_study` describe these."""

    checkpoint_seconds: float = 60.0
    progress: bool = True
    profile: bool = False
    tensorboard: bool = False
    callback: Callback | None = None
    together: int | None = None

    def __post_init__(self) -> None:
        if self.tensorboard:
            tensorboard.check_installed()
        if not self.checkpoint_seconds >= 0:
            raise InputError(
                f"checkpoint_seconds must be at least 0, got {self.checkpoint_seconds}"
            )
        if self.callback is not None and not callable(self.callback):
            raise InputError(f"callback must be a function, got {self.callback!r}")
        if self.together is not None:
            check_count("together", self.together, 1, MAX_TOGETHER)


class Assignment(NamedTuple):
    """A job, the folder to train it in, and what its record says of its place in a study."""

    folder: Path
    job: Job
    study: dict[str, Any] | None = None
