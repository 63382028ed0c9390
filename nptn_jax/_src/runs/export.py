"""`export`: a run's model, in forms that need neither pickle nor its checkpoints."""

import tempfile
from pathlib import Path
from typing import Any

import jax

from nptn_jax._src import files
from nptn_jax._src.errors import InputError, check_choice
from nptn_jax._src.ops import dispatch
from nptn_jax._src.runs import checkpoints, trained_images, weights, workdir
from nptn_jax._src.runs.onnx import write_onnx
from nptn_jax._src.runs.run import Run, as_run

ARTIFACT = "model.jaxexport"


def _artifact(run: Run) -> jax.export.Exported:
    shape = (*jax.export.symbolic_shape("B"), *run.image_shape)
    images = jax.ShapeDtypeStruct(shape, run.spec.preparation.dtype)

    def exported(function: Any) -> jax.export.Exported:
        return jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "tpu"))(images)

    try:
        return exported(lambda batch: run(batch))
    except (TypeError, jax.errors.InconclusiveDimensionOperation):
        # The model needs its batch's size as a number, as `len` gives it. So it gets single images.
        with dispatch.without_kernels():
            return exported(jax.vmap(lambda image: run(image[None])[0]))


def _preprocessing(run: Run) -> dict[str, Any]:
    preparation = run.spec.preparation
    inside = (
        "Inside the model, any compression is applied, any value_range becomes 0 to 255, and then "
        "(x - mean) / deviation."
    )
    return {
        "steps": [*preparation.steps(), inside],
        **vars(preparation),
        "dtype": preparation.dtype.name,
        **{key: getattr(run.spec, key) for key in ("mean", "deviation", "class_names")},
    }


def export(
    run: Run | files.PathLike,
    output: files.PathLike,
    *,
    format: str = "jax",
    average: str | int | None = None,
) -> Path:
    """Writes a run's model into the new folder `output`, as `nptn export` does.

    The folder holds weights.safetensors, the run's records, and model.jaxexport. That is a
    serialised `jax.export` function for CPU, CUDA and TPU, from images (B, H, W, C) of any B to
    probabilities (B, classes), and it runs without nptn_jax. The images are uint8, or for data of
    more than 8 bits float32 in its own units. `load_run` reads the folder.
    preprocessing.json says how a file becomes such an image.

    Args:
        run: A `Run`, or the folder of a run or an export.
        output: The new folder.
        format: "onnx" adds model.onnx, which computes the same. It needs the extra `onnx`.
        average: A group or a number of draws, as in `Run.averaged`.
    """
    check_choice("format", format, ("jax", "onnx"))
    run, folder = as_run(run).averaged(average), files.absolute(output)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"the output {folder} exists; choose a new folder")
    arrays, artifact = checkpoints.to_arrays(run.variables), _artifact(run)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export", dir=folder.parent) as scratch:
        draft = Path(scratch) / "export"
        draft.mkdir()
        (draft / ARTIFACT).write_bytes(artifact.serialize())
        if format == "onnx":
            write_onnx(run, draft / "model.onnx")
        files.write_record(draft / "preprocessing.json", _preprocessing(run))
        weights.write(draft / weights.FILE, arrays)
        files.write_record(draft / workdir.SPEC, run.spec.record())
        if trained := trained_images.read(run.workdir):
            trained_images.write(draft, trained)
        if run.result is not None:
            files.write_record(draft / workdir.RESULT, run.result)
            workdir.write_metrics(draft, run.metrics)
        draft.replace(folder)
    return folder
