"""`discover`: which transformations a dataset is invariant to, from one run that searches."""

import dataclasses
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

from nptn_jax._src import files, hosts
from nptn_jax._src.analysis import advice, findings
from nptn_jax._src.analysis.findings import Finding
from nptn_jax._src.data import load
from nptn_jax._src.data.account import account
from nptn_jax._src.errors import InputError
from nptn_jax._src.launch.options import Assignment, Options
from nptn_jax._src.launch.scheduling import train_one
from nptn_jax._src.names import TRANSFORMATIONS
from nptn_jax._src.progress import bar
from nptn_jax._src.recipes.given_settings import job_in
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.runs import outputs
from nptn_jax._src.runs.run import Run
from nptn_jax._src.scoring import assessment, metrics
from nptn_jax._src.search import range_search, transformation_costs
from nptn_jax._src.setting_rules import AUTO
from nptn_jax._src.text import ShownAsMarkdown, bullets, counted, literal, markdown_table
from nptn_jax._src.training import scorer
from nptn_jax._src.transformations import augmentation, catalog
from nptn_jax._src.transformations.base import Transformation

_FILES = ("discovery.md", "discovery.json", "edges.png", "ranges.png")
_IMAGES_SHOWN = 8


@dataclasses.dataclass(frozen=True, repr=False)
class Discovery(ShownAsMarkdown):
    """What `discover` returns. A notebook shows it as a table.

    Attributes:
        ranges: For every name that was tried, the range that the run ended up training with. They
            are fit to be an `augment`.
        harmless: For each, the largest amount that does no harm to the trained network.
        group: The one to build in, such as "d4", or None.
        variants: For `compare`, to test whether that pays. Empty if there is no group.
        rows: The table's, as dicts, the most invariant first.
        run, plain: The run that searched, and the same network without augmentation.
        figures: Matplotlib figures: "edges" and "ranges".
    """

    ranges: dict[str, float]
    harmless: dict[str, float]
    group: str | None
    variants: list[str]
    rows: list[dict[str, Any]]
    run: Run
    plain: Run
    markdown: str
    figures: dict[str, Any]

    def __repr__(self) -> str:
        return self.markdown


def _table(found: Sequence[Finding]) -> str:
    def row(each: Finding) -> list[str]:
        trained = augmentation.describe({each.name: each.trained}).removeprefix(each.name).strip()
        cost, margin = 100 * each.cost, 100 * each.margin
        return [
            literal(f"{each.name}: {each.words}"),
            f"{cost:.1f} [{cost - margin:.1f}, {cost + margin:.1f}]",
            trained or ("yes" if each.trained else "no"),
            literal(", ".join(f"{one} taken for {other}" for one, other in each.confusions)),
        ]

    return markdown_table(
        ["Harmless?", "Cost (%)", "Trained with", "Classes at the limit"], map(row, found)
    )


def _scores(runs: dict[str, Run]) -> str:
    lines = []
    for name, run in runs.items():
        result = run.result or {}
        keys = ("error", "balanced_accuracy", "missing_classes")
        scores = {key: result.get(f"test_{key}") for key in keys}
        imbalanced = metrics.is_imbalanced(run.spec.class_counts)
        words = assessment.in_words(scores, result["num_test"], imbalanced)
        listed = ", ".join(f"{key} {text}" for key, text in words.items())
        lines.append(f"- {name}: test {literal(listed)}\n")
    return "".join(lines)


def _flags(ranges: dict[str, float], given: Sequence[Any]) -> str:
    """A user's transformation is named as it was given, or else is left for them to name."""
    named = (each for each in given if isinstance(each, str) and ":" in each)
    references = {catalog.find(each, (1, 1, 3)).name: each for each in named}
    items = (
        f"{name if name in TRANSFORMATIONS else references.get(name, f'MODULE:{name}')}={limit:g}"
        for name, limit in ranges.items()
        if limit
    )
    return shlex.quote(f"--augment={','.join(items) or 'none'}")


def _markdown(
    found: Sequence[Finding], meter: transformation_costs.CostMeter, scores: str, flags: str
) -> str:
    groups = f" of {counted(meter.part.num_groups, 'group')}" * bool(meter.part.num_groups)
    weak = " It has learned too little to tell." * (meter.skill <= range_search.LEAST_SKILL)
    return (
        f"{_table(found)}\nThe cost is the share of its skill that the network loses at the "
        "harmless amount, or where there is none at the least, with a 95% interval. It is measured "
        f"on {len(meter.part):,} validation images{groups}. Up to {range_search.TOLERANCE:.0%} "
        f"counts as harmless.{weak}\n\n{scores}\nTo train with these ranges:\n\n    {flags}\n"
    )


def _cost_meter(job: Job, run: Run) -> transformation_costs.CostMeter:
    spec = job.spec
    assert job.data.validation is not None
    part, code = range_search.sample_of(job.data.validation), spec.checksums.get("augment")
    predict = scorer.predictor_of(job, lambda: run.variables)
    train = range_search.sample_of(job.data.train)
    return transformation_costs.CostMeter(part, predict, spec.fill, code, train=train)


def _figures(
    found: Sequence[Finding],
    tried: dict[str, Transformation],
    meter: transformation_costs.CostMeter,
    run: Run,
) -> dict[str, Any]:
    from nptn_jax._src.figures import curves, images

    rows = {"Original": meter.pixels} | {
        augmentation.describe({each.name: each.harmless}): meter.images(
            tried[each.name], each.harmless
        )
        for each in found
        if each.harmless
    }
    units = {
        name: TRANSFORMATIONS[name][0] if each._is_built_in else each.unit
        for name, each in tried.items()
    }
    return {
        "edges": images.rows_of_images({name: row[:_IMAGES_SHOWN] for name, row in rows.items()}),
        "ranges": curves.ranges(run.metrics, units),
    }


def discover(
    workdir: files.PathLike,
    *,
    dataset: load.Source | None = None,
    transformations: Sequence[str | Transformation] | None = None,
    data_dir: files.PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> Discovery | None:
    """Finds which transformations a dataset is invariant to, as `nptn discover` does.

    It searches the transformations that it is given, and invents no new ones. Only validation
    images decide; if the data has none, some training images or groups are set aside.

    Args:
        workdir: Gets the report, and the runs `run` and `plain`. Calling again resumes.
        dataset, data_dir: As in `load_dataset`.
        transformations: Built-in ones by name, and your own. "auto" among them stands for every
            built-in one that fits the images, which is also the default.
        progress: Whether to show progress.
        **settings: Fields of `Config`, such as `model`, `layer` or `pretrained`.

    Returns:
        None on hosts other than the first.
    """
    if "augment" in settings:
        raise InputError("discover chooses augment itself; name what to try in transformations")
    folder, single = files.workdir(workdir), isinstance(transformations, str | Transformation)
    given: list[Any] = [transformations] if single else list(transformations or [AUTO])
    hosts.on_first_host(lambda: outputs.check(folder, _FILES))
    augment = AUTO if given == [AUTO] else dict.fromkeys(given, AUTO)
    job = job_in(
        folder / "run",
        {"eval_every": 10} | settings | {"dataset": dataset, "augment": augment},
        data_dir,
    )
    spec, options = job.spec, Options(progress=progress)
    run = train_one(Assignment(folder / "run", job), options)
    checksums = {role: checksum for role, checksum in spec.checksums.items() if role != "augment"}
    plain_spec = dataclasses.replace(spec.with_settings(augment=None), checksums=checksums)
    plain = train_one(Assignment(folder / "plain", job._replace(spec=plain_spec)), options)

    result, meter, unaugmented = run.result or {}, _cost_meter(job, run), _cost_meter(job, plain)
    tried = dict(zip(spec.ranges, spec.augmentation.transformations, strict=True))
    ranges = {name: result[f"ranges/{name}"] for name in tried}
    found = [
        findings.find(meter, unaugmented, each, ranges[name], spec.class_names)
        for name, each in bar(tried.items(), "Measuring", disable=not progress)
    ]
    if not hosts.is_first_host():
        return None
    harmless = {name: each.harmless for name, each in zip(tried, found, strict=True)}
    found.sort(
        key=lambda each: (
            each.verdict == "cannot tell",
            -each.reach,
            np.sign(-each.trained),
            each.cost,
        )
    )
    scores = _scores({"With these ranges": run, "Without augmentation": plain})
    scores += bullets(account(job.data))
    fitting = advice.fitting_group(found)
    text = _markdown(found, meter, scores, _flags(ranges, given))
    text += f"\n{advice.markdown(fitting, found)}"
    rows, group = list(map(dataclasses.asdict, found)), str(fitting) if fitting else None
    figures = _figures(found, tried, meter, run)
    record = files.record_text({"rows": rows, "group": group})
    texts = dict(zip(_FILES, (text, record), strict=False))
    outputs.write(folder, texts, {f"{name}.png": figure for name, figure in figures.items()})
    return Discovery(
        ranges, harmless, group, advice.variants(fitting), rows, run, plain, text, figures
    )
