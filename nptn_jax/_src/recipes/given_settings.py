"""Takes the keywords of a call, and returns the job that they mean in a folder."""

from pathlib import Path
from typing import Any

from nptn_jax._src import files
from nptn_jax._src.config import Config, make_config
from nptn_jax._src.data import load
from nptn_jax._src.errors import InputError, check_names
from nptn_jax._src.names import DATASETS
from nptn_jax._src.recipes import inherited_settings, resolve, resuming
from nptn_jax._src.recipes.default_search import job_with_default_search
from nptn_jax._src.recipes.jobs import Job, make_job


def given_config(settings: dict[str, Any]) -> tuple[Config, load.Source]:
    """Returns the config of these settings, which may hold objects, and their data's source."""
    settings = {name: value for name, value in settings.items() if value is not None}
    settings = inherited_settings.with_inherited_settings(settings)
    source = settings.get("dataset", Config.usual()["dataset"])
    return make_config(settings | {"dataset": load.source_name(source)}), source


def job_in(folder: Path, settings: dict[str, Any], data_dir: files.PathLike | None) -> Job:
    """Returns the job of these settings.

    The others come from the run that `folder` holds, or else are today's defaults.
    """
    check_names("setting", settings, Config.names())
    if stored := resuming.run_in(folder):
        settings = resuming.with_stored_settings(folder, stored.config, settings)
    config, source = given_config(settings)
    resolve.components_of(config)  # A mistake here should not wait for the data.
    is_path = config.dataset not in (*DATASETS, "arrays")
    if is_path and folder.is_relative_to(files.absolute(str(config.dataset))):
        raise InputError(f"the workdir {folder} is inside the dataset, and would become a class")
    return (
        make_job(config, source, data_dir)
        if stored
        else job_with_default_search(config, source, data_dir)
    )
