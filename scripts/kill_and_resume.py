"""Kills a run with SIGKILL at random moments, and checks that it ends as if left alone.

    python -m scripts.kill_and_resume --kills=20

Every second kill waits for a checkpoint to be half written.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from nptn_jax._src.runs import checkpoints


def _start(folder: Path, epochs: int, checkpoint_seconds: float) -> "subprocess.Popen[bytes]":
    settings = f"--epochs={epochs} --max_examples=512 --batch_size=32 --rotation=90 --channels=4"
    command = [sys.executable, "-m", "nptn_jax", "train", f"--workdir={folder}", *settings.split()]
    command += [f"--checkpoint_seconds={checkpoint_seconds}", "--noprogress"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def _saves(folder: Path, finished: bool) -> set[Path]:
    return {path for path in folder.glob("checkpoints/*") if path.name.isdecimal() == finished}


def _wait_for(condition: Callable[[], object], process: "subprocess.Popen[bytes]") -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"The run ended by itself, with status {process.returncode}.")
        time.sleep(0.001)


def _kill_once(folder: Path, epochs: int, in_a_save: bool, delay: float) -> bool:
    """Returns whether the kill cut a save short."""
    before, process = _saves(folder, True), _start(folder, epochs, 0.05)
    try:
        _wait_for(lambda: _saves(folder, True) - before, process)
        time.sleep(delay)
        if in_a_save:
            _wait_for(lambda: _saves(folder, False), process)
            time.sleep(delay / 30)
    finally:
        process.kill()
        process.wait()
    return bool(_saves(folder, False))


def _outcome(folder: Path, epochs: int) -> tuple[str, str]:
    """Finishes the run. Returns its metrics, and a digest of its weights and optimiser."""
    if _start(folder, epochs, 60).wait():
        sys.exit("The run failed.")
    saved = checkpoints.restore(folder / "checkpoints")
    assert saved
    return (folder / "metrics.jsonl").read_text(), checkpoints.digest(saved[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills, delays = parser.parse_args().kills, random.Random(0)
    epochs = 10 * kills
    with tempfile.TemporaryDirectory() as scratch:
        alone, killed = Path(scratch, "alone"), Path(scratch, "killed")
        cut = sum(_kill_once(killed, epochs, i % 2 == 1, delays.random()) for i in range(kills))
        if _outcome(killed, epochs) != _outcome(alone, epochs):
            sys.exit("The killed run differs from the one left alone.")
    print(f"After {kills} kills, {cut} of them inside a save, the run ended bit-identical.")


if __name__ == "__main__":
    main()
