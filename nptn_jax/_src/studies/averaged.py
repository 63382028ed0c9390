"""Scores a finished run with its predictions averaged over draws of its own augmentation."""

from collections.abc import Callable, Mapping
from typing import Any

from nptn_jax._src import hosts
from nptn_jax._src.data.dataset import Dataset
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.runs.evaluate import evaluate
from nptn_jax._src.runs.run import Run
from nptn_jax._src.scoring import metrics
from nptn_jax._src.training import scorer

# It takes a part's name, and returns that part's scores by the metrics' names.
PartScores = Callable[[str], Mapping[str, Any]]


def _by_its_method(run: Run, data: Dataset, draws: int) -> PartScores:
    """Scores the run as if it had these draws, so BatchNorm's statistics are those of the draws."""
    spec = run.spec.with_method_options(draws=draws)
    predict = scorer.predictor_of(Job(spec, data), lambda: run.variables, estimate=True)
    return lambda part: metrics.measure(predict(data.parts()[part]), spec.trained_classes)


def averaged_scores(run: Run, data: Dataset, draws: int) -> dict[str, Any]:
    """Returns the scores under the keys of a result. A run without augmentation keeps its own."""

    def by_its_ranges(part: str) -> Mapping[str, Any]:
        if not any(run.training_ranges.values()):
            return {name: (run.result or {}).get(f"{part}_{name}") for name in metrics.recorded()}

        def scores() -> dict[str, Any]:
            evaluation = evaluate(run, data, part=part, average=draws)
            return {name: getattr(evaluation, name) for name in metrics.recorded()}

        return hosts.on_first_host(scores)

    scores_of = _by_its_method(run, data, draws) if run.spec.method_draws else by_its_ranges
    return {"draws": draws} | {
        f"{part}_{name}": value
        for part in list(data.parts())[1:]
        for name, value in scores_of(part).items()
        if value is not None
    }
