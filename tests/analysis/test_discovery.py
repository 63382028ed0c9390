"""`discover` and `augment="auto"`, on images whose invariances are planted."""

import json
import re
import shlex
import shutil
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from flax import linen as nn

import nptn_jax
from nptn_jax import InputError, Transformation
from nptn_jax._src.analysis import advice, discovery
from nptn_jax._src.analysis.data_symmetry import DataSymmetry
from nptn_jax._src.analysis.moves import MOST_LOSS
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.search import class_pairs, transformation_costs
from nptn_jax._src.search.range_search import RangeSearch
from nptn_jax._src.transformations.groups import Group
from nptn_jax._src.workflows import compare
from tests.helpers import TINY_DINOV2, assert_close, devices


class Dense(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.num_classes)(nn.relu(nn.Dense(32)(x.reshape(len(x), -1))))


class Normed(Dense):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.num_classes)(nn.BatchNorm(not train)(x.reshape(len(x), -1)))


def planted(count=600):
    """The class is a dot's half, upper or lower, and its brightness. Left and right are alike."""
    random, labels = np.random.default_rng(0), np.arange(count) % 4
    images = random.integers(8, size=(count, 6, 6))
    rows, columns = (
        4 * (labels % 2) + random.integers(2, size=count),
        random.integers(6, size=count),
    )
    images[range(count), rows, columns] = np.where(labels < 2, 240, 150)
    return images.astype(np.uint8), np.array(["up", "down", "dim up", "dim down"])[labels]


def darken(images, amount):
    return images * (1 - amount)


DARKEN = Transformation(darken, [0, 0.9])
SETTINGS = {
    "model": Dense,
    "learning_rate": 0.02,
    "epochs": 40,
    "batch_size": 32,
    "progress": False,
}
SETTINGS |= {"dataset": planted(), "eval_every": 100}
TRIED = ["flip", "turns", DARKEN]
AS_DISCOVERED = {"flip": 1, "turns": 0, DARKEN: "auto"}


@pytest.fixture(scope="module", autouse=True)
def _few_random_filters():
    """They are enough for 6x6 images, and quick. test_moves.py has the usual number."""
    with mock.patch("nptn_jax._src.analysis.random_features._FILTERS", 12):
        yield


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return nptn_jax.discover(tmp_path_factory.mktemp("found"), transformations=TRIED, **SETTINGS)


def test_it_finds_what_was_planted(found):
    assert (found.ranges["flip"], found.ranges["turns"]) == (1, 0)
    assert 0 < found.ranges["darken"] < 0.25 > found.harmless["darken"] > 0
    rows = {row["name"]: row for row in found.rows}
    assert [row["verdict"] for row in rows.values()] == ["free", "limited", "no"]
    assert rows["darken"]["confusions"][0] in {("up", "dim up"), ("down", "dim down")}
    assert {name.split()[-1] for name in rows["turns"]["confusions"][0]} == {"up", "down"}
    assert re.search(r"half turn +\| no", repr(found))
    assert found.plain.result["data_checksum"] == found.run.result["data_checksum"]


def test_the_result_can_be_used_again(found, tmp_path):
    run = nptn_jax.train(tmp_path, augment=found.ranges, **SETTINGS | {"epochs": 1})
    assert run.config.augment == found.ranges
    (line,) = (line for line in found.markdown.splitlines() if "--augment" in line)
    flag = shlex.split(line)[0].removeprefix("--augment=")
    assert nptn_jax.Config(augment=flag).augment["flip"] == 1
    opened = nptn_jax.load_run(found.run.workdir, model=Dense)
    assert "flip, darken up to" in repr(opened)


def test_it_leads_with_the_group_how_sure_that_is_and_what_to_run(found):
    assert (found.group, found.variants) == ("d1", ["conv", "conv_d1", "tn_d1", "group_d1"])
    lead, command, *_ = found.markdown.split("\n\n")
    assert lead.startswith("These images have the symmetry **d1**: flips. ")
    assert "random filters, since facebook/dinov2-small could not be downloaded" in lead
    assert re.match(r" +nptn_jax.train\(.*dataset=\.\.\., model=\.\.\., .*symmetry='d1'", command)


def test_the_advice_never_contradicts_the_table(found):
    for row in found.rows:
        assert row["verdict"] not in ("free", "limited") or row["cost"] <= row["limit"]
        assert row["verdict"] == "cannot tell" or found.ranges[row["name"]] <= row["harmless"]


def test_ranges_that_did_worse_than_none_are_not_advised(found, tmp_path):
    folder = shutil.copytree(found.run.workdir.parent, tmp_path / "found")
    path = folder / "run" / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"validation_balanced_accuracy": 50}))
    worse = nptn_jax.discover(folder, transformations=TRIED, **SETTINGS)
    assert (worse.group, any(worse.ranges.values())) == ("d1", False)
    assert "So train without augmentation" in worse.markdown


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"pretrained": TINY_DINOV2, "image_size": 5},
        {"model": "two_layer", "pool": 1, "pretrained": TINY_DINOV2},
        {"layer": "tn", "layer_options": {"group": "c4"}, "validation_fraction": 0.2},
    ],
)
def test_the_next_command_works_with_the_flags_that_were_given(given, tmp_path, nptn, monkeypatch):
    def stop(*_, **__):
        raise KeyboardInterrupt("ready to train")

    monkeypatch.setattr("nptn_jax._src.launch.scheduling._train_cohort", stop)
    monkeypatch.setattr(compare, "_say_duration", stop)
    np.savez(tmp_path / "my set.npz", images=planted()[0], labels=planted()[1])
    given = {"dataset": tmp_path / "my set.npz", **given}
    symmetry = DataSymmetry(Group.named("d2"), [], None, {}, 9, given.get("pretrained"), None)
    text = advice.command(symmetry, {"shift": 1}, given, discovery._for_training(given), tmp_path)
    assert "ready to train" in nptn(*shlex.split(text)[1:], status=130)


def test_a_search_resumes_bit_for_bit(found, tmp_path):
    def stop(metrics, _):
        if metrics["epoch"] in (2, 9):
            raise KeyboardInterrupt

    options = SETTINGS | {"augment": AS_DISCOVERED}
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            nptn_jax.train(tmp_path, callback=stop, **options)
    run = nptn_jax.train(tmp_path, **options)
    assert run.metrics == found.run.metrics
    assert_close(run.variables, found.run.variables, 0)


def test_a_search_finds_the_same_on_several_devices(found, tmp_path):
    with devices(4):
        run = nptn_jax.train(tmp_path, augment=AS_DISCOVERED, **SETTINGS)
    assert run.result["devices"]["count"] == 4
    assert run.result["ranges/darken"] == pytest.approx(found.run.result["ranges/darken"], rel=0.2)


def test_a_search_alone_finds_the_flip_too(tmp_path):
    run = nptn_jax.train(tmp_path, augment=dict.fromkeys(TRIED, "auto"), **SETTINGS)
    assert (run.result["ranges/flip"], run.result["ranges/turns"]) == (1, 0)


class ColourBlind(Dense):
    def __call__(self, x, train):
        return super().__call__(x.sum(axis=-1), train)


@pytest.mark.parametrize(("hues", "is_free"), [(1, False), (3, True)])
def test_hue_is_free_only_if_the_images_have_all_hues(tmp_path, hues, is_free):
    """A network that has not yet learned colour minds no hue, whatever the data."""
    images, labels = planted()
    tints = 0.9 - 0.1 * np.eye(3)[np.random.default_rng(2).integers(hues, size=len(images))]
    tinted = (images[..., None] * tints[:, None, None]).astype(np.uint8)
    settings = SETTINGS | {"dataset": (tinted, labels), "model": ColourBlind}
    run = nptn_jax.train(tmp_path, augment={"hue": "auto"}, **settings)
    assert (run.result["ranges/hue"] == 180) == is_free


def test_a_network_that_learns_nothing_cannot_tell(tmp_path):
    images, labels = planted()
    settings = SETTINGS | {"dataset": (images, np.random.default_rng(1).permutation(labels))}
    found = nptn_jax.discover(tmp_path, transformations=TRIED, **settings)
    assert found.group is None
    assert {row["name"]: row["verdict"] for row in found.rows if row["name"] != "turns"} == {
        "flip": "cannot tell",
        "darken": "cannot tell",
    }


def test_bad_input_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="at least 30 validation images"):
        nptn_jax.discover(tmp_path, **SETTINGS | {"dataset": planted(60)})
    with pytest.raises(InputError, match="at the amount 0"):
        nptn_jax.discover(
            tmp_path, transformations=[Transformation(lambda x, a: a * x, [1])], **SETTINGS
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_augerino_widens_what_is_harmless_and_narrows_what_is_not(tmp_path):
    run = nptn_jax.train(
        tmp_path, method="augerino", method_options={"start": [0, 0, 1, -5, -5, -5]}, **SETTINGS
    )
    first, last = run.metrics[0], run.metrics[-1]
    assert last["metrics/shift_right"] > first["metrics/shift_right"]
    assert last["metrics/rotation"] < first["metrics/rotation"]
    exported = nptn_jax.load_run(nptn_jax.export(run, tmp_path / "export"), model=Dense)
    assert_close(exported.predict(planted(4)[0][2:]), run.predict(planted(4)[0])[2:])


@pytest.mark.parametrize(("turns", "free"), [(0.0, True), (0.2, False)])
def test_rotation_is_free_only_if_quarter_turns_are(turns, free, tiny_run):
    part = nptn_jax.load_dataset("mnist_sample", max_examples=64).train
    spec = tiny_run.spec.with_settings(augment={"turns": "auto", "rotation": "auto"})
    search = RangeSearch(spec, part, part)

    def costs(each, *_):
        return np.full(64, turns if each.name == "turns" else 0.03), None

    meter = SimpleNamespace(costs=costs, skill=1, weights=1, pair_ruined_by_group=lambda _: None)
    for i in (0, 1, 0, 1):
        search._test_group(i, meter, np.arange(64), meter)
    assert search._is_free(1) == free


def test_a_study_sets_a_search_beside_its_baseline(tmp_path):
    settings = {name: value for name, value in SETTINGS.items() if name != "progress"}
    variants = {"none": {}, "auto": {"augment": {"flip": "auto"}}}
    study = nptn_jax.Study(name="s", settings=settings | {"epochs": 1}, variants=variants, seeds=1)
    rows = nptn_jax.run_study(study, tmp_path, progress=False).rows
    assert [row["seeds"] for row in rows] == [1, 1]


def test_a_study_also_scores_each_run_averaged_over_its_own_draws(tmp_path):
    settings = {name: value for name, value in SETTINGS.items() if name != "progress"}
    variants = {
        "none": {},
        "noise": {"augment": {"noise": 60}},
        "augerino": {"method": "augerino", "method_options": {"draws": 0, "start": [0] * 6}},
    }
    options = {
        "settings": settings | {"epochs": 2, "model": Normed},
        "seeds": 1,
        "metric": "loss",
        "average": 2,
    }
    study = nptn_jax.Study(name="s", variants=variants, **options)
    report = nptn_jax.run_study(study, tmp_path, progress=False)
    plain, averaged = ([row["mean"] for row in report.rows[i : i + 3]] for i in (0, 3))
    assert report.rows[3]["schedule"] == "2 epochs, averaged over 2 draws"
    assert [one == other for one, other in zip(plain, averaged, strict=True)] == [
        True,
        False,
        False,
    ]
    variants["augerino"]["method_options"]["draws"] = 2
    published = nptn_jax.train(tmp_path / "two", **options["settings"], **variants["augerino"])
    assert published.result["test_loss"] == pytest.approx(averaged[2], rel=1e-5)
    assert published.averaged(3).config.method_options["draws"] == 3


def signs(pair):
    """40 classes that no turn or flip changes, but for the first two, which `pair` swaps."""
    random, labels = np.random.default_rng(0), np.arange(1600) % 40
    shapes = random.uniform(0, 60, (40, 6, 6))
    shapes = sum(np.rot90(shapes, turns, (1, 2)) for turns in range(4))
    shapes = (shapes + shapes[:, :, ::-1]) / 2
    shapes = 120 + 2.5 * (shapes - shapes.mean())
    shapes[0, :2, :2] = 255
    shapes[1] = pair(shapes[0])
    images = (shapes[labels] + random.normal(0, 8, (1600, 6, 6))).clip(0, 255).astype(np.uint8)
    return {
        "images": images,
        "labels": labels,
        "class_names": ["one", "other", *map(str, range(38))],
    }


@pytest.mark.parametrize(
    ("pair", "name"), [(np.fliplr, "flip"), (lambda sign: np.rot90(sign, 2), "turns")]
)
def test_a_group_that_swaps_two_classes_of_forty_is_not_free(pair, name, tmp_path):
    settings = SETTINGS | {"dataset": signs(pair), "epochs": 15, "learning_rate": 0.005}
    found = nptn_jax.discover(tmp_path, transformations=[name], **settings)
    (row,) = found.rows
    assert (row["verdict"], found.ranges[name]) == ("no", 0)
    assert set(row["confusions"][0]) == {"one", "other"}
    assert all(move["loss"] < MOST_LOSS for move in found.moves)  # The mean would let it pass.

    run = nptn_jax.train(tmp_path / "searched", augment={name: "auto"}, **settings)
    assert set(run.result["ruined_pairs"][name]) == {"one", "other"}
    assert f"{name}, which turns o" in repr(run)
    assert run.result["test_error"] <= found.plain.result["test_error"] + 1


def test_a_pair_is_named_only_on_evidence():
    def twins(probabilities):
        return class_pairs.twins(class_pairs.torn(labels, probabilities))

    labels = np.arange(30) % 3
    right = np.eye(3)[labels]
    swapped, torn = right[:, [1, 0, 2]], right.copy()
    torn[labels < 2] = 0.5, 0.5, 0
    assert class_pairs.ruined(labels, right, swapped) == twins(torn) == (0, 1)
    assert class_pairs.ruined(labels, right, right) is twins(right) is None
    one_slip = np.concatenate([swapped[:1], right[1:]])
    assert class_pairs.ruined(labels, right, one_slip) is None
    assert twins(np.full((30, 3), 0.25)) is None


def test_a_simple_classifier_stands_in_where_the_network_cannot_tell_two_classes_apart():
    def torn(part):
        logits = np.zeros((len(part), 2))
        return Predictions(part.labels, None, 0 * part.labels, logits[:, 0], logits)

    labels = np.arange(120) % 2
    images = np.random.default_rng(0).normal(100 + 15 * labels[:, None, None], 9, (120, 6, 6))
    data = nptn_jax.load_dataset((np.uint8(images), labels))
    meter = transformation_costs.CostMeter(data.test, torn, "black", None, train=data.train)
    brightness, flip = (nptn_jax.transformations.builtin(n, [1]) for n in ("brightness", "flip"))
    assert meter.ruined_pair(brightness, 15) in ((0, 1), (1, 0))
    assert meter.ruined_pair(brightness, 2) is meter.pair_ruined_by_group(flip) is None
