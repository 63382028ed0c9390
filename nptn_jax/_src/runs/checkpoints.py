"""Checkpoints, by Orbax. One holds the whole state as named host arrays, and a JSON record.

Host arrays fit any number of devices. Only the first host saves and restores.
"""

import contextlib
import hashlib
import logging
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nptn_jax._src.errors import InputError, NptnError
from nptn_jax._src.files import FORMAT_VERSION, check_format

Arrays = dict[str, np.ndarray]
_RECORD_BYTES = 2**20  # room for all of a checkpoint but its arrays


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def to_arrays(tree: Any) -> Arrays:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def from_arrays(arrays: Arrays, like: Any, source: Path) -> Any:
    """The arrays in the structure of `like`, whose shapes they must have."""

    def lookup(path: Any, leaf: Any) -> np.ndarray:
        array = arrays.get(_name(path))
        if array is None or array.shape != leaf.shape:
            raise InputError(
                f"{source} does not fit its config: no {_name(path)} of shape {leaf.shape}"
            )
        return array

    return jax.tree.map_with_path(lookup, like)


def digest(arrays: Arrays) -> str:
    result = hashlib.sha256()
    for name in sorted(arrays):
        result.update(name.encode() + arrays[name].tobytes())
    return result.hexdigest()


def numbers(folder: Path) -> list[int]:
    """Of the checkpoints, newest first. A user's own files and folders are not among them."""
    named = [path for path in folder.glob("*") if re.fullmatch("[1-9][0-9]*", path.name)]
    ours = (path for path in named if (path / "state").is_dir() or (path / "record").is_dir())
    return sorted((int(path.name) for path in ours), reverse=True)


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """Orbax reads its own path as a pattern, so it reaches such a folder through a link."""
    if not re.search(r"[][*?{}\\]", "".join(folder.parts[1:])):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch) / "checkpoints"
        link.symlink_to(folder, target_is_directory=True)
        yield link


@contextlib.contextmanager
def _manager(folder: Path) -> Iterator[Any]:
    import orbax.checkpoint as ocp

    alone = ocp.options.MultiprocessingOptions(
        primary_host=jax.process_index(), active_processes={jax.process_index()}
    )
    options = ocp.CheckpointManagerOptions(
        create=False,
        enable_async_checkpointing=False,
        multiprocessing_options=alone,
    )
    with _plainly_named(folder) as path, ocp.CheckpointManager(path, options=options) as manager:
        manager.reached_preemption = lambda step: False  # Orbax 0.11 asks a service that is off.
        yield manager


def _check_room(folder: Path, arrays: Arrays) -> None:
    """Fails as the save would, but quietly: inside Orbax, each array prints a traceback."""
    with tempfile.TemporaryFile(dir=folder) as trial:
        trial.write(bytes(_RECORD_BYTES))
        for array in arrays.values():
            trial.write(array.tobytes())


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """Orbax logs each error with its traceback, and then raises it too."""
    logger = logging.getLogger("absl")
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def save(folder: Path, arrays: Arrays, record: dict[str, Any]) -> None:
    """Adds a checkpoint, reads it back, and only then removes all but the newest two."""
    import orbax.checkpoint as ocp

    record = {"format_version": FORMAT_VERSION, "sha256": digest(arrays), **record}
    items = ocp.args.Composite(
        state=ocp.args.StandardSave(arrays), record=ocp.args.JsonSave(record)
    )
    try:
        folder.mkdir(exist_ok=True)
        number = 1 + max((int(p.name) for p in folder.iterdir() if p.name.isdecimal()), default=0)
        _check_room(folder, arrays)
        with _without_logs(), _manager(folder) as manager:
            manager.save(number, args=items, force=True)
        _read(folder, number)
    except Exception as error:  # Orbax and TensorStore raise many types.
        raise NptnError(
            f"could not save a checkpoint in {folder}; the last good one is kept. Free some space, "
            f"and run the same command again. ({str(error)[:300]})"
        ) from error
    unfinished = folder.glob(f"[0-9]*{ocp.utils.TMP_DIR_SUFFIX}*")
    for path in [*unfinished, *(folder / str(old) for old in numbers(folder)[2:])]:
        shutil.rmtree(path, ignore_errors=True)


def _read(folder: Path, number: int) -> tuple[Arrays, dict[str, Any]]:
    import orbax.checkpoint as ocp

    with _manager(folder) as manager:

        def item(name: str, reader: Any) -> Any:
            return manager.restore(number, args=ocp.args.Composite(**{name: reader}))[name]

        record = item("record", ocp.args.JsonRestore())
        check_format(record, folder / str(number))
        state = item("state", ocp.args.StandardRestore())
    arrays = {name: np.asarray(array) for name, array in state.items()}
    if digest(arrays) != record["sha256"]:
        raise ValueError("its arrays do not match their checksum")
    history, seconds = list(map(dict, record["history"])), float(record["train_seconds"])
    return arrays, {"history": history, "train_seconds": seconds}


def restore(folder: Path) -> tuple[Arrays, dict[str, Any]] | None:
    """The newest checkpoint that is whole, or None if none was ever saved."""
    saved = numbers(folder)
    for number in saved:
        try:
            return _read(folder, number)
        except InputError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many types for damaged files.
            message = f"skipping the damaged checkpoint {folder / str(number)}: {str(error)[:200]}"
            warnings.warn(message, stacklevel=2)
    if saved:
        raise InputError(
            f"every checkpoint in {folder} is damaged; delete that folder to start again"
        )
    return None
