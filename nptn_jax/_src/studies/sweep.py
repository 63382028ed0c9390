"""Carries out a study's planned runs. It skips what is finished, and resumes the rest."""

import collections
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nptn_jax._src import files, hosts, references
from nptn_jax._src.errors import Diverged, NptnError
from nptn_jax._src.launch import scheduling
from nptn_jax._src.launch.driver import Outcome
from nptn_jax._src.launch.options import Assignment, Options
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.runs import workdir
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.workdir import Result
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.studies import catalog
from nptn_jax._src.studies.averaged import averaged_scores
from nptn_jax._src.studies.plan import PlannedRun
from nptn_jax._src.studies.stored_runs import StoredRuns
from nptn_jax._src.studies.study import Study, best_trial, for_tuning, score
from nptn_jax._src.studies.study_jobs import StudyJobs, source_key
from nptn_jax._src.training import cohort


def _waves(runs: Sequence[PlannedRun]) -> Iterator[list[PlannedRun]]:
    """Groups runs that can be trained at the same time.

    They read the same images, and none of them waits for another's trial.
    """
    by_source = collections.defaultdict(list)
    for run in runs:
        by_source[source_key(run)].append(run)
    for block in by_source.values():
        tuned_cells = {run.cell for run in block if run.trial is not None}
        waiting = [run for run in block if run.trial is None and run.cell in tuned_cells]
        yield [run for run in block if run.trial is not None or run.cell not in tuned_cells]
        if waiting:
            yield waiting


class Sweep:
    """Trains a study's runs in `folder`, and chooses its tuned values on the way."""

    def __init__(
        self, study: Study, folder: Path, data_dir: files.PathLike | None, options: Options
    ) -> None:
        self._study, self._options = study, options
        self._stored = StoredRuns(folder)
        self.jobs = StudyJobs(study, self._stored, data_dir)
        # By cell: each finished trial's result, with its "values".
        self._trials: dict[tuple[str, str], list[Result]] = collections.defaultdict(list)
        is_builtin = repr(study) in map(repr, catalog.builtin())
        self._definition = None if is_builtin else references.plain(vars(study))

    def located(self, run: PlannedRun) -> tuple[Path, Job]:
        """Returns the folder and the job of a run that is not tuned."""
        job = self.jobs.job(run, {})
        return self._stored.folder_for(run, job.spec), job

    def run(self, runs: Sequence[PlannedRun]) -> Iterator[tuple[PlannedRun, str | Exception]]:
        """Yields each run as it ends, with its outcome in words or the error that ended it."""
        together = cohort.may_share(self._options.together)
        for wave in _waves(runs) if together else ([run] for run in runs):
            planned, assignments = [], []
            for run in wave:
                try:
                    assignments.append(self._assignment(run))
                    planned.append(run)
                except Exception as error:  # Whatever ends one run must not lose the others.
                    yield run, error
            for number, outcome in scheduling.train_all(assignments, self._options):
                try:
                    said: str | Exception = self._conclude(
                        planned[number], assignments[number], outcome
                    )
                except Exception as error:
                    said = error
                yield planned[number], said

    def _tuned(self, run: PlannedRun) -> dict[str, Any]:
        """Returns the values that a trial tries, or else the best that its cell's trials found."""
        if run.trial is not None:
            self._trials.setdefault(run.cell, [])
            return dict(run.trial)
        if run.cell not in self._trials:
            return {}
        if not self._trials[run.cell]:
            raise NptnError("none of the values to tune gave a result")
        in_planned_order = sorted(self._trials[run.cell], key=lambda trial: trial["planned_at"])
        return best_trial(self._study, in_planned_order)["values"]

    def _assignment(self, run: PlannedRun) -> Assignment:
        tuned = self._tuned(run)
        job = self.jobs.job(run, tuned)
        position = {
            "name": self._study.name,
            "variant": run.variant,
            "condition": run.condition,
            "seeds": run.seeds,
            "overrides": run.overrides,
            "tuned": references.plain(tuned),
        }
        if run.cut_short:
            position["cut_short"] = True
        if self._definition:
            position["definition"] = self._definition
        position["defined_at"] = time.time()
        return Assignment(self._stored.folder_for(run, job.spec), job, position)

    def _completed_result(self, run: PlannedRun, assignment: Assignment, trained: Run) -> Result:
        """Adds any averaged scores to a run's stored result, and renews its place in the study."""
        assert trained.result is not None
        result, changes = trained.result, dict[str, Any]()
        stored = references.plain(result.get("study", {}).get("definition"))
        # A report shows first what was asked for last.
        is_ambiguous = self._stored.has_namesake_of_other_code(run, assignment.job.spec)
        if is_ambiguous or repr(stored) != repr(self._definition):
            changes["study"] = assignment.study
        if (draws := self._study.average) and result.get("averaged", {}).get("draws") != draws:
            changes["averaged"] = averaged_scores(trained, assignment.job.data, draws)
        if changes and hosts.is_first_host():
            files.write_record(assignment.folder / workdir.RESULT, result | changes)
        return result | changes

    def _conclude(self, run: PlannedRun, assignment: Assignment, outcome: Outcome) -> str:
        """Takes note of a run's outcome, and puts it into words."""
        if isinstance(outcome, Diverged) and run.trial is not None:
            return "diverged, so it is not chosen"
        if isinstance(outcome, Exception):
            raise outcome
        result, study = self._completed_result(run, assignment, outcome), self._study
        if run.trial is not None:
            assert assignment.study is not None
            trial = {"values": dict(run.trial), "planned_at": assignment.study["defined_at"]}
            self._trials[run.cell].append(result | trial)
            study = for_tuning(study, [result])  # Its test score must not sway anyone.
        words = f"{study.part} {METRICS[study.metric].words} {score(study, result):.4g}"
        return (
            f"{words}, {score(study, result['averaged']):.4g} averaged" if study.average else words
        )

    def untuned_cells(self) -> list[str]:
        return [
            f"{variant}-{condition}: no value to tune gave a result"
            for (variant, condition), trials in self._trials.items()
            if not trials
        ]
