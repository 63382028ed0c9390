"""`augment`, and averaging at test time."""

import jax
import numpy as np
import pytest

import nptn_jax
from nptn_jax import Config, InputError, Transformation
from tests.helpers import TINY, assert_close, uncalibrated

PLAIN = TINY | {"rotation": 0, "epochs": 1, "progress": False}
IMAGES = nptn_jax.load_dataset("mnist_sample").test.images[:6]


def fade(images, amount):
    return images + amount * (images.mean() - images)


FADE = Transformation(fade, [0, 0.5])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return nptn_jax.train(tmp_path_factory.mktemp("run"), augment={FADE: 0.5, "shift": 2}, **PLAIN)


def test_only_training_images_are_transformed_and_the_run_says_so(run):
    assert "shift up to 2 px, fade up to 0.5" in repr(run)
    assert "test images as they are" in " ".join(repr(run).split())
    assert (run.workdir / "augmentation.png").exists()
    test = nptn_jax.load_dataset("mnist_sample", max_examples=64).test
    loss = -np.log(
        uncalibrated(nptn_jax.load_run(run.workdir)).predict(test.images)[range(64), test.labels]
    )
    assert loss.mean() == pytest.approx(run.result["test_loss"], rel=1e-4)


def test_ranges_are_run_time_values(run, tmp_path, caplog):
    with jax.log_compiles():
        other = nptn_jax.train(
            tmp_path, augment={"shift": 3, FADE: 0.2}, learning_rate=0.05, **PLAIN
        )
    assert not [r for r in caplog.records if "Compiling jit(train" in r.getMessage()]
    assert other.metrics[0]["train_loss"] != run.metrics[0]["train_loss"]


def test_other_code_under_the_same_name_is_another_run(run):
    edited = Transformation(lambda x, a: x * (1 - a), [0, 0.5], name="fade")
    with pytest.raises(InputError, match="code of a transformation"):
        nptn_jax.train(run.workdir, augment={edited: 0.5, "shift": 2}, **PLAIN)


def test_an_empty_augment_replaces_the_usual_one(tmp_path, tiny_run):
    assert tiny_run.config.train_shift == 2
    assert nptn_jax.train(tmp_path, augment={}, **PLAIN | {"rotation": 30}).config.train_shift == 0


def test_the_flag():
    for text in ("rotation = 30, flip", '{"rotation": 30, "flip": 1}'):
        assert Config(augment=text).augment == {"rotation": 30, "flip": 1}
    assert Config(augment="none").augment == {}


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        ("rotaton=3", "rotation"),
        ("shift", "needs one range"),
        ("flip=1,flip=0", "needs one range"),
        ({"flip": 2}, "at most 1"),
        ({"hue": 5}, "needs colour"),
        ({"shift": 28}, "too much"),
        ({fade: 1}, "Transformation"),
        ({Transformation(lambda x, a: x[:, 1:], [1]): 1}, "keep the images' shape"),
        ({Transformation(lambda x, a: x * a, [1]): 1}, "at the amount 0"),
        ({Transformation(lambda x, a: -x if a else x, [1]): 1}, "JAX function"),
        ({Transformation(fade, [1], name="blur"): 1}, "is taken"),
    ],
)
def test_bad_augmentation_is_refused_before_training(augment, message, tmp_path):
    with pytest.raises(InputError, match=message):
        nptn_jax.train(tmp_path / "run", augment=augment, **PLAIN)
    assert not (tmp_path / "run").exists()


def test_averaging_over_a_group_is_exactly_invariant_also_when_exported(run, tmp_path):
    turned = np.rot90(IMAGES[:, ::-1], 1, (1, 2))
    run = uncalibrated(run)  # It has learned so little that calibration evens out all classes.
    assert not np.allclose(run.predict(IMAGES), run.predict(turned), atol=1e-3)
    expected = run.averaged("p4m").predict(IMAGES)
    assert (run.averaged("p4m").predict(turned) == expected).all()
    folder = nptn_jax.export(run, tmp_path / "export", average="p4m")
    model = jax.export.deserialize(bytearray((folder / "model.jaxexport").read_bytes()))
    assert_close(model.call(turned), expected)
    assert_close(nptn_jax.load_run(folder).predict(turned), expected)


def test_averaging_over_draws_is_repeatable_in_any_batch(run, nptn):
    averaged = run.averaged(3)
    assert_close(averaged.predict(IMAGES[4:]), run.averaged(3).predict(IMAGES)[4:])
    assert nptn_jax.evaluate(run, average=3).loss != nptn_jax.evaluate(run).loss
    arguments = ("evaluate", f"--workdir={run.workdir}", "--average=3")
    assert "pass fade again" in nptn(*arguments, status=2)
    assert "Error" in nptn(*arguments, "--augment=shift=1")
