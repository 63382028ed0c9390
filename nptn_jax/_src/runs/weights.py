"""Named arrays, such as an export's weights, as a safetensors file with a checksum."""

from pathlib import Path

import numpy as np

from nptn_jax._src import files
from nptn_jax._src.errors import InputError
from nptn_jax._src.runs.checkpoints import Arrays, digest

FILE = "weights.safetensors"


def write(path: Path, arrays: Arrays) -> None:
    import safetensors.numpy

    metadata = {"format_version": str(files.FORMAT_VERSION), "sha256": digest(arrays)}
    # The library writes an array's memory as it lies, even that of a transposed one.
    in_order = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    path.write_bytes(safetensors.numpy.save(in_order, metadata))


def read(path: Path) -> Arrays:
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, names = file.metadata(), file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        version, checksum = int(metadata["format_version"]), metadata["sha256"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    files.check_format({"format_version": version}, path)
    if digest(arrays) != checksum:
        raise InputError(f"{path} is damaged: its arrays do not match their checksum")
    return arrays
