import io
import zipfile

import numpy as np
import pytest

from nptn_jax import InputError, load_dataset
from nptn_jax._src.data import mnist
from tests.helpers import shared, write_files

IMAGES = np.random.default_rng(0).integers(256, size=(3, 28, 28, 1), dtype=np.uint8)
NAMES = [f"mnist_all_rotation_normalized_float_{part}.amat" for part in ("train_valid", "test")]


def amat(newline="\n"):
    text = io.BytesIO()
    np.savetxt(text, np.c_[IMAGES.swapaxes(1, 2).reshape(3, -1) / 255, [7, 0, 9]], newline=newline)
    return text.getvalue()


@pytest.mark.parametrize("packed", [True, False])
def test_the_official_format_is_read(packed, tmp_path):
    if packed:
        with zipfile.ZipFile(tmp_path / "mnist_rotation_new.zip", "w") as archive:
            for name in NAMES:
                archive.writestr(name, amat())
    else:
        write_files(tmp_path, dict.fromkeys(NAMES, amat(" \r\n")))
    data = load_dataset("rotated_mnist", data_dir=tmp_path)
    np.testing.assert_array_equal(data.test.images, IMAGES)
    assert data.train.labels.tolist() == [7, 0, 9]


@pytest.mark.parametrize(
    "content", [amat()[:-900], b"<html>", b"1 2 3"], ids=["cut", "html", "short"]
)
def test_a_damaged_file_is_named(content, tmp_path):
    with pytest.raises(InputError, match=r"train_valid\.amat is damaged"):
        load_dataset("rotated_mnist", data_dir=write_files(tmp_path, dict.fromkeys(NAMES, content)))


def test_the_stand_in_is_fixed_and_has_its_own_name():
    one, again = (
        load_dataset("rotated_mnist_stand_in", data_dir=mnist.SAMPLE_DIR) for _ in range(2)
    )
    assert (one.name, one.checksum) == ("rotated_mnist_stand_in", again.checksum)
    mean = one.test.images.mean(axis=0)[..., 0]  # Upright digits are taller than they are wide.
    assert np.abs(mean - np.rot90(mean)).sum() < 0.1 * mean.sum()


@pytest.mark.slow
def test_the_stand_in_has_the_official_sizes():
    data = load_dataset("rotated_mnist_stand_in", data_dir=shared("data"))
    assert (len(data.train), len(data.test)) == (12_000, 50_000)
