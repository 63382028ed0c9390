import jax
import numpy as np

from nptn_jax import Config
from nptn_jax._src.data import augment
from nptn_jax._src.warp import warp
from tests.helpers import assert_close, normal

IDS = np.arange(400)
DOTS = np.zeros((400, 21, 21, 1), np.uint8)
DOTS[:, 10, 16] = 255


def dots_after(test=False, ids=IDS, seed=0, **settings):
    """Where a dot 6 pixels right of the centre lands, as (down, right) from the centre."""
    config = Config(**{"train_shift": 0, "flip": False, "seed": seed} | settings)
    if test:
        moved = augment.for_testing(config, DOTS[ids], ids)
    else:
        moved = augment.for_training(config, jax.random.key(seed), DOTS[ids], ids)
    weights = np.asarray(moved[..., 0] / moved.sum(axis=(1, 2, 3))[:, None, None])
    return np.einsum("bij,aij->ba", weights, np.indices((21, 21)) - 10)


def test_a_quarter_turn_is_anticlockwise():
    image = normal(0, 6, 6, 2)
    assert_close(warp(image, 90), np.rot90(image))


def test_angles_fill_their_range():
    angles = np.degrees(np.arctan2(*dots_after(rotation=60).T))
    assert -61 < angles.min() < -57
    assert 57 < angles.max() < 61


def test_shifts_are_whole_pixels_and_fill_their_range():
    found = {tuple(dot) for dot in dots_after(translation=2).tolist()}
    assert found == {(down, 6 + right) for down in range(-2, 3) for right in range(-2, 3)}


def test_crop_and_flip_are_for_training_only():
    assert 0.4 < (dots_after(flip=True)[:, 1] == -6).mean() < 0.6
    assert (dots_after(test=True, flip=True, train_shift=3) == (0, 6)).all()


def test_the_test_set_depends_on_neither_seed_nor_batch():
    everything = dots_after(test=True, rotation=90, translation=2)
    assert_close(
        dots_after(True, IDS[7::50], seed=5, rotation=90, translation=2), everything[7::50]
    )
