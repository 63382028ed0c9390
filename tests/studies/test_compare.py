"""`compare`, and its verdicts."""

import numpy as np
import pytest
from flax import linen as nn
from sklearn.metrics import balanced_accuracy_score

import nptn_jax
from nptn_jax._src.analysis import advice
from nptn_jax._src.reports import statistics
from nptn_jax._src.transformations.augmentation import by_name
from nptn_jax._src.transformations.groups import Group
from nptn_jax._src.workflows import compare, compare_variants
from tests.helpers import TINY_DINOV2, moved_at_random


class Linear(nn.Module):
    num_classes: int
    blind: bool = False

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.num_classes)(x.mean(axis=(1, 2)) * (not self.blind))


def test_a_comparison_pools_its_folds_and_names_a_class_that_one_lacks(tmp_path):
    random, groups = np.random.default_rng(0), np.arange(160) // 8
    labels = np.where(np.arange(160) < 2, 2, np.arange(160) % 2)
    images = (60 + 100 * (labels % 2))[:, None, None] + random.integers(30, size=(160, 4, 4))
    options = {
        "dataset": {
            "images": images,
            "labels": np.array(["a", "b", "rare"])[labels],
            "groups": groups,
        },
        "variants": {"blind": {"model_options": {"blind": True}}, "seeing": {}},
        **{
            "model": Linear,
            "learning_rate": 0.1,
            "epochs": 4,
            "metric": "error",
            "progress": False,
        },
    }
    with pytest.warns(UserWarning, match="no training images of the classes rare"):
        assert nptn_jax.compare(tmp_path, num_shards=2, **options) is None
        report = nptn_jax.compare(tmp_path, num_shards=2, shard=1, **options)
    assert "**Use seeing:**" in report.markdown
    assert "no training image of rare" in report.markdown
    assert report.rows[1]["mean"] == pytest.approx(100 * 2 / 160)
    rows = np.genfromtxt(tmp_path / "predictions.csv", None, delimiter=",", names=True)
    rows = rows[rows["variant"] == "seeing"]
    assert len(set(rows["image"])) == len(rows) == 160
    assert len(set(zip(rows["group"], rows["fold"], strict=True))) == 20
    expected = 100 * balanced_accuracy_score(rows["label"], rows["predicted"])
    assert report.rows[1]["balanced_accuracy"] == pytest.approx(expected)


def share_of_verdicts(num_groups, luck, advantage=0.0, tables=300):
    """Four nearest-mean classifiers, each with features of its own that are equally good.

    A group moves its images' features together, and `luck` is the noise of a fold's training.
    """
    random, count = np.random.default_rng(0), 0
    groups, labels = np.arange(400) * num_groups // 400, np.arange(400) % 2
    folds, signs = groups % 5, 2 * labels - 1
    for _ in range(tables):
        x = (
            random.normal(size=(4, 400, 8))
            + 0.7 * random.normal(size=(4, num_groups, 2, 8))[:, groups, labels]
        )
        x += signs[:, None] * np.array([0.3, 0.3, 0.3, 0.3 + advantage])[:, None, None]
        right = np.zeros((4, 400))
        for held in (folds == fold for fold in range(5)):
            weights = (x * signs[:, None])[:, ~held].mean(axis=1) + luck * random.normal(
                size=(4, 8)
            )
            right[:, held] = np.einsum("vnf,vf->vn", x[:, held], weights) * signs[held] > 0
        gaps = right[1:] - right[0]
        ends = [
            statistics.pooled_interval(lambda m, g=g: g[m].mean(), folds, groups, 3) for g in gaps
        ]
        count += any(low > 0 or high < 0 for low, high in ends)
    return count / tables


@pytest.mark.parametrize(("num_groups", "luck"), [(10, 0), (40, 0), (200, 0), (40, 0.3)])
def test_equal_methods_get_a_verdict_in_about_one_table_of_twenty(num_groups, luck):
    assert share_of_verdicts(num_groups, luck) <= 0.075  # 5%, and two standard errors


def test_a_clearly_better_method_gets_its_verdict():
    assert share_of_verdicts(200, 0, advantage=0.5, tables=40) > 0.8


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("conv_d1", "ConvNet, trained on flips"),
        ("conv_d8", "ConvNet, trained on any angle and flips"),
        ("conv_d2", "ConvNet, trained on half turns and flips"),
        ("frozen_c4", "Frozen DINOv2, pooled over quarter turns"),
        ("tn_d4", "TN of quarter turns and flips"),
        ("tn_c8", "TN of 8 angles"),
        ("group_c4", "Group convolution of quarter turns"),
        ("p4", "Group convolution of quarter turns, pooled in each layer"),
    ],
)
def test_a_variant_is_labelled_in_words(name, label):
    assert compare_variants.named(name, {})["label"] == label


def test_a_variant_cannot_repeat_or_skip_folds(tmp_path):
    with pytest.raises(nptn_jax.InputError, match="trains b once a fold"):
        nptn_jax.compare(tmp_path, variants={"a": {}, "b": {"seeds": 2}}, max_examples=50)


def planned(monkeypatch, folder, **settings):
    """The specs of each variant's first fold."""

    def note_runs(runs, folds):
        specs.extend(run.job.spec for run in runs[: len(runs) // folds])
        raise KeyboardInterrupt

    specs = []
    monkeypatch.setattr(compare, "_say_duration", note_runs)
    with pytest.raises(KeyboardInterrupt):
        nptn_jax.compare(folder, **settings)
    return specs


def test_each_usual_variant_gets_a_recipe_that_fits_it(tmp_path, monkeypatch):
    data = moved_at_random("d2", count=1000)
    specs = planned(monkeypatch, tmp_path, dataset=data, pretrained=TINY_DINOV2, folds=2)
    assert [
        (s.config.model, s.config.layer, s.config.augment, s.config.symmetry) for s in specs
    ] == [
        ("small_resnet", "conv", "auto", None),
        ("small_resnet", "nptn", "auto", None),
        ("small_resnet", "tn_turns", None, None),
        ("group_resnet", None, None, None),
        ("dinov2", None, None, None),
        ("dinov2", None, None, "auto"),
    ]
    assert [spec.config.learning_rate for spec in specs[:4]] == [0.003, 0.01, 0.01, 0.001]
    assert [spec.config.epochs for spec in specs] == [80, 80, 80, 80, 1, 1]


def test_a_network_that_the_user_shapes_gets_layers_that_fit_it(tmp_path, monkeypatch):
    specs = planned(monkeypatch, tmp_path, dataset=moved_at_random("d2"), channels=8, folds=2)
    assert [spec.config.layer for spec in specs] == ["conv", "nptn", "tn_turns", "p4"]


def test_named_variants_share_the_users_weights_and_few_groups_make_few_folds(
    tmp_path, monkeypatch
):
    images, labels = moved_at_random("d2")
    data = {"images": images, "labels": labels, "groups": np.arange(240) // 80}
    options = {"variants": ["conv", "frozen_d2"], "pretrained": TINY_DINOV2, "group_pooling": "max"}
    specs = planned(monkeypatch, tmp_path, dataset=data, **options)
    assert [(s.config.model, s.config.group_pooling, s.config.fold) for s in specs] == [
        ("small_resnet", None, (1, 3)),
        ("dinov2", "max", (1, 3)),
    ]


def test_offline_it_says_what_it_would_download_and_what_it_leaves_out(
    tmp_path, monkeypatch, capsys
):
    specs = planned(monkeypatch, tmp_path, dataset=moved_at_random("d2"), folds=2)
    assert [spec.config.frozen for spec in specs] == [None] * 4
    said = capsys.readouterr().err
    assert "Downloading facebook/dinov2-small (88 MB)" in said
    assert "Left out: the frozen pretrained features" in said


def test_the_best_variant_is_trained_on_all_the_images(tmp_path):
    data = moved_at_random("d2")
    options = {
        "dataset": data,
        "pretrained": TINY_DINOV2,
        "image_size": 6,
        "folds": 2,
        "progress": False,
    }
    report = nptn_jax.compare(tmp_path, variants=["frozen_d4", "frozen_auto"], **options)
    run = nptn_jax.load_run(tmp_path / "best")
    assert (report.run.workdir, run.config.symmetry, run.result["num_train"]) == (
        run.workdir,
        "d2",
        240,
    )
    assert "test_error" not in run.result and "no image was set aside" in repr(run)
    assert f"nptn predict --workdir={run.workdir} NEW_IMAGES" in report.markdown
    assert "chosen inside each fold, as d2, d2" in report.markdown
    with pytest.raises(nptn_jax.InputError, match=r"These folders in it hold one: best$"):
        nptn_jax.load_run(tmp_path)
    with pytest.raises(nptn_jax.InputError, match="trained on all 240 images"):
        nptn_jax.evaluate(run, data)
    assert "best has no test part" in nptn_jax.report(tmp_path, output=tmp_path / "all").markdown
    other = nptn_jax.compare(tmp_path, variants=["frozen_d4", "frozen"], **options)
    assert (other.run.workdir.name, other.run.config.symmetry) == ("best-2", None)


def test_a_best_variant_that_searched_takes_its_folds_ranges_and_spares_a_test_part(tmp_path):
    images, labels = moved_at_random("c1", lying=False, count=400)
    data = {
        "x_train": images[:360],
        "y_train": labels[:360],
        "x_test": images[360:],
        "y_test": labels[360:],
    }
    variants = {
        "blind": {"model_options": {"blind": True}},
        "searching": {"augment": {"flip": "auto"}},
    }
    options = {"model": Linear, "learning_rate": 0.3, "epochs": 6, "folds": 2, "progress": False}
    run = nptn_jax.compare(tmp_path, dataset=data, variants=variants, **options).run
    found = [nptn_jax.load_run(p, model=Linear).result for p in tmp_path.glob("folds/searching*")]
    assert run.config.augment == {"flip": min(result["ranges/flip"] for result in found)}
    assert [run.result[key] for key in ("num_train", "num_test", "calibrated_on")] == [
        360,
        40,
        "folds",
    ]


TILES = np.random.default_rng(0).integers(256, size=(16, 8, 8), dtype=np.uint8), np.arange(16) % 2


@pytest.mark.parametrize(("metric", "most"), [("balanced_accuracy", 100), ("auc", 1)])
def test_intervals_hold_only_scores_that_can_be(metric, most, tmp_path):
    variants = {"blind": {"model_options": {"blind": True}}, "seeing": {}}
    options = {"model": Linear, "epochs": 1, "folds": 2, "metric": metric, "progress": False}
    _, row = nptn_jax.compare(tmp_path, dataset=TILES, variants=variants, **options).rows
    assert 0 <= row["low"] < row["mean"] < row["high"] == most
    assert -most <= row["interval_low"] < row["difference"] < row["interval_high"] <= most


@pytest.mark.parametrize(
    ("augment", "ranges", "with_the_group"),
    [
        (None, {}, {"turns": 1, "flip": 1}),
        ("shift=2", {"shift": 2}, {"shift": 2, "turns": 1, "flip": 1}),
        ("auto", {"shift": "auto", "flip": "auto"}, {"shift": "auto", "turns": 1, "flip": 1}),
    ],
)
def test_the_variants_that_discover_advises_share_the_users_augmentation(
    augment, ranges, with_the_group, tmp_path, monkeypatch
):
    images = np.random.default_rng(0).integers(256, size=(400, 8, 8), dtype=np.uint8)
    options = {"variants": advice.variants(Group.named("d4")), "augment": augment}
    specs = planned(monkeypatch, tmp_path, dataset=(images, np.arange(400) % 2), **options)
    assert [(spec.config.model, spec.config.layer) for spec in specs] == [
        *[("small_resnet", layer) for layer in ("conv", "conv", "tn")],
        ("group_resnet", None),
    ]
    for spec, expected in zip(specs, (ranges, with_the_group, ranges, ranges), strict=True):
        found = by_name(spec.config.augment, spec.image_shape)
        assert found.items() >= expected.items() if augment == "auto" else found == expected


@pytest.mark.parametrize("metric", ["balanced_accuracy", "auc"])
def test_six_patients_that_are_all_right_prove_little(metric, tmp_path):
    groups = np.repeat(np.arange(6), 12)
    noise = np.random.default_rng(0).integers(20, size=(72, 4, 4))
    data = {"images": (60 + 120 * (groups % 2))[:, None, None] + noise, "labels": groups % 2}
    options = {"model": Linear, "learning_rate": 0.3, "epochs": 4, "folds": 6, "progress": False}
    variants = {"one": {}, "other": {"weight_decay": 1e-6}}
    report = nptn_jax.compare(
        tmp_path, dataset=data | {"who": groups}, variants=variants, metric=metric, **options
    )
    row, most = report.rows[1], 1 if metric == "auc" else 100
    assert (row["mean"], row["high"]) == (most, pytest.approx(most))
    assert row["low"] == pytest.approx(most * 0.025 ** (1 / 6))
    assert (row["interval_low"], row["interval_high"]) == (-most / 2, most / 2)
    assert "Groups: kept whole by who" in report.markdown
