import io
import types
import zipfile

import numpy as np
import pytest

from nptn_jax import Config, InputError, load_dataset, train
from nptn_jax._src.recipes.resolve import make_spec
from tests.helpers import mutations

IMAGES = np.random.default_rng(0).integers(256, size=(10, 6, 5), dtype=np.uint8)
LABELS = np.arange(10) % 2


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (IMAGES[..., None], LABELS[:, None]),
        (IMAGES / 255, np.eye(2)[LABELS]),
        (IMAGES / 255 * 1.0000001 - 1e-8, LABELS),
        (IMAGES.astype(np.float32), LABELS.astype(float)),
        (IMAGES.astype(np.uint16) * 257, LABELS.astype(bytes)),
        (IMAGES.tolist(), LABELS.astype(str).tolist()),
    ],
)
def test_every_spelling_gives_the_same_data(images, labels):
    assert load_dataset((images, labels)).checksum == load_dataset((IMAGES, LABELS)).checksum


def test_an_npz_with_kerass_keys_and_sparse_labels(tmp_path):
    arrays = {"x_train": IMAGES, "y_train": 7 * LABELS + 3, "x_test": ~IMAGES[:1], "y_test": [10]}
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
        ({"x": IMAGES * np.nan, "y": LABELS}, "must hold finite numbers"),
        ({"x": np.stack([IMAGES] * 3, axis=1), "y": LABELS}, "channels last"),
        ({"x": IMAGES, "y": LABELS / 3}, "whole numbers"),
        ({"x": IMAGES, "y": LABELS, "class_names": ["one"]}, "do not index"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES / 255, "y_test": LABELS}, "different scales"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "holds Python objects"),
    ],
)
def test_ambiguous_arrays_are_explained(arrays, message, tmp_path):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(InputError, match=rf"set\.npz.*{message}"):
        load_dataset(tmp_path / "set.npz")


@pytest.mark.parametrize("bands", [2, 4])
def test_resizing_keeps_bands_apart(bands):
    values = np.uint8([200, 100, 50, 0][:bands]) + np.arange(10, dtype=np.uint8)[:, None]
    flat = np.broadcast_to(values[:, None, None], (10, 6, 5, bands))
    small, large = (load_dataset((flat, LABELS), image_size=n).train.images for n in (None, 8))
    np.testing.assert_array_equal(large, np.broadcast_to(small[:, :1, :1], (8, 8, 8, bands)))


def test_likely_mistakes_are_pointed_out():
    with pytest.warns(UserWarning, match="images_test not read"):
        load_dataset({"images": IMAGES, "labels": LABELS, "images_test": IMAGES})
    with pytest.raises(InputError, match="images must be one array"):
        load_dataset(((IMAGES, LABELS), (IMAGES, LABELS)))


def test_a_loaded_dataset_brings_its_settings(tmp_path):
    data = load_dataset((IMAGES, LABELS), image_size=8, validation_fraction=0.3)
    config = make_spec(Config(), data).config
    assert (config.image_size, config.validation_fraction) == (8, 0.3)
    with pytest.raises(InputError, match="give image_size to load_dataset"):
        train(tmp_path, dataset=data, image_size=9)


def test_a_header_that_declares_too_much_is_refused(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": (10**12, 28, 28)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "set.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match="not a readable"):
        load_dataset(tmp_path / "set.npz")


def test_what_does_not_fit_in_memory_is_named(tmp_path, monkeypatch):
    np.savez(tmp_path / "set.npz", x=IMAGES, y=LABELS)
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"set\.npz is too large"):
        patch.setattr(np, "load", lambda *_, **__: np.empty(2**60, np.uint8))
        load_dataset(tmp_path / "set.npz")
    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(total=5e8))
    with pytest.raises(InputError, match=r"6,000 images of 320x320 pixels take 0.6 GB.*image_size"):
        load_dataset("mnist_sample", image_size=320)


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


def test_large_images_are_refused_from_the_header_alone(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", images=np.zeros((2, 2100, 9), np.uint8), labels=[0, 1])
    monkeypatch.delattr(np, "load")
    with pytest.raises(InputError, match="images is over 2048 pixels"):
        load_dataset(tmp_path / "a.npz")
