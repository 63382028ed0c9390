"""`measure_invariance`: every measure, for trained runs and their untrained controls."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from nptn_jax._src import files
from nptn_jax._src.analysis import conclusions, layer_outputs, measures, wins
from nptn_jax._src.data import load
from nptn_jax._src.data.dataset import Part, fixed_order
from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.progress import bar
from nptn_jax._src.recipes.fitted_head import with_fitted_head
from nptn_jax._src.recipes.origin import origin_of, starting_variables
from nptn_jax._src.runs import outputs, workdir
from nptn_jax._src.runs.examples import StoredData
from nptn_jax._src.runs.run import Run, as_run
from nptn_jax._src.text import ShownAsMarkdown
from nptn_jax._src.transformations.base import Transformation
from nptn_jax._src.transformations.catalog import find
from nptn_jax._src.transformations.geometric import Geometric
from nptn_jax._src.transformations.resampling import usual_fill

MAX_IMAGES = 100_000
COLLAPSED_SHARE = 0.99
_WIN_IMAGES = 128  # Every position of every image is a trial, so few are needed.
_CALIBRATION_IMAGES = 128
_USUAL = ("rotation", "shift", "scale")
_MOST_NETWORKS = 8  # one a colour


@dataclasses.dataclass(frozen=True, repr=False)
class InvarianceReport(ShownAsMarkdown):
    """What `measure_invariance` returns. A notebook shows it as a table.

    Attributes:
        markdown: A summary, with a row for each network.
        record: The content of invariance.json.
        figures: Matplotlib figures, by file name without its suffix.
    """

    markdown: str
    record: dict[str, Any]
    figures: dict[str, Any]

    def __repr__(self) -> str:
        return self.markdown


def _sample(part: Part, count: int) -> Part:
    return part.subset(fixed_order(len(part))[:count])


def _plain(values: Any) -> Any:
    """For JSON, which has no NaN: lists of rounded numbers, with None for a dead unit."""
    return np.ma.masked_invalid(np.asarray(values, float).round(6)).tolist()


def _live_mean(values: np.ndarray) -> float | None:
    live = values[np.isfinite(values)]
    return _plain(live.mean()) if live.size else None


def _against(
    kind: Transformation, scores: Partial, layers: Partial, test: Part, group: str | None
) -> dict[str, Any]:
    images = test.preparation.pixels(test.images)
    curve = measures.prediction_curve(scores, images, test.labels, kind=kind)
    in_place = measures.normalized_variance(layers, images, kind=kind, group=group)
    aligned = {name: np.full(1, np.nan) for name in in_place}
    if isinstance(kind, Geometric) and kind.name != "elastic":
        aligned = measures.normalized_variance(layers, images, kind=kind, group=group, align=True)
    errors = dict.fromkeys(in_place, np.nan)
    if kind._differentiable:
        errors = measures.equivariance_error(layers, images, kind=kind, group=group)
    if not kind._is_built_in:  # It is not known how its maps should move.
        shapes = jax.eval_shape(layers, images[:1])
        errors = {
            name: np.nan
            if shapes[name].ndim == 5 or measures.is_map(shapes[name])
            else errors[name]
            for name in errors
        }
    by_layer = {
        name: {
            "normalized_variance": _live_mean(values),
            "aligned_variance": _live_mean(aligned[name]),
            "equivariance_error": _plain(errors[name]),
            "channels": len(values),
            "dead_channels": int(np.isnan(values).sum()),
        }
        for name, values in in_place.items()
    }
    return {"unit": kind.unit, **{k: _plain(v) for k, v in curve.items()}, "layers": by_layer}


def _wins(call: layer_outputs.LayerCall) -> dict[str, Any]:
    shares = wins.win_shares(call.x, call.kernel, call.filter_bias, **call.geometry)
    top = shares.max(axis=-1)
    return {
        "nodes": top.size,
        "dead_nodes": int(np.isnan(top).sum()),
        "collapsed_nodes": int((top >= COLLAPSED_SHARE).sum()),
        "shares": _plain(shares),
        "orbits": wins.orbit_scores(call.kernel),
    }


def _groups_and_names(runs: Sequence[Run]) -> tuple[list[int], list[str]]:
    """For each run. Runs that differ only in their seed share both."""
    recipes = [
        (run.spec.with_settings(seed=0).config, run.spec.data_checksum, run.spec.checksums)
        for run in runs
    ]
    seeds = [(recipe, run.config.seed) for recipe, run in zip(recipes, runs, strict=True)]
    # A run with another's seed too, such as an earlier state of it, stands alone.
    firsts = [
        recipes.index(recipe) if seeds.index(seed) == i else i
        for i, (recipe, seed) in enumerate(zip(recipes, seeds, strict=True))
    ]
    distinct = list(dict.fromkeys(firsts))
    check_count("the number of different networks", len(distinct), 1, _MOST_NETWORKS)
    names = {first: runs[first].spec.label for first in distinct}
    if len(set(names.values())) < len(names):
        names = {first: f"{name} in {runs[first].workdir.name}" for first, name in names.items()}
    return [distinct.index(first) + 1 for first in firsts], [names[first] for first in firsts]


def _transformations(given: Any, shape: Sequence[int], fill: str) -> list[Transformation]:
    single = isinstance(given, str | Transformation)
    kinds = [find(kind, shape, fill) for kind in ([given] if single else given or _USUAL)]
    # The other keys of a network's record:
    taken = {"name", "run", "group", "seed", "trained", "images", "wins", "majority_accuracy"}
    taken.add("fine_tuned")
    for kind in kinds:
        if kind.name in taken:
            raise InputError(f"the name {kind.name!r} is taken; give the transformation another")
        taken.add(kind.name)
    return kinds


def _filter_figures(
    name: str, calls: dict[str, layer_outputs.LayerCall], found: Any
) -> dict[str, Any]:
    from nptn_jax._src.figures import filters

    sets = {layer: (call.kernel, found[layer]["shares"]) for layer, call in calls.items()}
    first = next(iter(calls.values()))
    x = first.x[: filters.MOST_IMAGES]
    winners = wins.winner_map(x, first.kernel, first.filter_bias, **first.geometry)
    return {
        "filters": filters.filter_sets(name, sets),
        "winners": filters.winner_maps(name, x, winners, first.kernel.shape[-1]),
    }


def _start_of(run: Run, train: Part, images: np.ndarray, data_dir: Any) -> Run:
    """The run's first weights. An export or an older run has them built again from their source."""
    if (
        run.config.frozen
        or not run.spec.took_over_weights
        or (run.workdir / workdir.START).exists()
    ):
        return run.untrained(images)
    spec = run.spec
    try:
        origin = origin_of(spec.config, spec.network.components, data_dir)
        assert origin is not None
        if origin.checksum != spec.checksums.get("weights", origin.checksum):
            raise InputError(f"{origin.name} has changed since")
    except InputError as error:
        raise InputError(
            f"{run.workdir} is compared with the weights that it began with, and does not hold "
            f"them: {error}"
        ) from error
    variables = starting_variables(origin, spec, spec.network.initial_variables(spec.config.seed))
    return run.with_weights(with_fitted_head(spec, train, variables), images)


def measure_invariance(
    runs: Run | files.PathLike | Sequence[Run | files.PathLike],
    *,
    output: files.PathLike | None = None,
    num_images: int = 512,
    dataset: load.Source | None = None,
    data_dir: files.PathLike | None = None,
    transformations: Sequence[str | Transformation] | None = None,
    fill: str | None = None,
) -> InvarianceReport:
    """Measures runs beside their untrained selves, as `nptn invariance` does.

    "Untrained" is a run's own start: for a fine-tuned run, the weights that it took over. Unless
    they are frozen, it gets its BatchNorm statistics from 128 training images, since with the
    initial ones it may predict one class and so look invariant.

    Wins are counted on up to 128
    images. Complex maps count by their magnitudes. Dead channels are left out of a layer's mean,
    and counted in `dead_channels`. Pixels are not clipped.

    Args:
        runs: One or several: each a `Run`, or the folder of a run or an export. Runs that differ
            only in their seed are shown as one band.
        output: The folder for invariance.json and the figures. The default is `invariance` in the
            first run's folder.
        num_images: How many test images to use. They are taken without the run's own rotation.
        dataset: The runs' data, if it has moved or was given as arrays; or other data, as in
            `evaluate`. Images that a run was trained on are left out.
        data_dir: As in `load_dataset`.
        transformations: Built-in ones by name, and your own, each a `Transformation` or its
            `module:name`. The default is "rotation", "shift" and "scale".
        fill: "black", "reflect" or "edge". The default is black if most of the images' borders
            are, and else a reflection.
    """
    from nptn_jax._src.figures import invariance

    check_count("num_images", num_images, 2, MAX_IMAGES)
    opened = [as_run(r) for r in ([runs] if isinstance(runs, Run | str | os.PathLike) else runs)]
    groups, names = _groups_and_names(opened)
    samples, starts = [], []
    for run in opened:
        data = StoredData(run, dataset, data_dir)
        calibration = _sample(data.for_training, _CALIBRATION_IMAGES).images
        samples.append((_sample(data.examples().part, num_images), calibration))
        starts.append(_start_of(run, data.for_training, calibration, data_dir))
    fill = fill or usual_fill(np.asarray(opened[0].predictor.pixels(samples[0][1])))
    kinds = [_transformations(transformations, run.image_shape, fill) for run in opened]
    folder = files.absolute(output or opened[0].workdir / "invariance")
    outputs.check(folder, ["invariance.json", "predictions.png", "layers.png", "wins.png"])

    networks: list[dict[str, Any]] = []
    figures: dict[str, Any] = {}
    functions: dict[int, Any] = {}  # With the weights as an argument, a group shares compilations.
    progress = bar(None, "Measuring", total=2 * sum(map(len, kinds)))
    for i, run in enumerate(opened):
        test, first = samples[i][0], groups[i] not in functions
        symmetry = layer_outputs.group_of(run)
        if first:
            functions[groups[i]] = [
                functools.partial(layer_outputs.scores, run),
                functools.partial(layer_outputs.activations, run, symmetry),
            ]
        for network in (run, starts[i]):
            scores, layers = (Partial(f, network.variables) for f in functions[groups[i]])
            calls = layer_outputs.layer_calls(
                network, run.predictor.pixels(test.take(slice(_WIN_IMAGES)))
            )
            found = {layer: _wins(call) for layer, call in calls.items()}
            networks.append(
                {"name": names[i], "run": i + 1, "group": groups[i], "seed": run.config.seed}
                | {"trained": network is run, "images": len(test), "wins": found}
                | {"fine_tuned": run.spec.took_over_weights}
                | {"majority_accuracy": _plain(100 * np.bincount(test.labels).max() / len(test))}
            )
            for kind in kinds[i]:
                networks[-1][kind.name] = _against(kind, scores, layers, test, symmetry)
                progress.update()
            if calls and first and network is run:
                drawn = _filter_figures(names[i], calls, found)
                figures |= {f"{name}-{i + 1}": figure for name, figure in drawn.items()}
    progress.close()

    record: dict[str, Any] = {
        "transformations": [k.name for k in kinds[0]],
        "fill": fill,
        "networks": networks,
    }
    bands = conclusions.by_network(networks)
    figures["predictions"] = invariance.curves(bands, record["transformations"])
    figures["layers"] = invariance.layers(bands, record["transformations"])
    if any(network["wins"] for network in networks):
        figures["wins"] = invariance.win_shares(bands)
    outputs.write(folder, {"invariance.json": files.record_text(record)}, figures)
    text = f"{conclusions.markdown(record)}\nFigures and invariance.json: {output or folder}\n"
    return InvarianceReport(text, files.read_record(folder / "invariance.json"), figures)
