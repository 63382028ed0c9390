"""`discover`: finds a dataset's symmetry, and the ranges of augmentation that it can bear."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nptn_jax._src import files, hosts
from nptn_jax._src.analysis import advice, data_symmetry, findings
from nptn_jax._src.analysis.data_symmetry import DataSymmetry
from nptn_jax._src.analysis.findings import Finding
from nptn_jax._src.analysis.moves import MOST_LOSS
from nptn_jax._src.config import DataSettings
from nptn_jax._src.data import load
from nptn_jax._src.data.account import account
from nptn_jax._src.errors import InputError
from nptn_jax._src.heads import choice
from nptn_jax._src.launch.options import Assignment, Options
from nptn_jax._src.launch.scheduling import train_one
from nptn_jax._src.names import GROUP_MOVES, TRANSFORMATIONS
from nptn_jax._src.progress import bar
from nptn_jax._src.recipes import pretrained
from nptn_jax._src.recipes.given_settings import job_in
from nptn_jax._src.recipes.jobs import Job
from nptn_jax._src.runs import outputs
from nptn_jax._src.runs.run import Run
from nptn_jax._src.runs.spec import RunSpec
from nptn_jax._src.runs.workdir import Result
from nptn_jax._src.search import range_search, transformation_costs
from nptn_jax._src.setting_rules import AUTO
from nptn_jax._src.text import (
    ShownAsMarkdown,
    bullets,
    code_block,
)
from nptn_jax._src.training import scorer
from nptn_jax._src.transformations import augmentation, catalog
from nptn_jax._src.transformations.base import Transformation
from nptn_jax._src.transformations.geometric import POSITIONS
from nptn_jax._src.transformations.groups import Group

_FILES = ("discovery.md", "discovery.json", "edges.png", "ranges.png")
_IMAGES_SHOWN = 8
_GROUP_OF = {"flip": Group(1, flips=True), "turns": Group(4), "half_turns": Group(2)}


@dataclasses.dataclass(frozen=True, repr=False)
class Discovery(ShownAsMarkdown):
    """What `discover` returns. A notebook shows it as a table.

    Attributes:
        ranges: For every name that was tried, the range to train with. They are fit to be an
            `augment`, and are all 0 if training with them did worse than training without.
        harmless: For each, the largest amount that does no harm.
        group: The largest group that is a symmetry of the data, such as "d4" or "c2"; or None.
        helps: The group over which pooling fixed features does best; or None.
        variants: For `compare`, to test whether `group` pays. Empty if there is no group.
        moves: The evidence for each turn and flip, as dicts.
        rows: The evidence for each name that was tried, as dicts, the most invariant first.
        run, plain: The run that searched, and the same network without augmentation.
        figures: Matplotlib figures: "edges" and "ranges".
    """

    ranges: dict[str, float]
    harmless: dict[str, float]
    group: str | None
    helps: str | None
    variants: list[str]
    moves: list[dict[str, Any]]
    rows: list[dict[str, Any]]
    run: Run
    plain: Run
    markdown: str
    figures: dict[str, Any]

    def __repr__(self) -> str:
        return self.markdown


def _for_training(settings: dict[str, Any]) -> dict[str, Any]:
    """DINOv2 only gives the features, since fine-tuning it twice would take hours on a CPU."""
    source = settings.get("pretrained") or "none"
    if (
        source != "none"
        and pretrained.describe(pretrained.source_name(source)).architecture == "dinov2"
    ):
        return {name: value for name, value in settings.items() if name != "pretrained"}
    return settings


def _with_moves_settled(spec: RunSpec, group: Group | None, adds_half_turns: bool) -> RunSpec:
    """Replaces the search for flips and turns by what the tests of symmetry found."""
    names = [*spec.ranges, "half_turns"] if adds_half_turns else list(spec.ranges)
    ranges = {
        name: float(group is not None and group.contains(_GROUP_OF[name]))
        if name in POSITIONS
        else AUTO
        for name in names
    }
    return spec.with_settings(augment=augmentation.by_name(ranges, spec.image_shape))


def _of_moves(name: str, symmetry: DataSymmetry, trained: float) -> Finding:
    """Sums up the tests of the moves that a flip or turns are made of, as a row like the others."""
    poses = _GROUP_OF[name].poses
    own = [move for move in symmetry.moves if move.pose in poses]
    verdict = "free" if trained else "no" if any(m.verdict == "no" for m in own) else "cannot tell"
    worst = max(own, key=lambda move: move.loss, default=None)
    cost, margin = (worst.loss / 100, worst.margin / 100) if worst else (0, 1)
    ruined = tuple(dict.fromkeys(move.ruins for move in own if move.ruins))
    words, limit = "yes" if trained else verdict, MOST_LOSS / 100
    return Finding(name, verdict, words, trained, trained, trained, cost, margin, limit, ruined)


def _validation_error(result: Result) -> float:
    """Returns the error that decides, which weighs all classes alike if it can."""
    balanced = result.get("validation_balanced_accuracy")
    return result["validation_error"] if balanced is None else 100 - balanced


def _as_given(ranges: Mapping[str, float], given: Sequence[Any]) -> dict[Any, float]:
    """Returns the ranges that are not 0, with a user's transformations as they were given."""
    own = (each for each in given if not isinstance(each, str) or ":" in each)
    keys = {catalog.find(each, (1, 1, 3)).name: each for each in own}
    return {keys.get(name, name): limit for name, limit in ranges.items() if limit}


def _of_training(errors: Sequence[float], augment: Mapping[Any, float]) -> str:
    """Says whether the ranges paid, and gives their flag if they did."""
    scores = (
        f"The network that trained with augmentation has {errors[0]:.1f}% error on the validation "
        f"images, and the one without has {errors[1]:.1f}%."
    )
    if not augment:
        return f"{scores} So train without augmentation.\n"
    items = (f"{k if isinstance(k, str) else f'MODULE:{k.name}'}={v:g}" for k, v in augment.items())
    flag = shlex.quote(f"--augment={','.join(items)}")
    return f"{scores} To train with the ranges:\n\n{code_block(flag)}"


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
    fixed = {f"ranges/{each.name}": each.trained for each in found}
    return {
        "edges": images.rows_of_images({name: row[:_IMAGES_SHOWN] for name, row in rows.items()}),
        "ranges": curves.ranges([{**fixed, **row} for row in run.metrics], units),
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

    It first tests each turn and flip on fixed features of the training images. It then trains a
    network while it searches the ranges of the other transformations, and invents no new ones.
    Validation images decide those; if the data has none, some training images are set aside.

    Args:
        workdir: Gets the report, and the runs `run` and `plain`. Calling again resumes.
        dataset, data_dir: As in `load_dataset`.
        transformations: Built-in ones by name, and your own. "auto" among them stands for every
            built-in one that fits the images, which is also the default.
        progress: Whether to show progress.
        **settings: Fields of `Config`, such as `model` or `layer`. The features are those of
            `pretrained`, or else of DINOv2, which is downloaded. Offline, or with "none", they
            are those of random filters.

    Returns:
        None on hosts other than the first.
    """
    if "augment" in settings:
        raise InputError("discover chooses augment itself; name what to try in transformations")
    for name in ("symmetry", "frozen"):
        if settings.get(name):
            raise InputError(
                f"{name} does not apply: discover finds the symmetry, and builds none in"
            )
    folder, single = files.workdir(workdir), isinstance(transformations, str | Transformation)
    given: list[Any] = [transformations] if single else list(transformations or [AUTO])
    hosts.on_first_host(lambda: outputs.check(folder, _FILES))
    augment = AUTO if given == [AUTO] else dict.fromkeys(given, AUTO)
    job = job_in(
        folder / "run",
        {"eval_every": 10} | _for_training(settings) | {"dataset": dataset, "augment": augment},
        data_dir,
    )
    symmetry = data_symmetry.find(job, settings.get("pretrained"), progress)
    # Oblong images have no quarter turns, so their half turns are listed even if ruled out.
    is_oblong = job.spec.image_shape[0] != job.spec.image_shape[1]
    has_half_turns = is_oblong or "half_turns" in GROUP_MOVES.get(str(symmetry.group), ())
    spec = _with_moves_settled(job.spec, symmetry.group, has_half_turns and AUTO in given)
    job, options = job._replace(spec=spec), Options(progress=progress)
    run = train_one(Assignment(folder / "run", job), options)
    checksums = {role: checksum for role, checksum in spec.checksums.items() if role != "augment"}
    plain_spec = dataclasses.replace(spec.with_settings(augment=None), checksums=checksums)
    plain = train_one(Assignment(folder / "plain", job._replace(spec=plain_spec)), options)

    meter, unaugmented = _cost_meter(job, run), _cost_meter(job, plain)
    tried = dict(zip(spec.ranges, spec.augmentation.transformations, strict=True))
    widest = choice.widest_group(spec.image_shape)
    has_all_turns = symmetry.group is not None and symmetry.group.angles == widest.angles
    found = []
    for name, each in bar(tried.items(), "Measuring", disable=not progress):
        if name in POSITIONS:
            found.append(_of_moves(name, symmetry, spec.ranges[name]))
        else:
            trained = (run.result or {})[f"ranges/{name}"]
            may_be_free = name != "rotation" or has_all_turns
            found.append(
                findings.find(meter, unaugmented, each, trained, spec.class_names, may_be_free)
            )
    if not hosts.is_first_host():
        return None

    # A rerun, or `init_from`, may have taken the data from a stored run.
    read_with = {
        k: v for k, v in spec.config.changed().items() if k in DataSettings.names(reader=True)
    }
    typed = {"dataset": dataset, "data_dir": data_dir, **settings}
    asked = read_with | {name: value for name, value in typed.items() if value is not None}
    errors = [_validation_error(each.result or {}) for each in (run, plain)]
    by_name = dict(zip(tried, found, strict=True))  # These names carry a user's own functions.
    ranges = {
        name: each.advised if errors[0] <= errors[1] else 0.0 for name, each in by_name.items()
    }
    harmless = {name: each.harmless for name, each in by_name.items()}
    advised = _as_given(ranges, given)
    found.sort(key=lambda each: (each.verdict == "cannot tell", -each.reach, each.cost))
    others = [each for each in found if each.name not in POSITIONS]
    sections = [
        advice.lead(
            symmetry, advice.command(symmetry, advised, asked, _for_training(asked), workdir)
        ),
        advice.of_symmetry(symmetry),
        "### Augmentation\n",
        advice.of_ranges(others, ranges, len(meter.part)) + _of_training(errors, advised),
        bullets(account(job.data)),
    ]
    discovery = Discovery(
        ranges=ranges,
        harmless=harmless,
        group=str(symmetry.group) if symmetry.group else None,
        helps=str(symmetry.helps) if symmetry.helps else None,
        variants=advice.variants(symmetry.group),
        moves=list(map(dataclasses.asdict, symmetry.moves)),
        rows=list(map(dataclasses.asdict, found)),
        run=run,
        plain=plain,
        markdown="\n".join(filter(None, sections)),
        figures=_figures(found, tried, meter, run),
    )
    _write(discovery, symmetry.weights, folder)
    return discovery


def _write(discovery: Discovery, weights: str | None, folder: Path) -> None:
    record = {key: getattr(discovery, key) for key in ("group", "helps", "moves", "ranges", "rows")}
    texts = discovery.markdown, files.record_text(record | {"weights": weights})
    figures = {f"{name}.png": figure for name, figure in discovery.figures.items()}
    outputs.write(folder, dict(zip(_FILES, texts, strict=False)), figures)
