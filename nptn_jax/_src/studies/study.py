"""Defines `Study`, which describes an experiment as data."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nptn_jax._src.config import Config
from nptn_jax._src.errors import InputError, check_choice, check_count, check_names
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.transformations.averaging import MAX_DRAWS

Settings = Mapping[str, Any]
MAX_SEEDS = 1000
_OF_A_VARIANT = ("seeds", "conditions")  # These are no settings of a run.


class Claim(NamedTuple):
    """Claims that each variant beats `against` under each condition.

    `against` is a variant, a quoted method, or None for the baseline.
    """

    text: str
    variants: Sequence[str]
    conditions: Sequence[str]
    against: str | None = None


def _empty() -> Any:
    return dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    """Trains each variant under each condition, with several seeds, and compares them.

    Settings are the keywords of `train` that are fields of `Config`. A run gets the study's, then
    its condition's, then its variant's. A variant or condition may also have a "label" to show, and
    its own number of "seeds", of which the lower counts. A variant may list the only "conditions"
    under which it runs.

    Attributes:
        name: Of the study's figure files.
        variants: The settings of each network or recipe, by name: a report's rows.
        conditions: The settings of each dataset or task, by name.
        settings: What all runs share.
        baseline: The variant that the others are compared with. The default is the first.
        seeds: How many, from 0.
        redraws: Whether each seed also has its own `draw` of the `train_examples`. Variants are
            then compared seed by seed.
        tune: The values to try, by setting. Each variant and condition tries all combinations
            with seed 0, and runs its other seeds with the best on validation data. It does not
            tune a setting that it fixes itself.
        tune_epochs: Cuts those trials to this many epochs. Seed 0 then runs again at full length.
            With a `validation_fraction` of 0, only the trials set images aside.
        average: Also scores each run with its predictions averaged over this many draws of its
            own augmentation, for a second table. Tuning then goes by that score.
        metric: "error", "accuracy", "balanced_accuracy", "auc" or "loss", after the last epoch.
        part: "test" or "validation": where the metric is taken.
        title, condition_title, note: The report's heading, first column's name, and caption.
        optional: Variants that run only on request, by their flag: "controls" or "rivals".
        usual_conditions: Those that run unless others are chosen. The default is all.
        presets: The (epochs, seeds) of the presets "cpu" and "paper".
        published: By variant, a published value or None for each condition.
        quoted: The published values of other methods, under the first condition.
        claims: Each (text, variants, conditions) says that these variants beat the baseline. A
            fourth item names another variant, or a quoted method, to beat.

    Example:
        >>> variants = {"conv": {"layer": "conv"}, "nptn": {"layer": "nptn"}}
        >>> Study(name="layers", settings={"rotation": 90}, variants=variants).baseline
        'conv'
    """

    name: str
    variants: Mapping[str, Settings]
    conditions: Mapping[str, Settings] = _empty()
    settings: Settings = _empty()
    baseline: str = ""
    seeds: int = 3
    redraws: bool = False
    tune: Mapping[str, Sequence[Any]] = _empty()
    tune_epochs: int | None = None
    average: int | None = None
    metric: str = "error"
    part: str = "test"
    title: str = ""
    condition_title: str = ""
    note: str = ""
    optional: Mapping[str, Mapping[str, Settings]] = _empty()
    usual_conditions: Sequence[str] = ()
    presets: Mapping[str, Sequence[int]] = _empty()
    published: Mapping[str, Sequence[float | None]] = _empty()
    quoted: Mapping[str, float] = _empty()
    claims: Sequence[Any] = ()

    def __post_init__(self) -> None:
        _check_name("a study's name", self.name)
        variants = _choices("variant", self.variants, *_OF_A_VARIANT)
        conditions = _choices("condition", self.conditions or {"standard": {}}, "seeds")
        normal = {
            "variants": variants,
            "conditions": conditions,
            "baseline": str(self.baseline or next(iter(variants))),
            "title": self.title or self.name,
            "condition_title": self.condition_title or ("Condition" if len(conditions) > 1 else ""),
            "optional": {
                k: _choices("variant", group, *_OF_A_VARIANT) for k, group in self.optional.items()
            },
            "claims": tuple(Claim(*claim) for claim in self.claims),
        }
        vars(self).update(normal)
        self._check()

    def _check(self) -> None:
        check_choice("baseline", self.baseline, self.variants)
        choices = [name for name, metric in METRICS.items() if metric.judges_networks]
        check_choice("metric", self.metric, choices)
        check_choice("part", self.part, ("test", "validation"))
        check_count("seeds", self.seeds, 1, MAX_SEEDS)
        _check_settings("the study's settings", self.settings)
        check_names("usual condition", self.usual_conditions, self.conditions)
        _check_settings("tune", self.tune)
        for name, values in self.tune.items():
            if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
                raise InputError(f"tune needs a list of values for {name}, got {values!r}")
        if self.tune_epochs is not None:
            check_count("tune_epochs", self.tune_epochs, 1, 100_000)
        if self.average is not None:
            check_count("average", self.average, 1, MAX_DRAWS)
        for name, settings in (*self.conditions.items(), *self.all_variants.items()):
            check_count(f"the seeds of {name}", settings.get("seeds", 1), 1, MAX_SEEDS)
            if not isinstance(listed := settings.get("conditions", ()), list | tuple):
                raise InputError(f"the conditions of {name} must be a list, got {listed!r}")
            check_names(f"condition of {name}:", list(map(str, listed)), self.conditions)
        owners = self.settings, *self.conditions.values(), *self.all_variants.values()
        if self.redraws and not any(settings.get("train_examples") for settings in owners):
            raise InputError("redraws needs train_examples, which is the size of each draw")
        check_names("variant in published", self.published, self.all_variants)
        for name, values in self.published.items():
            if len(values) != len(self.conditions):
                raise InputError(f"published needs one value for each condition of {name}")
        for claim in self.claims:
            check_names("variant in a claim", claim.variants, self.all_variants)
            check_names("condition in a claim", claim.conditions, self.conditions)
            rivals = [*self.all_variants, *self.quoted]
            check_names("method in a claim", [claim.against or self.baseline], rivals)

    @property
    def all_variants(self) -> dict[str, Settings]:
        """Holds the usual variants, and then the optional ones."""
        groups = [self.variants, *self.optional.values()]
        return {name: settings for group in groups for name, settings in group.items()}


def _check_name(what: str, name: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[\w+=-][\w.+=-]{0,59}", name):
        raise InputError(
            f"{what} names files, so it must be up to 60 letters, digits and _.+=-; got {name!r}. "
            "A label or title can be any text"
        )


def _check_settings(where: str, settings: Any, *more: str) -> None:
    if not isinstance(settings, Mapping):
        raise InputError(f"{where} must be a dict of settings, got {settings!r}")
    if "seed" in settings:
        raise InputError(f"{where} cannot set seed: a study runs its seeds from 0")
    check_names(f"setting in {where}:", settings, [*Config.names(), *more])


def _choices(what: str, given: Any, *more: str) -> dict[str, Settings]:
    if not isinstance(given, Mapping) or not given:
        raise InputError(f"{what}s must be a dict from names to settings, got {given!r}")
    for name, settings in given.items():
        _check_name(f"a {what}'s name", str(name))
        _check_settings(f"the {what} {name}", settings, "label", *more)
    return {str(name): {"label": str(name), **settings} for name, settings in given.items()}


def cell_settings(study: Study, variant: str, condition: str) -> dict[str, Any]:
    settings = {**study.settings, **study.conditions[condition], **study.all_variants[variant]}
    return {k: value for k, value in settings.items() if k not in ("label", *_OF_A_VARIANT)}


def has_cell(study: Study, variant: str, condition: str) -> bool:
    """Says whether a variant runs under a condition."""
    return condition in map(str, study.all_variants[variant].get("conditions", [condition]))


def cell_seeds(study: Study, variant: str, condition: str, usual: int) -> int:
    owners = study.conditions[condition], study.all_variants[variant]
    return min((owner["seeds"] for owner in owners if "seeds" in owner), default=usual)


def cell_grid(study: Study, variant: str, condition: str) -> dict[str, Sequence[Any]]:
    """Returns the values to tune that a variant tries under a condition."""
    fixed = {*study.conditions[condition], *study.all_variants[variant]}
    return {name: values for name, values in study.tune.items() if name not in fixed}


def score_key(study: Study, part: str | None = None) -> str:
    """Returns the key under which a result record holds the study's metric."""
    metric = METRICS[study.metric]
    return f"{part or study.part}_{metric.complement_of or metric.name}"


def score(study: Study, result: Mapping[str, Any], part: str | None = None) -> float:
    """Returns the study's metric from one run's result record."""
    if (key := score_key(study, part)) not in result:
        missing = ", ".join(result.get(f"{part or study.part}_missing_classes", ()))
        cause = f": that part has no image of {missing}. Choose another metric" if missing else ""
        raise InputError(f"the run has no {key}{cause}")
    return 100 - result[key] if METRICS[study.metric].complement_of else result[key]


def for_tuning(study: Study, results: Sequence[Mapping[str, Any]]) -> Study:
    """Returns the study as its trials are judged: on validation data.

    If that part lacks a class and so has no mean over the classes, they are judged by their error.
    """
    has_metric = all(score_key(study, "validation") in result for result in results)
    return dataclasses.replace(
        study, part="validation", metric=study.metric if has_metric else "error"
    )


def best_trial(study: Study, results: Sequence[Any]) -> Any:
    """Returns the result that is best on validation data. The loss breaks a tie."""
    study = for_tuning(study, results)
    sign = METRICS[study.metric].sign

    def rank(result: Mapping[str, Any]) -> tuple[float, float]:
        scores = result.get("averaged", result) if study.average else result
        return -sign * score(study, scores, "validation"), scores["validation_loss"]

    return min(results, key=rank)
