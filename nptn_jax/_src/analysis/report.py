"""`measure_invariance`: every measure, for trained runs and their untrained controls."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.tree_util import Partial
from tqdm.auto import tqdm

from nptn_jax._src import files
from nptn_jax._src.analysis import measures, probe, wins
from nptn_jax._src.analysis.transformations import UNITS
from nptn_jax._src.config import label
from nptn_jax._src.data import load
from nptn_jax._src.data.dataset import Dataset, Part, fixed_order
from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.runs.run import Run, as_run
from nptn_jax._src.text import markdown_table

MAX_IMAGES = 100_000
COLLAPSED_SHARE = 0.99
_WIN_IMAGES = 128  # Every position of every image is a trial, so few are needed.


@dataclasses.dataclass(frozen=True, repr=False)
class InvarianceReport:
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

    def _repr_markdown_(self) -> str:
        return self.markdown


def _test_images(run: Run, count: int, source: load.Source | None, data_dir: Any) -> Part:
    if source is None and run.config.dataset == "arrays":
        raise InputError(f"{run.workdir} was trained on arrays; pass them again as dataset")
    data = source
    if not isinstance(data, Dataset):
        data = load.load(source or run.config.dataset, run.config, data_dir)
    if (data.class_names, data.image_shape) != (run.class_names, run.image_shape):
        raise InputError(f"{data.name} has other classes or image sizes than {run.workdir}")
    if data.checksum != run._spec.data_checksum:
        message = f"{data.name} is not the data that {run.workdir} was run on"
        if source is None:
            raise InputError(f"{message} any more; name it as dataset to measure on it anyway")
        warnings.warn(message, stacklevel=3)
    return data.test.subset(fixed_order(len(data.test))[:count])


def _plain(values: Any) -> Any:
    """For JSON, which has no NaN: lists of rounded numbers, with None for a dead unit."""
    return np.ma.masked_invalid(np.asarray(values, float).round(6)).tolist()


def _live_mean(values: np.ndarray) -> float | None:
    live = values[np.isfinite(values)]
    return _plain(live.mean()) if live.size else None


def _against(kind: str, scores: Partial, layers: Partial, test: Part) -> dict[str, Any]:
    images = test.images
    curve = measures.prediction_curve(scores, images, test.labels, kind=kind)
    in_place = measures.normalized_variance(layers, images, kind=kind)
    aligned = measures.normalized_variance(layers, images, kind=kind, align=True)
    errors = measures.equivariance_error(layers, images, kind=kind)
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
    return {"unit": UNITS[kind], **{k: _plain(v) for k, v in curve.items()}, "layers": by_layer}


def _wins(call: probe.LayerCall) -> dict[str, Any]:
    shares = wins.win_shares(call.x, call.kernel, call.filter_bias, **call.geometry)
    top = shares.max(axis=-1)
    return {
        "nodes": top.size,
        "dead_nodes": int(np.isnan(top).sum()),
        "collapsed_nodes": int((top >= COLLAPSED_SHARE).sum()),
        "shares": _plain(shares),
    }


def _summary(networks: list[dict[str, Any]]) -> str:
    def row(network: dict[str, Any]) -> list[str]:
        layers = network["wins"].values()
        collapsed, nodes = (sum(w[key] for w in layers) for key in ("collapsed_nodes", "nodes"))
        variances = (network[kind]["layers"]["scores"]["normalized_variance"] for kind in UNITS)
        return [
            network["name"] + ("" if network["trained"] else ", untrained"),
            " / ".join(f"{np.mean(network[kind]['accuracy']):.1f}" for kind in UNITS),
            " / ".join("dead" if value is None else f"{value:.2f}" for value in variances),
            f"{collapsed} of {nodes}" if nodes else "",
        ]

    header = ["Network", "Mean accuracy (%)", "Normalised variance of scores", "Collapsed nodes"]
    return (
        f"Each triple is for {' / '.join(UNITS)}.\n\n{markdown_table(header, map(row, networks))}"
    )


def measure_invariance(
    runs: Run | files.PathLike | Sequence[Run | files.PathLike],
    *,
    output: files.PathLike | None = None,
    num_images: int = 512,
    dataset: load.Source | None = None,
    data_dir: files.PathLike | None = None,
) -> InvarianceReport:
    """Measures runs beside their untrained selves, as `nptn invariance` does.

    Args:
        runs: One or several: each a `Run`, or the folder of a run or an export.
        output: The folder for invariance.json and the figures. The default is `invariance` in the
            first run's folder.
        num_images: How many test images to use. They are taken without the run's own rotation.
        dataset: The runs' data, if it has moved or was given as arrays.
        data_dir: As in `load_dataset`.
    """
    from nptn_jax._src.figures import filters, invariance, style

    check_count("num_images", num_images, 2, MAX_IMAGES)
    opened = [as_run(r) for r in ([runs] if isinstance(runs, Run | str | os.PathLike) else runs)]
    check_count("the number of runs", len(opened), 1, len(style.COLORS))
    tests = [_test_images(run, num_images, dataset, data_dir) for run in opened]
    folder = files.absolute(output or opened[0].workdir / "invariance")
    folder.mkdir(parents=True, exist_ok=True)
    names = [label(run.config) for run in opened]
    if len(set(names)) < len(names):
        names = [f"{name} in {run.workdir.name}" for name, run in zip(names, opened, strict=True)]

    networks, figures = [], {}
    with tqdm(total=2 * len(opened), desc="Measuring", leave=False, disable=None) as bar:
        for number, (name, run, test) in enumerate(zip(names, opened, tests, strict=True), 1):
            # With the weights as an argument, a run and its control share their compilations.
            functions = [functools.partial(f, run) for f in (probe.scores, probe.activations)]
            for network in (run, run.untrained()):
                scores, layers = (Partial(f, network.variables) for f in functions)
                calls = probe.layer_calls(network, test.take(slice(_WIN_IMAGES)))
                networks.append(
                    {"name": name, "run": number, "trained": network is run, "images": len(test)}
                    | {kind: _against(kind, scores, layers, test) for kind in UNITS}
                    | {"wins": {layer: _wins(call) for layer, call in calls.items()}}
                )
                if calls and network is run:
                    first = next(iter(calls.values()))
                    figures[f"filters-{number}"] = filters.filter_sets(name, calls, networks[-1])
                    figures[f"winners-{number}"] = filters.winner_maps(name, first)
                bar.update()

    figures |= {"predictions": invariance.curves(networks), "layers": invariance.layers(networks)}
    if any(network["wins"] for network in networks):
        figures["wins"] = invariance.win_shares(networks)
    for name, figure in figures.items():
        style.save(figure, folder / f"{name}.png")
    files.write_record(folder / "invariance.json", {"networks": networks})
    text = f"{_summary(networks)}\nFigures and invariance.json: {output or folder}\n"
    return InvarianceReport(text, files.read_record(folder / "invariance.json"), figures)
