"""Shows how trained NPTN layers use their G filters, on validation images.

    python -m scripts.measure_filter_use DATA_DIR RUN...

Runs with the same variant are averaged. A layer's convolution has each node's filters averaged by
their shares of its wins; the last column is the part of the output's variance that it explains.
"""

import collections
import sys
from collections.abc import Iterator

import numpy as np

import nptn_jax
from nptn_jax._src.analysis import probe, wins
from nptn_jax._src.analysis.report import COLLAPSED_SHARE
from nptn_jax._src.runs.examples import own_data
from nptn_jax._src.text import markdown_table
from scripts.study_runs import by_variant

_IMAGES = 256
_MEASURES = ("Busiest filter's wins", "Collapsed nodes", "Explained by a convolution")


def filter_use(call: probe.LayerCall) -> tuple[float, float, float]:
    """The three measures of one layer, in percent."""
    shares = wins.win_shares(call.x, call.kernel, call.filter_bias, **call.geometry)
    busiest = shares.max(axis=-1)
    averaged = (call.kernel * np.nan_to_num(shares)).sum(axis=-1, keepdims=True)
    y = nptn_jax.nptn_conv(call.x, call.kernel, call.filter_bias, **call.geometry)
    linear = nptn_jax.nptn_conv(call.x, averaged, **call.geometry)
    pairs = zip(*(np.reshape(v, (-1, y.shape[-1])).T for v in (y, linear)), strict=True)
    explained = np.mean([np.corrcoef(*pair)[0, 1] ** 2 for pair in pairs])
    return 100 * np.nanmean(busiest), 100 * np.mean(busiest >= COLLAPSED_SHARE), 100 * explained


def _layers(run: nptn_jax.Run, data_dir: str) -> Iterator[tuple[str, probe.LayerCall]]:
    validation = own_data(run, None, data_dir).validation
    if validation is None:
        sys.exit(f"{run.workdir} has no validation data")
    for name, call in probe.layer_calls(run, validation.images[:_IMAGES]).items():
        if call.kernel.shape[-1] > 1:
            yield name, call


def main() -> None:
    found = collections.defaultdict(list)
    for variant, runs in by_variant(sys.argv[2:]).items():
        for run in runs:
            for name, call in _layers(run, sys.argv[1]):
                found[variant, name].append(filter_use(call))
    rows = [
        [*key, len(seeds), *(f"{value:.0f}%" for value in np.mean(seeds, axis=0))]
        for key, seeds in found.items()
    ]
    print(markdown_table(["Variant", "Layer", "Seeds", *_MEASURES], rows))


if __name__ == "__main__":
    main()
