"""`discover` and `augment="auto"`, on images whose invariances are planted."""

import shlex
from types import SimpleNamespace

import numpy as np
import pytest
from flax import linen as nn

import nptn_jax
from nptn_jax import InputError, Transformation
from nptn_jax._src.analysis import advice, findings
from nptn_jax._src.scoring.predictions import Predictions
from nptn_jax._src.search import class_pairs, transformation_costs
from nptn_jax._src.search.range_search import RangeSearch
from nptn_jax._src.transformations.groups import Group
from nptn_jax._src.workflows import compare
from tests.helpers import assert_close, devices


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


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return nptn_jax.discover(tmp_path_factory.mktemp("found"), transformations=TRIED, **SETTINGS)


def test_it_finds_what_was_planted(found):
    assert (found.ranges["flip"], found.ranges["turns"]) == (1, 0)
    assert 0 < found.ranges["darken"] < 0.25 > found.harmless["darken"] > 0
    rows = {row["name"]: row for row in found.rows}
    assert [row["verdict"] for row in rows.values()] == ["free", "limited", "no"]
    assert rows["darken"]["confusions"][0] in {("up", "dim up"), ("down", "dim down")}
    assert {("up", "down"), ("down", "up")} & set(rows["turns"]["confusions"])
    assert "turns: no" in repr(found)
    assert found.plain.result["data_checksum"] == found.run.result["data_checksum"]


def test_the_result_can_be_used_again(found, tmp_path):
    run = nptn_jax.train(tmp_path, augment=found.ranges, **SETTINGS | {"epochs": 1})
    assert run.config.augment == found.ranges
    (line,) = (line for line in found.markdown.splitlines() if "--augment" in line)
    flag = shlex.split(line)[0].removeprefix("--augment=")
    assert nptn_jax.Config(augment=flag).augment["flip"] == 1
    opened = nptn_jax.load_run(found.run.workdir, model=Dense)
    assert "flip, darken up to" in repr(opened)


def test_compare_takes_the_advice(found):
    assert (found.group, found.variants) == ("d1", ["conv", "conv_d1", "tn_d1", "group_d1"])
    assert found.markdown.split()[-1] == f"--variants={','.join(found.variants)}"
    settings = compare._variants(found.variants, {})
    assert settings["conv_d1"]["augment"] == {"flip": 1}
    assert (
        settings["tn_d1"]["layer_options"]
        == settings["group_d1"]["model_options"]
        == {"group": "d1"}
    )


@pytest.mark.parametrize(
    ("verdicts", "group"),
    [
        ({"turns": "free", "flip": "free"}, "d4"),
        ({"rotation": "free", "flip": "no"}, "c4"),
        ({"rotation": "limited", "turns": "cannot tell", "hue": "free"}, "None"),
    ],
)
def test_the_advice_is_the_group_that_is_free(verdicts, group):
    rows = [
        findings.Finding(name, verdict, "", 0, 0, 0, 0, 0) for name, verdict in verdicts.items()
    ]
    assert str(advice.fitting_group(rows)) == group


def test_the_advised_group_resnet_has_at_most_four_orientations():
    group = Group.named("d4")
    assert advice.variants(group) == ["conv", "conv_d4", "tn_d4", "group_c4"]
    flags = [shlex.split(line) for line in advice.markdown(group, []).splitlines() if "{" in line]
    assert flags == [
        ["--layer=tn", '--layer_options={"group": "d4"}'],
        ["--model=group_resnet", '--model_options={"group": "c4"}'],
    ]


def test_a_search_resumes_bit_for_bit(found, tmp_path):
    def stop(metrics, _):
        if metrics["epoch"] in (2, 9):
            raise KeyboardInterrupt

    options = SETTINGS | {"augment": dict.fromkeys(TRIED, "auto")}
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            nptn_jax.train(tmp_path, callback=stop, **options)
    run = nptn_jax.train(tmp_path, **options)
    assert run.metrics == found.run.metrics
    assert_close(run.variables, found.run.variables, 0)


def test_a_search_finds_the_same_on_several_devices(found, tmp_path):
    with devices(4):
        run = nptn_jax.train(tmp_path, augment=dict.fromkeys(TRIED, "auto"), **SETTINGS)
    assert run.result["devices"]["count"] == 4
    assert {name: run.result[f"ranges/{name}"] for name in found.ranges} == pytest.approx(
        found.ranges, rel=0.2
    )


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
    assert {row["verdict"] for row in found.rows} == {"cannot tell"}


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
    assert row["cost"] < 0.1  # The mean alone would let it pass.
    assert (row["verdict"], found.ranges[name], found.group) == ("no", 0, None)
    assert (
        set(row["confusions"][0]) == set(found.run.result["ruined_pairs"][name]) == {"one", "other"}
    )
    assert f"{name}, which turns o" in repr(found.run)
    assert found.run.result["test_error"] <= found.plain.result["test_error"] + 1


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
