"""Finds a study's runs in its workdir by what they are, whatever their folders are called."""

import contextlib
import glob
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from nptn_jax._src import files
from nptn_jax._src.errors import InputError
from nptn_jax._src.runs import workdir
from nptn_jax._src.runs.spec import RunSpec, differences
from nptn_jax._src.studies.plan import PlannedRun
from nptn_jax._src.training import parallel


class StoredRuns:
    """Only the first host reads the workdir."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _named(self, name: str) -> Iterator[tuple[Path, RunSpec]]:
        for path in sorted(self._folder.glob(f"{glob.escape(name)}-*")):
            with contextlib.suppress(InputError):  # The report names a damaged record.
                if spec := workdir.read_spec(path):
                    yield path, spec

    def first_format(self, planned: Sequence[PlannedRun]) -> int:
        """An earlier one, if the study began in it with these seeds: it ends as it began.

        With other seeds it is a new experiment, and gets today's defaults.
        """

        def find() -> int:
            earliest = files.FORMAT_VERSION
            for name, seeds in {run.name: run.seeds for run in planned}.items():
                for path, spec in self._named(name):
                    if spec.first_format < files.FORMAT_VERSION:
                        place = (workdir.read_result(path) or {}).get("study", {})
                        if place.get("seeds", seeds) != seeds:
                            return files.FORMAT_VERSION
                        earliest = spec.first_format
            return earliest

        return parallel.on_first_host(find)

    def folder_for(self, run: PlannedRun, spec: RunSpec) -> tuple[Path, bool]:
        """The run's folder, old or new; and whether a run of other code or weights has its name."""

        def find() -> list[object]:
            stored = list(self._named(run.name))
            same = [path.name for path, other in stored if not differences(other, spec)]
            text = json.dumps(spec.record(), sort_keys=True).encode()
            name = same[0] if same else f"{run.name}-{hashlib.sha256(text).hexdigest()[:8]}"
            return [name, any(other.checksums != spec.checksums for _, other in stored)]

        name, has_rival = parallel.on_first_host(find)
        return self._folder / name, has_rival
