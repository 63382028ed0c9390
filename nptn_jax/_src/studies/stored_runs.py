"""Finds a study's runs in its workdir by what they are, whatever their folders are called."""

import contextlib
import glob
import hashlib
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from nptn_jax._src import hosts
from nptn_jax._src.errors import InputError
from nptn_jax._src.runs import workdir
from nptn_jax._src.runs.spec import RunSpec, changed_checksums, differences, differing_settings
from nptn_jax._src.studies.plan import PlannedRun


class StoredRuns:
    """Only the first host reads the workdir."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _named(self, name: str) -> Iterator[tuple[Path, RunSpec]]:
        for path in sorted(self._folder.glob(f"{glob.escape(name)}-*")):
            with contextlib.suppress(InputError):  # The report names a damaged record.
                if spec := workdir.read_spec(path):
                    yield path, spec

    def earlier_defaults(
        self, run: PlannedRun, spec: RunSpec, given: Collection[str]
    ) -> list[dict[str, Any]]:
        """Settings with which `spec` may be a stored run, whose defaults have changed since.

        There are none if `spec` itself is stored. Settings that were `given` never yield.
        """
        # Migration adds options beside the given ones, so those are compared afterwards.
        fixed = {name for name in given if not name.endswith("_options")}

        def find() -> str:
            found = []
            for _, other in self._named(run.name):
                if not differences(other, spec):
                    return "[]"
                changed = differing_settings(other, spec)
                if changed and set(changed) <= set(other.earlier_defaults) - fixed:
                    found.append({name: getattr(other.config, name) for name in changed})
            return json.dumps(found)

        return json.loads(hosts.on_first_host(find))

    def holds(self, run: PlannedRun, spec: RunSpec) -> bool:
        return hosts.on_first_host(
            lambda: any(not differences(other, spec) for _, other in self._named(run.name))
        )

    def folder_for(self, run: PlannedRun, spec: RunSpec) -> tuple[Path, bool]:
        """The run's folder, old or new; and whether a run of other code or weights has its name."""

        def find() -> list[object]:
            stored = list(self._named(run.name))
            same = [path.name for path, other in stored if not differences(other, spec)]
            text = json.dumps(spec.record(), sort_keys=True).encode()
            name = same[0] if same else f"{run.name}-{hashlib.sha256(text).hexdigest()[:8]}"
            return [name, any(changed_checksums(other, spec) for _, other in stored)]

        name, shares_name_with_other_code = hosts.on_first_host(find)
        return self._folder / name, shares_name_with_other_code
