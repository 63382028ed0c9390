import io
import zipfile

import numpy as np
import pytest

from nptn_jax import InputError, load_dataset
from tests.helpers import mutations

IMAGES = np.random.default_rng(0).integers(256, size=(10, 6, 5), dtype=np.uint8)
LABELS = np.arange(10) % 2


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (IMAGES[..., None], LABELS[:, None]),
        (IMAGES / 255, np.eye(2)[LABELS]),
        (IMAGES.astype(np.float32), LABELS.astype(float)),
        (IMAGES.astype(np.uint16) * 257, LABELS.astype(bytes)),
        (IMAGES.tolist(), LABELS.astype(str).tolist()),
    ],
)
def test_every_spelling_gives_the_same_data(images, labels):
    assert load_dataset((images, labels)).checksum == load_dataset((IMAGES, LABELS)).checksum


def test_an_npz_with_kerass_keys_and_sparse_labels(tmp_path):
    arrays = {"x_train": IMAGES, "y_train": 7 * LABELS + 3, "x_test": IMAGES[:1], "y_test": [10]}
    np.savez(tmp_path / "set.npz", **arrays)
    data = load_dataset(tmp_path / "set.npz", image_size=8)
    assert (data.class_names, data.image_shape) == (("3", "10"), (8, 8, 1))
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == (LABELS.tolist(), [1])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": IMAGES}, "expected the keys"),
        ({"x_train": IMAGES}, "y_train is missing"),
        ({"x": IMAGES, "y": LABELS[:9]}, "one label for each of 10"),
        ({"x": IMAGES / 128 - 1, "y": LABELS}, "must run from 0"),
        ({"x": IMAGES * np.nan, "y": LABELS}, "must run from 0"),
        ({"x": np.stack([IMAGES] * 3, axis=1), "y": LABELS}, "channels last"),
        ({"x": IMAGES, "y": LABELS / 3}, "whole numbers"),
        ({"x": IMAGES, "y": LABELS, "class_names": ["one"]}, "do not index"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES / 255, "y_test": LABELS}, "different scales"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "allow_pickle"),
    ],
)
def test_ambiguous_arrays_are_explained(arrays, message, tmp_path):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(InputError, match=rf"set\.npz.*{message}"):
        load_dataset(tmp_path / "set.npz")


def test_a_header_that_declares_too_much_is_refused(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": (10**12, 28, 28)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "set.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match="not a readable"):
        load_dataset(tmp_path / "set.npz")


def test_a_fuzzed_npz_is_the_same_or_is_named(tmp_path):
    path = tmp_path / "set.npz"
    np.savez_compressed(path, x=IMAGES, y=LABELS)
    clean = load_dataset(path).checksum
    for content in mutations(path.read_bytes(), 150):
        path.write_bytes(content)
        try:
            assert load_dataset(path).checksum == clean
        except InputError as error:
            assert "set.npz" in str(error)
