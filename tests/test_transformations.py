"""The transformations, alone and drawn at random."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from nptn_jax import TN, InputError, Transformation, transformations
from nptn_jax._src import names
from nptn_jax._src.transformations import augmentation
from nptn_jax.transformations import builtin, transform
from tests.helpers import assert_close, normal

IDS = np.arange(400)
DOTS = np.zeros((400, 21, 21, 1), np.float32)
DOTS[:, 10, 16] = 255
PIXELS = np.random.default_rng(0).integers(256, size=(16, 8, 8, 3)).astype(np.float32)


def places(dots):
    """Where a dot 6 pixels right of the centre has landed, as (down, right) from the centre."""
    weights = np.asarray(dots[..., 0] / dots.sum(axis=(1, 2, 3))[:, None, None])
    return np.einsum("bij,aij->ba", weights, np.indices((21, 21)) - 10)


def keys(ids=IDS):
    return augmentation.keys_of(jax.random.key(0), ids)


def as_tested(**ranges):
    return augmentation.for_testing(augmentation.of_the_paper(ranges), DOTS, IDS)


def augmented(images, ranges, ids=None):
    drawn = augmentation.of(
        augmentation.by_name(ranges, images.shape[1:]), images.shape[1:], "reflect"
    )
    return np.asarray(
        jax.jit(augmentation.apply)(
            [drawn], images, keys(IDS[: len(images)] if ids is None else ids)
        )
    )


@pytest.mark.parametrize("name", names.TRANSFORMATIONS)
def test_zero_changes_nothing_and_the_last_amount_does(name):
    change = builtin(name)
    assert (change(PIXELS, jnp.float32(0)) == PIXELS).all()
    assert abs(change(PIXELS, jnp.float32(change.amounts[-1])) - PIXELS).mean() > 5


@pytest.mark.parametrize("side", [7, 8])
def test_exact_moves_do_not_blur(side):
    x = PIXELS[:, :side, :side]
    moved = transform(x, {"rotation": 90, "flip": 1, "turns": 2, "shift": 2})
    assert (moved[:, :, 2:] == np.rot90(x[:, :, ::-1], 3, (1, 2))[:, :, :-2]).all()
    assert not moved[:, :, :2].any()


def test_geometric_transformations_make_one_resampling():
    there_and_back = transform(PIXELS, {"rotation": 90, "scale": 0, "shift": 0.0, "shear": 0})
    assert (there_and_back == np.rot90(PIXELS, 1, (1, 2))).all()
    cos, sin = np.cos(np.pi / 6) / 1.25, np.sin(np.pi / 6) / 1.25
    once = transformations.resample(PIXELS, np.tile([[cos, sin, 0], [-sin, cos, 0]], (16, 1, 1)))
    assert_close(transform(PIXELS, {"rotation": 30, "scale": 25}), once)


@pytest.mark.parametrize(
    ("fill", "mode"), [("black", "grid-constant"), ("reflect", "reflect"), ("edge", "nearest")]
)
def test_a_rotation_is_scipys(fill, mode):
    expected = ndimage.rotate(PIXELS, 33, (1, 2), reshape=False, order=1, mode=mode)
    assert_close(transform(PIXELS, {"rotation": 33}, fill=fill), expected)


def test_a_blur_is_scipys_away_from_the_border():
    x = 100 * normal(0, 2, 24, 24, 1)
    expected = ndimage.gaussian_filter(x, (0, 1.2, 1.2, 0), truncate=6)
    assert_close(transform(x, {"blur": 1.2})[:, 8:-8, 8:-8], expected[:, 8:-8, 8:-8])


def test_colours():
    red = np.array([[[[200.0, 0, 0]]]])
    assert_close(transform(red, {"hue": 120}), red[..., [1, 0, 2]])
    assert np.ptp(transform(red, {"saturation": -100})) < 1e-4
    with pytest.raises(InputError, match="needs colour"):
        transform(DOTS, {"hue": 10})


def test_the_papers_angles_and_shifts_fill_their_ranges():
    angles = np.degrees(np.arctan2(*places(as_tested(rotation=60)).T))
    assert -61 < angles.min() < -57 < 57 < angles.max() < 61
    found = {tuple(dot) for dot in places(as_tested(shift=2)).tolist()}
    assert found == {(down, 6 + right) for down in range(-2, 3) for right in range(-2, 3)}


def test_drawn_amounts_fill_their_ranges_and_some_images_stay_sharp():
    turned = augmented(DOTS, {"rotation": 60})
    angles = np.degrees(np.arctan2(*places(turned).T))
    assert -61 < angles.min() < -55 < 55 < angles.max() < 61
    assert 0.4 < np.mean((turned == DOTS).all(axis=(1, 2, 3))) < 0.6
    found = {tuple(dot) for dot in places(augmented(DOTS, {"shift": 1.9})).tolist()}
    assert found == {(down, 6 + right) for down in range(-1, 2) for right in range(-1, 2)}


@pytest.mark.parametrize(
    ("ranges", "moved"), [({"flip": 1}, 0.5), ({"turns": 1}, 0.75), ({"flip": 0.4}, 0.2)]
)
def test_at_one_all_positions_are_equally_likely(ranges, moved):
    assert np.mean(places(augmented(DOTS, ranges))[:, 1] != 6) == pytest.approx(moved, abs=0.06)


def test_a_draw_depends_on_neither_the_batch_nor_the_other_transformations():
    ranges = dict.fromkeys(names.TRANSFORMATIONS, 1)
    assert_close(augmented(PIXELS[3::5], ranges, IDS[3:16:5]), augmented(PIXELS, ranges)[3::5])
    alone = augmented(PIXELS, {"brightness": 30})
    assert_close(augmented(PIXELS, {"brightness": 30, "rotation": 0}), alone)


def test_own_amounts_have_the_signs_of_the_listed_ones():
    for amounts, (low, high) in {(0, 1): (0, 9), (-1, 1): (-9, 9), (-1, 0): (-9, 0)}.items():
        drawn = augmented(0 * DOTS, {Transformation(lambda x, a: x + a, amounts): 9})
        assert (drawn.min(), drawn.max()) == pytest.approx((low, high), abs=0.3)


def test_a_geometric_transformation_gives_a_tn_its_filters():
    x = normal(0, 2, 6, 6, 2)
    y, variables = TN(3, (3, 3), 2).init_with_output(jax.random.key(0), x)
    assert_close(TN(3, (3, 3), 2, transformations=builtin("turns")).apply(variables, x), y)
    with pytest.raises(InputError, match="geometric"):
        TN(3, (3, 3), transformations=builtin("noise")).apply(variables, x)
