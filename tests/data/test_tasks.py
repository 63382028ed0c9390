"""The digit tasks hold what their classes say."""

import numpy as np
import pytest

from nptn_jax import load_dataset


def class_means(task):
    data = load_dataset(f"task:{task}")
    assert len(data.train) == 2000
    images, labels = data.train.images[..., 0], data.train.labels
    return {name: images[labels == i].mean(axis=0) for i, name in enumerate(data.class_names)}


def distance(one, other):
    return np.abs(one - other).sum() / one.sum()


def test_turned_digits_have_no_direction_and_are_always_the_same():
    upright, turned = class_means("upright")["7"], class_means("turned")["7"]
    assert distance(turned, np.rot90(turned)) < 0.3 < distance(upright, np.rot90(upright))
    np.testing.assert_array_equal(turned, class_means("turned")["7"])


def test_the_quadrant_is_in_the_class():
    means = class_means("quadrant")
    for turns, name in enumerate(["7 left", "7 down", "7 right"], 1):
        assert distance(np.rot90(means["7 up"], turns), means[name]) < 0.3
        assert distance(means["7 up"], means[name]) > 0.6


def test_the_brightness_is_in_the_class():
    means = class_means("dim")
    assert means["3 dim"].sum() / means["3 bright"].sum() == pytest.approx(0.74, abs=0.05)


def test_the_handedness_is_in_the_class(monkeypatch):
    monkeypatch.setattr("nptn_jax._src.data.tasks.turned", lambda images, _: images)
    means = class_means("mirrored")
    assert distance(means["7"], means["7 mirrored"][:, ::-1]) < 0.3
    assert distance(means["7"], means["7 mirrored"]) > 0.5
