"""What the first release stored, named and returned does not move."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import nptn_jax
from nptn_jax._src.runs.spec import Spec
from nptn_jax._src.studies import catalog, plan, sweep
from nptn_jax._src.training.resolve import resolve
from tests.helpers import ROOT, assert_close

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"
NETWORKS = [
    *("conv", "conv_on_the_kernel", "nptn_mean", "maxout", "resnet", "eth80", "capsnet"),
    *("tn_turns", "tn_flips_turns", "tn_shifts", "tn_rotations"),
]


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    shutil.unpack_archive(FIXTURES / "networks.tar.xz", folder, filter="data")
    return folder


def stored(folder):
    expected = json.loads((folder / "expected.json").read_text())
    test, crop = nptn_jax.load_dataset("mnist_sample").test, slice(6, 6 + expected["side"])
    return expected, (test.images[:40, crop, crop], test.labels[:40] % 2)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_released_network_opens(name, networks):
    expected, (images, _) = stored(networks / name)
    with pytest.warns(UserWarning, match="weights of step 2 of 4"):
        run = nptn_jax.load_run(networks / name)
    assert_close(run.predict(images[:4]), np.array(expected["probabilities"]))
    assert expected["network"] in repr(run)


@pytest.mark.parametrize(
    "name",
    [n if n == "nptn_mean" else pytest.param(n, marks=pytest.mark.slow) for n in NETWORKS],
)
@pytest.mark.parametrize("resumed", [True, False], ids=["resumed", "afresh"])
def test_every_released_network_trains_to_the_same_end(name, resumed, networks, tmp_path):
    expected, data = stored(networks / name)
    if resumed:
        shutil.copytree(networks / name, tmp_path, dirs_exist_ok=True)
    run = nptn_jax.train(tmp_path, dataset=data, progress=False, **expected["settings"])
    assert_close(run.metrics, expected["metrics"], 1e-3)
    for key in ("num_filters", "num_params", "implementation"):
        assert run.result[key] == expected[key]


def test_the_committed_runs_keep_their_identities():
    paths = sorted((ROOT / "experiments" / "results").glob("*/*/result.json"))
    assert len(paths) >= 176
    for path in paths:
        record = json.loads(path.read_text())
        place, config = record["study"], record["config"]
        runs = plan.plan(
            catalog.get(place["name"]),
            preset="cpu",
            variants=[place["variant"]],
            conditions=[place["condition"]],
            seeds=config["seed"] + 1,
            epochs=place.get("overrides", config)["epochs"],
            implementation=config["implementation"],
        )
        run = runs[0 if place.get("cut_short") else -1]
        run = dataclasses.replace(run, trial=place.get("tuned"))
        spec = Spec.from_record(record)
        planned = run.config
        if catalog.get(place["name"]).tune:  # Tuning sets a tenth of the training images aside.
            planned = dataclasses.replace(planned, validation_fraction=0.1)
        again = resolve(planned, spec.image_shape, spec.num_train)
        identity = sweep.identity(dataclasses.replace(spec, config=again))
        assert path.parent.name == f"{run.name}-{identity}"


def test_a_run_keeps_its_attributes():
    run = nptn_jax.load_run(FIXTURES / "run")
    assert run.workdir == FIXTURES.resolve() / "run"
    assert run.config == nptn_jax.Config(**run.result["config"])
    assert hash(run.config) == hash(dataclasses.replace(run.config))
    assert (run.config.model, run.config.layer, run.config.channels) == ("two_layer", "nptn", 2)
    assert (run.class_names, run.image_shape) == (tuple("0123456789"), (28, 28, 1))
    assert run.variables.keys() == {"params", "batch_stats"}
    images = np.zeros((2, 28, 28, 1), np.uint8)
    scores = run.model.apply(run.variables, run.normalize(images))
    assert_close(run.model.probabilities(scores), run(images))
    assert run.untrained().result is None
