"""`demo`: the project's main job in small."""

from pathlib import Path

from nptn_jax._src import files
from nptn_jax._src.runs import outputs
from nptn_jax._src.studies.report import Report
from nptn_jax._src.text import markdown_table
from nptn_jax._src.training.train import train


def demo(workdir: files.PathLike = "runs/demo") -> Report:
    """Trains an NPTN and its equal-filter ConvNet on the rotated MNIST sample, as `nptn demo` does.

    `workdir` gets the runs `nptn` and `conv`, and their learning curves in demo.png.
    """
    from nptn_jax._src.figures import curves

    folder = files.absolute(workdir)
    outputs.check(folder, ["demo.png"])
    runs = [train(folder / layer, layer=layer, rotation=90) for layer in ("nptn", "conv")]
    figure = curves.learning_curves({run._spec.label: run.metrics for run in runs})
    outputs.write(folder, {}, {"demo.png": figure})
    rows = [{"network": run._spec.label, **(run.result or {})} for run in runs]
    formats = {
        "Network": "{network}",
        "Filters": "{num_filters}",
        "Test error": "{test_error:.2f}%",
        "Test loss": "{test_loss:.3f}",
        "Seconds": "{train_seconds:.0f}",
    }
    table = markdown_table(list(formats), ([f.format(**r) for f in formats.values()] for r in rows))
    text = (
        f"Digits rotated by up to 90°: {rows[0]['num_train']:,} training images, "
        f"{runs[0].config.epochs} epochs, one seed.\n\n{table}\n"
        f"Learning curves: {Path(workdir) / 'demo.png'}\n"
    )
    return Report(text, rows, {"demo": figure})
