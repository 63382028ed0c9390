"""The short check before a GPU's first training. It runs in a child, which may crash or hang."""

import contextlib
import os
import subprocess
import sys
import tempfile

import jax
import psutil

from nptn_jax._src import files
from nptn_jax._src.benchmark import agreement, routines, shapes
from nptn_jax._src.errors import InputError
from nptn_jax._src.ops import verdicts

SECONDS = 420  # Building the kernel takes about one minute of these.
COMMAND = [sys.executable, "-m", __name__]
_CASES = ("5x5, G = 3", "7x7, stride 2, G = 2", "3x3, G = 17")
_TIMED = ("cifar2", "wide")


def short_check() -> None:
    """Stores a verdict. If any value is wrong, it stores none and exits with the reason."""
    names, _ = routines.on_this_machine()
    for name in names:
        for case in _CASES:
            values = agreement.values_for(name)[0]
            if not agreement.compare(name, agreement.CASES[case], values)["passed"]:
                sys.exit(f"{name} gave wrong values")
    times = routines.timed({case: shapes.MAIN[case] for case in _TIMED}, names, repeats=3)
    routines.store(routines.ranked(times, names))


def _why_the_child_failed() -> str | None:
    device = getattr(jax.local_devices()[0], "local_hardware_id", None) or 0
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = subprocess.Popen(
            [*COMMAND, str(device)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | environment,
        )
        try:
            status = child.wait(SECONDS)
        except subprocess.TimeoutExpired:
            return f"it took more than {SECONDS} seconds"
        finally:
            if child.poll() is None:
                for process in [*psutil.Process(child.pid).children(recursive=True), child]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
        output.seek(0)
        last = ["", *output.read().strip().splitlines()][-1][:200]
    if status == 0 and verdicts.stored():
        return None
    return f"it crashed with signal {-status}" if status < 0 else last or f"status {status}"


def ensure_verdict() -> None:
    """Does nothing without a GPU, or where there is a verdict. A failure is stored as one too."""
    if not verdicts.gpu() or verdicts.stored():
        return
    try:
        verdicts.path().parent.mkdir(parents=True, exist_ok=True)
        with files.lock(verdicts.path().with_suffix(".lock")):
            if verdicts.stored():  # Another job has just made it.
                return
            print(
                f"Checking the {verdicts.gpu()}, once. That takes a few minutes.", file=sys.stderr
            )
            if failure := _why_the_child_failed():
                routines.store(verdicts.PLAIN, failure)
    except (OSError, InputError) as error:  # The cache cannot be written.
        failure = str(error)
    if failure:
        print(
            f"Using plain JAX: the GPU's check failed ({failure}). `nptn check` tries again.",
            file=sys.stderr,
        )


if __name__ == "__main__":
    jax.config.update("jax_cuda_visible_devices", sys.argv[1])  # Others may be other jobs'.
    short_check()
