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
    """Looks up the runs in a study's workdir. Only the first host reads it."""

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
        """Returns the old defaults under which `spec` may match a stored run, one dict for each.

        A default may have changed since a run was stored. The list is empty if `spec` itself is
        stored. Settings that were `given` are never replaced.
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

    def folder_for(self, run: PlannedRun, spec: RunSpec) -> Path:
        """Returns the folder that holds this run, or else a new one for it."""

        def find() -> str:
            for path, other in self._named(run.name):
                if not differences(other, spec):
                    return path.name
            text = json.dumps(spec.record(), sort_keys=True).encode()
            return f"{run.name}-{hashlib.sha256(text).hexdigest()[:8]}"

        return self._folder / hosts.on_first_host(find)

    def has_namesake_of_other_code(self, run: PlannedRun, spec: RunSpec) -> bool:
        """Says whether a stored run of this name has other code or other first weights."""
        return hosts.on_first_host(
            lambda: any(changed_checksums(other, spec) for _, other in self._named(run.name))
        )
