"""A finished run's scores with its predictions averaged over draws of its own augmentation."""

from collections.abc import Callable, Mapping
from typing import Any

from nptn_jax._src import hosts
from nptn_jax._src.data.dataset import Dataset
from nptn_jax._src.runs import evaluator
from nptn_jax._src.runs.evaluate import evaluate
from nptn_jax._src.runs.run import Run
from nptn_jax._src.training import parallel
from nptn_jax._src.training.scorer import Scorer

PartScores = Callable[[str], Mapping[str, Any]]  # by the part's name, and then the metric's


def _by_its_method(run: Run, data: Dataset, draws: int) -> PartScores:
    """As if it had been run with these draws, so BatchNorm's statistics are those of the draws."""
    spec = run._spec.with_method_options(draws=draws)
    replicas = parallel.Replicas.for_batch(spec.config.batch_size)
    scorer = Scorer(spec, data, replicas)
    variables = dict(replicas.replicate(hosts.on_first_host(lambda: run.variables)))
    if spec.config.batch_statistics == "estimated" and variables.get("batch_stats"):
        variables["batch_stats"] = scorer.statistics(variables, last=True)
    return lambda part: evaluator.measure(
        scorer.predictions(data.parts()[part], variables), spec.trained_classes
    )


def averaged_scores(run: Run, data: Dataset, draws: int) -> dict[str, Any]:
    """Under the keys of a result. A run without augmentation keeps its scores."""

    def by_its_ranges(part: str) -> Mapping[str, Any]:
        if not any(run._training_ranges.values()):
            return {name: (run.result or {}).get(f"{part}_{name}") for name in evaluator.METRICS}

        def scores() -> dict[str, Any]:
            evaluation = evaluate(run, data, part=part, average=draws)
            return {name: getattr(evaluation, name) for name in evaluator.METRICS}

        return hosts.on_first_host(scores)

    scores_of = _by_its_method(run, data, draws) if run._method_draws else by_its_ranges
    return {"draws": draws} | {
        f"{part}_{name}": value
        for part in list(data.parts())[1:]
        for name, value in scores_of(part).items()
        if value is not None
    }
