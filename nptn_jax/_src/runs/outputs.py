"""Writes reports and figures, and never over a file that is the user's."""

import contextlib
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nptn_jax._src import files
from nptn_jax._src.errors import InputError
from nptn_jax._src.runs import migrate

_LIST = ".nptn_outputs.json"  # the checksums of what was written into a folder


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _written(folder: Path, names: Iterable[str]) -> dict[str, list[str]]:
    if (folder / _LIST).exists():
        with files.damaged(folder / _LIST):
            return dict(files.read_record(folder / _LIST)["files"])
    present = [name for name in names if (folder / name).is_file()]
    inherited = present if migrate.wrote_outputs(folder) else []
    return {name: [_checksum((folder / name).read_bytes())] for name in inherited}


def check(folder: Path, names: Iterable[str]) -> dict[str, list[str]]:
    """Refuses if one of these files is there, and is not as we wrote it. Returns our checksums."""
    names = list(names)
    written = _written(folder, names)
    for path in (folder / name for name in names if (folder / name).exists()):
        if not path.is_file() or _checksum(path.read_bytes()) not in written.get(path.name, ()):
            cause = "has been edited" if path.name in written else "was not written by nptn_jax"
            raise InputError(
                f"{path} {cause}, and would be lost; move it, or choose another folder"
            )
    return written


def write(folder: Path, texts: Mapping[str, str], figures: Mapping[str, Any]) -> None:
    """All or none of these files. A figure's name may lack a suffix, for a PNG and a PDF."""
    from nptn_jax._src.figures import style

    contents = {name: text.encode(errors="surrogateescape") for name, text in texts.items()}
    for name, figure in figures.items():
        for file in [name] if name.endswith(".png") else [f"{name}.png", f"{name}.pdf"]:
            contents[file] = style.encoded(figure, file[-3:])
    written = check(folder, contents)
    for name, content in contents.items():  # The old checksum stays, in case we are stopped.
        old = [_checksum((folder / name).read_bytes())] if (folder / name).exists() else []
        written[name] = [*old, _checksum(content)]
    folder.mkdir(parents=True, exist_ok=True)
    files.write_record(folder / _LIST, {"files": written})
    for name, content in contents.items():
        with files.atomic(folder / name) as scratch:
            scratch.write_bytes(content)


def check_record_path(path: Path, key: str) -> None:
    """Refuses to replace anything but one of our records that has `key`."""
    if path.exists():
        with contextlib.suppress(InputError, OSError):
            files.read_record(path, [key])
            return
        raise InputError(f"{path} is not such a record, and would be lost; choose another output")
    path.parent.mkdir(parents=True, exist_ok=True)
