"""`symmetry`, the one setting for every way of building a group in."""

import jax
import numpy as np
import pytest
from flax import linen as nn

import nptn_jax
from nptn_jax import InputError
from nptn_jax._src.recipes.given_settings import job_in
from nptn_jax._src.transformations import augmentation
from tests.helpers import assert_close, moved_at_random, normal


class Small(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, training):
        x = nn.BatchNorm(not training)(nn.Dense(16)(x.reshape(x.shape[0], -1)))
        return nn.Dense(self.num_classes)(nn.Dropout(0.1, deterministic=not training)(nn.relu(x)))


def spec_of(folder, **settings):
    return job_in(folder, {"max_examples": 20} | settings, None).spec


@pytest.mark.parametrize(
    ("settings", "role"), [({"layer": "tn"}, "layer"), ({"model": "group_resnet"}, "model")]
)
def test_a_layer_or_model_that_takes_a_group_gets_it(settings, role, tmp_path):
    spec = spec_of(tmp_path, symmetry="d2", **settings)
    by_json = spec_of(tmp_path, **settings | {f"{role}_options": {"group": "d2"}})
    assert spec.with_settings(symmetry=None).config == by_json.config
    assert spec.network.pooled_group is None
    with pytest.raises(InputError, match=f"symmetry=d2 contradicts the {role}'s own group c4"):
        spec_of(tmp_path, symmetry="d2", **settings | {f"{role}_options": {"group": "c4"}})


@pytest.mark.parametrize(("pooling", "reduce"), [(None, np.mean), ("max", np.max)])
def test_any_other_network_has_its_features_pooled(pooling, reduce, tmp_path):
    network = spec_of(tmp_path, model=Small, symmetry="p4", group_pooling=pooling).network
    variables, images = network.initial_variables(0), normal(0, 2, 28, 28, 1)
    copies = [np.rot90(images, turns, (1, 2)) for turns in range(4)]
    features = reduce([network.unpooled.features(variables, copy) for copy in copies], axis=0)
    head = variables["params"]["Dense_1"]
    assert_close(network.features(variables, images), features)
    assert_close(network.scores(variables, images), features @ head["kernel"] + head["bias"][None])


def test_a_pooled_network_trains_and_stays_invariant(tmp_path):
    images, labels = moved_at_random("c2")
    options = {"model": Small, "epochs": 10, "learning_rate": 0.02, "progress": False}
    nptn_jax.train(tmp_path, dataset=(images, labels), symmetry="c2", **options)
    run = nptn_jax.load_run(tmp_path, model=Small)
    assert run.result["test_error"] < 10
    assert nptn_jax.check_symmetry(run, "c2") and not nptn_jax.check_symmetry(run, "d2")
    assert_close(run.predict(images[:, ::-1, ::-1]), run.predict(images))
    assert run.model.apply(run.variables, run.normalize(images[:2, ..., None])).shape == (2, 4)


def test_pooling_at_test_time_leaves_training_as_it_is(tmp_path):
    options = {"dataset": moved_at_random("c2"), "model": Small, "epochs": 1, "progress": False}
    plain = nptn_jax.train(tmp_path / "plain", **options)
    run = nptn_jax.train(tmp_path / "run", symmetry="c2", group_pooling="test_time", **options)
    assert_close(run.variables["params"], plain.variables["params"])
    assert nptn_jax.check_symmetry(run, "c2") and not nptn_jax.check_symmetry(plain, "c2")


def test_quarter_turns_of_oblong_images_are_refused(tmp_path):
    data = np.uint8(50 * abs(normal(0, 20, 6, 8))), np.arange(20) % 2
    with pytest.raises(InputError, match="d4 needs square images"):
        nptn_jax.train(tmp_path, dataset=data, model=Small, symmetry="d4")


@pytest.mark.parametrize(("group", "count"), [("c2", 2), ("d2", 4)])
def test_a_group_of_half_turns_is_an_augmentation(group, count):
    ranges = augmentation.by_name(nptn_jax.Config(augment=group).augment, (2, 3, 1))
    images = np.tile(np.arange(6.0, dtype=np.float32).reshape(1, 2, 3, 1), (64, 1, 1, 1))
    keys = augmentation.keys_of(jax.random.key(0), np.arange(64))
    drawn = np.asarray(augmentation.of(ranges, (2, 3, 1), "black")(images, keys))
    image = images[0]
    copies = [image, image[::-1, ::-1], image[:, ::-1], image[::-1]][:count]
    assert {each.tobytes() for each in drawn} == {each.tobytes() for each in copies}


def test_training_from_scratch_on_few_images_points_to_compare(tmp_path, nptn):
    images, labels = moved_at_random("c2")
    np.savez(tmp_path / "my set.npz", images=images, labels=labels)
    flags = f"--dataset={tmp_path}/my set.npz", "--model=two_layer", "--pool=1", "--epochs=1"
    last = nptn("train", f"--workdir={tmp_path}/run", *flags).splitlines()[-1]
    assert last.endswith(f"nptn compare --workdir={tmp_path}/run-compared '{flags[0]}'")
