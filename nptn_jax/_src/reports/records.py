"""Reads the result records below a folder."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nptn_jax._src import files, names, references
from nptn_jax._src.config import ResolvedConfig
from nptn_jax._src.errors import InputError, check_choice, check_count, check_number
from nptn_jax._src.runs import workdir
from nptn_jax._src.runs.spec import stored_config
from nptn_jax._src.studies import catalog
from nptn_jax._src.studies.study import Study, cell_settings, score


@dataclasses.dataclass(frozen=True)
class StudyPosition:
    """Says where a run stands in its study. studies/sweep.py writes it into the run's result."""

    variant: str
    condition: str
    seeds: int
    overrides: Mapping[str, Any]
    tuned: Mapping[str, Any]
    defined_at: float = 0.0
    cut_short: bool = False  # Whether the run is a tuning trial with fewer epochs or images.


NO_OVERRIDES = {"smoke": False, "epochs": None, "dtype": "float32", "reduction": None}


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """Holds one finished run's result record. `study` is None for a run of `train`."""

    path: Path
    result: Mapping[str, Any]
    config: ResolvedConfig
    study: Study | None = None
    position: StudyPosition = StudyPosition("", "", 1, NO_OVERRIDES, {})


def _record(path: Path, result: workdir.Result) -> Record:
    config = stored_config(result["config"])
    workdir.check_scores(result)
    if not isinstance(result["data_checksum"], str) or not isinstance(result["label"], str):
        raise ValueError("data_checksum and label must be text")
    if not all(isinstance(checksum, str) for checksum in result["checksums"].values()):
        raise ValueError("its checksums must be text")
    if not isinstance(result.get("devices", {}), dict):
        raise ValueError("its devices must be a mapping")
    if "study" not in result:
        return Record(path, result, config)
    stored = references.plain(result["study"])
    if "definition" in stored:
        study = Study(**stored["definition"])
    else:  # Only a built-in's name is looked up: a record never has code imported.
        check_choice("its study", stored["name"], names.STUDIES)
        study = catalog.get(stored["name"])
    check_choice("its variant", stored["variant"], study.all_variants)
    check_choice("its condition", stored["condition"], study.conditions)
    position = StudyPosition(
        stored["variant"],
        stored["condition"],
        check_count("seeds", stored["seeds"]),
        {key: stored["overrides"][key] for key in NO_OVERRIDES},
        dict(stored["tuned"]),
        float(stored["defined_at"]),
        bool(stored.get("cut_short")),
    )
    if not isinstance(position.overrides["reduction"] or "", str) or not isinstance(
        position.overrides["dtype"], str
    ):
        raise ValueError("its reduction and dtype must be names")
    fraction = cell_settings(study, position.variant, position.condition).get("validation_fraction")
    validated = position.tuned and (position.cut_short or fraction != 0)
    every_scores = [result]
    if "averaged" in result:
        workdir.check_scores(result | result["averaged"])
        every_scores.append(result["averaged"])
    for scores in every_scores:
        if validated:
            check_number("validation_error", scores["validation_error"])
        score(study, scores)
    return Record(path, result, config, study, position)


def read_records(folder: Path) -> tuple[list[Record], list[str]]:
    """Returns the records below `folder`, and a note on everything that is left out.

    The search follows symbolic links.
    """
    records, notes, seen = [], [], set()
    walk = os.walk(folder, onerror=lambda error: notes.append(str(error)), followlinks=True)
    for name, subfolders, entries in walk:
        here, path = Path(name), Path(name, workdir.RESULT)
        if here.resolve() in seen:
            subfolders.clear()
            continue
        seen.add(here.resolve())
        subfolders.sort()
        notes += [f"{here / e} is a broken link" for e in entries if not (here / e).exists()]
        if path.is_file():
            try:
                result = workdir.read_run_record(path)
                with files.damaged(path):
                    if workdir.has_test(result):
                        records.append(_record(path, result))
                    else:
                        notes.append(f"{here} has no test part")
            except (InputError, OSError) as error:
                notes.append(str(error))
        elif workdir.SPEC in entries:
            notes.append(f"{here} is unfinished")
    return records, [note.replace(f"{folder}{os.sep}", "") for note in notes]
