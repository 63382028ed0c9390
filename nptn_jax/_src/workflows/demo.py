"""`demo`: the project's two jobs in small."""

from pathlib import Path
from typing import Any

from nptn_jax._src import files
from nptn_jax._src.analysis.discovery import discover
from nptn_jax._src.launch.train import train
from nptn_jax._src.reports.report import Report
from nptn_jax._src.runs import outputs
from nptn_jax._src.text import markdown_table

# The paper's network takes a third of the default one's time.
_QUICK: dict[str, Any] = {"model": "two_layer", "pool": 3, "pretrained": "none"}
_QUICK |= {"optimizer": "adamw", "schedule": "cosine", "learning_rate": 0.01}
_COLUMNS = {
    "Network": "{network}",
    "Filters": "{num_filters}",
    "Test error": "{test_error:.2f}%",
    "Test loss": "{test_loss:.3f}",
    "Seconds": "{train_seconds:.0f}",
}


def demo(workdir: files.PathLike = "runs/demo") -> Report:
    """Trains an NPTN and a ConvNet, then finds turned digits' invariances, as `nptn demo` does.

    `workdir` gets the runs `nptn` and `conv`, their learning curves in demo.png, and in `found`
    what `discover` writes. All the digits are packaged.
    """
    from nptn_jax._src.figures import curves

    folder = files.absolute(workdir)
    outputs.check(folder, ["demo.png"])
    runs = [train(folder / layer, layer=layer, rotation=90) for layer in ("nptn", "conv")]
    figure = curves.learning_curves({run.spec.label: run.metrics for run in runs})
    outputs.write(folder, {}, {"demo.png": figure})
    found = discover(folder / "found", dataset="task:turned", **_QUICK)
    assert found is not None
    rows = [{"network": run.spec.label, **(run.result or {})} for run in runs]
    cells = ([form.format(**row) for form in _COLUMNS.values()] for row in rows)
    text = (
        "## An NPTN, and a ConvNet with as many filters\n\n"
        f"Digits rotated by up to 90°: {rows[0]['num_train']:,} training images, "
        f"{runs[0].config.epochs} epochs, one seed.\n\n{markdown_table(list(_COLUMNS), cells)}\n"
        "## Finding the invariances of digits that lie at any angle\n\n"
        f"The search is told nothing of their angles.\n\n{found.markdown}\n"
        f"Pictures: {Path(workdir) / 'demo.png'} and {Path(workdir) / 'found' / 'edges.png'}\n"
    )
    return Report(text, rows, {"demo": figure, **found.figures})
