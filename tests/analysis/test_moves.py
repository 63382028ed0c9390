"""The tests of turns and flips, on images whose group is planted."""

import itertools

import numpy as np
import pytest

import nptn_jax
from nptn_jax._src.analysis import data_symmetry, moves
from nptn_jax._src.recipes.given_settings import job_in
from tests.helpers import TINY_DINOV2, moved_at_random


def find(data, folder, pretrained=None, **settings):
    job = job_in(folder, {"dataset": data, "augment": "none"} | settings, None)
    return data_symmetry.find(job, pretrained, False)


@pytest.mark.parametrize("group", ["c1", "d1", "c2", "d2", "c4", "d4"])
def test_the_planted_group_is_named_without_any_weights(group, tmp_path):
    found = find(moved_at_random(group, lying=False), tmp_path)
    assert str(found.group or "c1") == group
    assert (found.weights, found.why_no_weights) == (
        None,
        "facebook/dinov2-small could not be downloaded",
    )


def test_a_move_that_swaps_classes_is_no_symmetry_though_the_images_look_alike(tmp_path):
    found = find(moved_at_random("d2", count=600), tmp_path, pretrained=TINY_DINOV2)
    assert (str(found.group), found.weights) == ("d2", str(TINY_DINOV2))
    quarter_turn = found.moves[0]
    assert quarter_turn.auc < moves.MOST_AUC
    assert sorted(quarter_turn.ruins) in (["0", "1"], ["2", "3"])


def test_labels_that_cannot_be_learned_vouch_for_nothing(tmp_path):
    images, labels = moved_at_random("d4", lying=False)
    found = find((images, np.random.default_rng(0).permutation(labels)), tmp_path)
    assert found.group is None
    assert "yes" not in {move.verdict for move in found.moves}


def test_a_yes_is_within_its_limit_and_surer_than_any_doubt():
    margins = {"yes": [], "no": [], "cannot tell": []}
    for loss, margin in itertools.product(np.arange(-12, 20, 0.5), np.arange(0.25, 20, 0.5)):
        margins[verdict := moves.verdict_of(loss, margin, 0.5, False, True)].append(margin)
        assert verdict != "yes" or loss <= moves.MOST_LOSS
    assert max(margins["yes"]) < min(margins["cannot tell"])


def test_it_tests_the_images_as_the_run_sees_them(tmp_path):
    images, labels = moved_at_random("c1", lying=False, count=400)
    data = nptn_jax.load_dataset((images, labels), image_size=7)  # DINOv2 cannot take that size.
    assert find(data, tmp_path, TINY_DINOV2).moves[1].auc > 0.95
    assert find(data, tmp_path, TINY_DINOV2, rotation=180).moves[1].auc < 0.7
