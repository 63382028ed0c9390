"""Downloads the files of the built-in datasets."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from nptn_jax._src import files
from nptn_jax._src.data.sources import MAX_FILE_BYTES
from nptn_jax._src.errors import InputError

PAUSES = (0, 1, 0, 4, 0, 10)  # seconds before each attempt, while none brings anything
_TIMEOUT_SECONDS = 30


@dataclasses.dataclass(frozen=True)
class Download:
    url: str
    checksum: str
    mirrors: tuple[str, ...] = ()  # of the same bytes

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[1]


def instructions(dataset: str, downloads: Iterable[Download], root: Path) -> str:
    urls = "".join(f"\n  {' or '.join([item.url, *item.mirrors])}" for item in downloads)
    return f"Put these files into {root / dataset}, or name their folder with --data_dir:{urls}"


def _continue(url: str, partial: Path) -> None:
    """Appends the rest of the file."""
    import requests

    headers = {"Range": f"bytes={partial.stat().st_size}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if response.status_code == 416:  # There is no rest.
            return
        response.raise_for_status()
        with partial.open("ab" if response.status_code == 206 else "wb") as file:
            total = file.tell() + int(response.headers.get("Content-Length", 0))
            look: dict[str, Any] = {"unit": "B", "unit_scale": True, "leave": False}
            with tqdm(desc=partial.stem, initial=file.tell(), total=total, **look) as bar:
                for chunk in response.iter_content(2**14):
                    bar.update(file.write(chunk))
                    if file.tell() > MAX_FILE_BYTES:
                        return  # Its checksum will refuse it.


def _fetch(urls: Sequence[str], partial: Path, _: str, output: str, __: Any) -> None:
    """A downloader for pooch, whose own starts afresh. After a failure the next URL goes on."""
    partial.touch()
    attempt = fruitless = most = 0
    while True:
        time.sleep(PAUSES[fruitless])
        try:
            _continue(urls[attempt % len(urls)], partial)
            break
        except OSError:
            size = partial.stat().st_size
            attempt, fruitless, most = (
                attempt + 1,
                0 if size > most else fruitless + 1,
                max(most, size),
            )
            if fruitless == len(PAUSES):
                raise
    partial.replace(output)


def _retrieve(item: Download, folder: Path) -> None:
    import pooch

    urls = [item.url, *item.mirrors]
    while True:
        fetch = functools.partial(_fetch, urls, folder / f"{item.name}.part")
        try:
            pooch.retrieve(item.url, item.checksum, item.name, folder, downloader=fetch)
            return
        except ValueError:  # The checksum is wrong.
            if not (urls := urls[1:]):
                raise


def download(dataset: str, downloads: list[Download]) -> Path:
    """Fetches what the cache lacks, and returns a folder to use as `data_dir`."""
    root = files.cache_dir() / "data"
    folder = root / dataset
    for item in downloads:
        with files.writing_to_cache(), contextlib.ExitStack() as held:
            if not (folder / item.name).exists():  # A full cache may be read-only.
                folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(files.lock(folder / ".lock"))
            try:
                _retrieve(item, folder)
            except (OSError, ValueError) as error:
                advice = instructions(dataset, downloads, root)
                raise InputError(f"could not download {item.name}: {error}\n{advice}") from error
    return root
