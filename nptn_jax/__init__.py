"""Non-Parametric Transformation Networks (Pal and Savvides, AAAI 2019) in JAX and Flax.

Names are imported on first use, so that importing the package costs nothing.
"""

import importlib as _importlib
import typing as _typing

from nptn_jax._src.names import VERSION as _VERSION

if _typing.TYPE_CHECKING:
    from nptn_jax import analysis as analysis
    from nptn_jax import nnx as nnx
    from nptn_jax import transformations as transformations
    from nptn_jax._src.analysis.report import InvarianceReport as InvarianceReport
    from nptn_jax._src.analysis.report import measure_invariance as measure_invariance
    from nptn_jax._src.benchmark.check import Check as Check
    from nptn_jax._src.benchmark.check import check as check
    from nptn_jax._src.benchmark.run import Benchmark as Benchmark
    from nptn_jax._src.benchmark.run import benchmark as benchmark
    from nptn_jax._src.config import Config as Config
    from nptn_jax._src.data.dataset import Dataset as Dataset
    from nptn_jax._src.data.load import load_dataset as load_dataset
    from nptn_jax._src.errors import InputError as InputError
    from nptn_jax._src.errors import NptnError as NptnError
    from nptn_jax._src.layers.batch_statistics import estimate_batch_stats as estimate_batch_stats
    from nptn_jax._src.layers.convert import matched_widths as matched_widths
    from nptn_jax._src.layers.convert import params_from_conv as params_from_conv
    from nptn_jax._src.layers.group import GroupConv as GroupConv
    from nptn_jax._src.layers.harmonic import HarmonicConv as HarmonicConv
    from nptn_jax._src.layers.linen import NPTN as NPTN
    from nptn_jax._src.layers.maxout import Maxout as Maxout
    from nptn_jax._src.layers.orbit import TN as TN
    from nptn_jax._src.layers.prc import PRC as PRC
    from nptn_jax._src.layers.scattering import Scattering as Scattering
    from nptn_jax._src.layers.spatial_transformer import SpatialTransformer as SpatialTransformer
    from nptn_jax._src.models.resnet import ResNet as ResNet
    from nptn_jax._src.models.tigranet import TIGraNet as TIGraNet
    from nptn_jax._src.ops.conv import nptn_conv as nptn_conv
    from nptn_jax._src.ops.responses import nptn_responses as nptn_responses
    from nptn_jax._src.runs.evaluate import Evaluation as Evaluation
    from nptn_jax._src.runs.evaluate import evaluate as evaluate
    from nptn_jax._src.runs.export import export as export
    from nptn_jax._src.runs.predict import predict_files as predict_files
    from nptn_jax._src.runs.run import Run as Run
    from nptn_jax._src.runs.run import load_run as load_run
    from nptn_jax._src.studies.demo import demo as demo
    from nptn_jax._src.studies.report import Report as Report
    from nptn_jax._src.studies.report import report as report
    from nptn_jax._src.studies.study import Study as Study
    from nptn_jax._src.studies.sweep import plan_study as plan_study
    from nptn_jax._src.studies.sweep import run_study as run_study
    from nptn_jax._src.training.train import train as train

__version__ = _VERSION
_MODULES = ("analysis", "nnx", "transformations")
_HOMES = {
    "InvarianceReport": "analysis.report",
    "measure_invariance": "analysis.report",
    "Check": "benchmark.check",
    "check": "benchmark.check",
    "Benchmark": "benchmark.run",
    "benchmark": "benchmark.run",
    "Config": "config",
    "Dataset": "data.dataset",
    "load_dataset": "data.load",
    "InputError": "errors",
    "NptnError": "errors",
    "estimate_batch_stats": "layers.batch_statistics",
    "matched_widths": "layers.convert",
    "params_from_conv": "layers.convert",
    "NPTN": "layers.linen",
    "Maxout": "layers.maxout",
    "TN": "layers.orbit",
    "ResNet": "models.resnet",
    "nptn_conv": "ops.conv",
    "demo": "studies.demo",
    "Report": "studies.report",
    "report": "studies.report",
    "plan_study": "studies.sweep",
    "run_study": "studies.sweep",
    "export": "runs.export",
    "predict_files": "runs.predict",
    "Run": "runs.run",
    "load_run": "runs.run",
    "Study": "studies.study",
    "evaluate": "runs.evaluate",
    "Evaluation": "runs.evaluate",
    "nptn_responses": "ops.responses",
    "GroupConv": "layers.group",
    "PRC": "layers.prc",
    "SpatialTransformer": "layers.spatial_transformer",
    "Scattering": "layers.scattering",
    "HarmonicConv": "layers.harmonic",
    "TIGraNet": "models.tigranet",
    "train": "training.train",
}
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> _typing.Any:
    if name in (*_MODULES, "cli", "tfds"):
        return _importlib.import_module(f"nptn_jax.{name}")
    if name in _HOMES:
        return getattr(_importlib.import_module(f"nptn_jax._src.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'nptn_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
