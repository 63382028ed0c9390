"""EuroSAT and histology, from archives in the official layout."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from nptn_jax import InputError, load_dataset
from tests.helpers import shared

HISTOLOGY = "Kather_texture_2016_image_tiles_5000"


def pack(path, pictures):
    with zipfile.ZipFile(path, "w") as archive:
        for name, pixels in pictures.items():
            content = io.BytesIO()
            Image.fromarray(pixels).save(content, "JPEG" if name.endswith("jpg") else "TIFF")
            archive.writestr(name, content.getvalue())
            archive.writestr("__MACOSX/{}/._{}".format(*name.rsplit("/", 1)), b"resource fork")
    return path.parent


@pytest.mark.parametrize(("name", "top"), [("EuroSAT.zip", "2750"), ("EuroSAT_RGB.zip", "RGB")])
def test_eurosat_is_split_by_its_files_numbers(name, top, tmp_path):
    greys = {10: 80, 2: 40, 500: 120, 501: 0, 1001: 160, 1500: 200, 1501: 0}
    pictures = {
        f"{top}/{kind}/{kind}_{number}.jpg": np.full((64, 64, 3), grey + more, np.uint8)
        for kind, more in (("River", 8), ("Forest", 0))
        for number, grey in greys.items()
    }
    data = load_dataset("eurosat_32px", data_dir=pack(tmp_path / name, pictures))
    assert (data.class_names, data.image_shape) == (("Forest", "River"), (32, 32, 3))
    assert data.train.images[:, 0, 0, 0].tolist() == [40, 80, 120, 48, 88, 128]
    assert data.test.images[:, 0, 0, 0].tolist() == [160, 200, 168, 208]
    assert data.test.labels.tolist() == [0, 0, 1, 1]


def tiles(side=150):
    random = np.random.default_rng(0)
    return {
        f"{HISTOLOGY}/{kind}/1A{slide}_CRC-Prim-HE-{slide:02}{rest}.tif_Row_1_Col_151.tif": (
            random.integers(256, size=(side, side, 3), dtype=np.uint8)
        )
        for kind in ("01_TUMOR", "02_STROMA")
        for slide, rest in ((1, "_003b"), (3, ""), (4, "_009"))
    }


def test_histology_is_split_by_slide_and_reduced_by_block_means(tmp_path):
    data = load_dataset("histology_50px", data_dir=pack(tmp_path / f"{HISTOLOGY}.zip", tiles()))
    assert (data.train.groups.tolist(), data.test.groups.tolist()) == (["1", "3"] * 2, ["4"] * 2)
    assert data.train.labels.tolist() == [0, 0, 1, 1]
    first = next(iter(tiles().values()))
    sums = sum(first[row::3, column::3].astype(int) for row in range(3) for column in range(3))
    np.testing.assert_array_equal(data.train.images[0], (sums + 4) // 9)


def test_a_wrong_archive_is_named(tmp_path):
    path = tmp_path / f"{HISTOLOGY}.zip"
    with pytest.raises(InputError, match=r"has no Kather.*\n.*zenodo"):
        load_dataset("histology_50px", data_dir=tmp_path)
    path.write_text("<html>")
    with pytest.raises(InputError, match=r"5000\.zip is damaged"):
        load_dataset("histology_50px", data_dir=tmp_path)
    for pictures, message in (({}, "none of the dataset's"), (tiles(50), "150 pixels")):
        with pytest.raises(InputError, match=message):
            load_dataset("histology_50px", data_dir=pack(path, pictures))


@pytest.mark.slow
def test_an_archive_gives_the_arrays_that_the_studies_ran_on(tmp_path):
    """Its tiles are those arrays enlarged, under their official names, in another order."""
    ready = np.load(shared("data") / "histology" / "histology-50px.npz")
    pairs = zip(ready["filenames"][::-1], ready["images"][::-1], strict=True)
    pictures = {f"{HISTOLOGY}/{name}": tile.repeat(3, 0).repeat(3, 1) for name, tile in pairs}
    made = load_dataset("histology_50px", data_dir=pack(tmp_path / f"{HISTOLOGY}.zip", pictures))
    data = load_dataset("histology_50px", data_dir=shared("data"))
    assert (made.checksum, len(made.test)) == (data.checksum, 961)
    np.testing.assert_array_equal(made.train.groups, data.train.groups)
