"""`export`: a run's model, in forms that need neither pickle nor its checkpoints."""

import tempfile
from pathlib import Path

import jax
import numpy as np

from nptn_jax._src import files
from nptn_jax._src.errors import InputError
from nptn_jax._src.runs import checkpoints, weights, workdir
from nptn_jax._src.runs.run import Run, as_run

ARTIFACT = "model.jaxexport"


def export(run: Run | files.PathLike, output: files.PathLike) -> Path:
    """Writes a run's model into the new folder `output`, as `nptn export` does.

    The folder holds weights.safetensors, the run's records, and model.jaxexport. That is a
    serialised `jax.export` function for CPU, CUDA and TPU, from uint8 images (B, H, W, C) of any
    B to probabilities (B, classes), and it runs without nptn_jax. `load_run` reads the folder.
    """
    run, folder = as_run(run), files.absolute(output)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"the output {folder} exists; choose a new folder")
    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("B"), *run.image_shape), np.uint8)
    arrays = checkpoints.to_arrays(run.variables)
    artifact = jax.export.export(jax.jit(run.__call__), platforms=("cpu", "cuda", "tpu"))(images)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export", dir=folder.parent) as scratch:
        draft = Path(scratch) / "export"
        draft.mkdir()
        (draft / ARTIFACT).write_bytes(artifact.serialize())
        weights.write(draft / weights.FILE, arrays)
        files.write_record(draft / workdir.SPEC, run._spec.record())
        if run.result is not None:
            files.write_record(draft / workdir.RESULT, run.result)
            workdir.write_metrics(draft, run.metrics)
        draft.replace(folder)
    return folder
