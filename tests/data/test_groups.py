"""No split divides a group."""

import numpy as np
import pytest

from nptn_jax import InputError, load_dataset
from tests.helpers import encoded, shared, write_files


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 5, 5), dtype=np.uint8)


@pytest.mark.parametrize("seed", range(12))
def test_no_split_divides_a_group_or_leaves_a_class_untrained(seed):
    random = np.random.default_rng(seed)
    groups = random.zipf(1.3, 200) % random.integers(8, 60)
    labels = (
        np.where(random.random(200) < random.random(), groups, random.integers(3, size=200)) % 3
    )
    source = {"images": noise(200), "labels": labels, "groups": groups}
    parts = load_dataset(source, validation_fraction=0.2).parts().values()
    assert sum(part.num_groups for part in parts) == len(set(groups))
    assert set(next(iter(parts)).labels) == {0, 1, 2}
    folds = [load_dataset(source, fold=(i, 3)).test for i in (1, 2, 3)]
    assert sum(part.num_groups for part in folds) == len(set(groups))
    assert sorted(n for part in folds for n in part.names) == sorted(
        f"image {i}" for i in range(200)
    )


def test_folders_of_patients_are_groups_across_classes(tmp_path):
    files = {f"{'ab'[i % 2]}/p{i // 4}/{i}.png": encoded(x) for i, x in enumerate(noise(20))}
    data = load_dataset(write_files(tmp_path, files))
    assert "16 train in 4 groups, 4 test in 1 group," in repr(data)
    assert load_dataset(tmp_path, group_key="none").train.groups is None


def test_one_folder_in_each_class_is_no_group(tmp_path):
    files = {f"{'ab'[i % 2]}/images/{i}.png": encoded(x) for i, x in enumerate(noise(10))}
    assert load_dataset(write_files(tmp_path, files)).train.groups is None


def test_groups_that_cannot_be_split_are_refused():
    labels = np.arange(20) % 2
    with pytest.raises(InputError, match="none of the 2 groups"):
        load_dataset({"images": noise(20), "labels": labels, "groups": labels})


def test_the_slides_held_out_have_every_class():
    data = load_dataset(shared("data/histology/histology-50px.npz"))
    assert not set(data.train.groups) & set(data.test.groups)
    assert len(set(data.test.labels)) == len(set(data.train.labels)) == 8
    assert 0.1 < len(data.test) / 5000 < 0.3


def test_signals_and_measurements_get_a_message():
    with pytest.raises(InputError, match="signals, not images"):
        load_dataset((np.random.default_rng(0).normal(size=(40, 128, 3)), np.arange(40) % 2))
    with pytest.raises(InputError, match="31 different labels for 40 images"):
        load_dataset((noise(40), 20 + np.arange(40) % 31))
