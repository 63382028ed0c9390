"""Carries out a frozen run, which fits a head to fixed features and takes no steps."""

import dataclasses
import time

import jax
import numpy as np

from nptn_jax._src import files, hosts
from nptn_jax._src.heads import choice
from nptn_jax._src.heads.features import FrozenNetwork
from nptn_jax._src.launch.options import Options
from nptn_jax._src.launch.recorder import Recorder
from nptn_jax._src.models.costs import count_costs
from nptn_jax._src.recipes.origin import taken_over
from nptn_jax._src.runs import environment, workdir
from nptn_jax._src.runs.run import Run
from nptn_jax._src.scoring import predictions
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.setting_rules import AUTO
from nptn_jax._src.training.loop import EpochEnded
from nptn_jax._src.training.steps import TrainState


def fit(recorder: Recorder, options: Options) -> Run:
    """Fits and scores the head in a claimed folder, and records that as a run of one epoch."""
    began, job = time.monotonic(), recorder.job
    spec, data = job.spec, job.data
    assert job.origin is not None
    variables = taken_over(job.origin, spec)
    network = FrozenNetwork(spec, variables, options.progress)
    fitted = choice.fit_head(spec, network, data.train)
    variables = choice.with_head(spec, variables, fitted.head)
    about = {"together": 1, "step_ms": None} | environment.describe(jax.local_devices()[:1])
    if spec.config.symmetry == AUTO:
        spec = dataclasses.replace(spec, chosen_symmetry=str(fitted.group))
        about["accuracy_by_symmetry"] = fitted.accuracy_by_group
    recorder.job = job._replace(spec=spec, temperature=fitted.temperature)

    found = {}
    for name, part in data.parts().items():
        features = fitted.features if name == "train" else network.pooled(part, fitted.group)
        found[name] = predictions.from_logits(fitted.head.logits(features), part.labels)
    on_training = found.pop("train")
    row: dict[str, float] = {"epoch": 1, "step": spec.total_steps}
    row |= {
        f"train_{name}": float(METRICS[name].function(on_training) or 0)
        for name in ("loss", "error")
    }

    if hosts.is_first_host():  # The head must never be stored without the group that it is for.
        files.write_record(recorder.folder / workdir.SPEC, spec.record())
    recorder.open_metrics()
    recorder.add_epoch(EpochEnded(0, row, found))
    recorder.seconds = time.monotonic() - began
    recorder.save(TrainState(variables, (), np.array(spec.total_steps), {}))
    if options.callback:
        run = Run(recorder.folder, spec, None)
        run.variables = variables
        options.callback(dict(recorder.history[-1]), run)
    return recorder.finish(found, count_costs(spec.network) | about)
