"""An image is prepared in one way, and keeps what tells the classes apart."""

import imagecodecs
import jax
import numpy as np
import pytest
import tifffile
from flax import linen as nn

import nptn_jax
from nptn_jax import InputError, load_dataset
from nptn_jax._src.data import images as image_files
from tests.helpers import assert_close, encoded, write_files

RANDOM = np.random.default_rng(0)
LABELS = np.arange(40) % 2
SIGNAL = RANDOM.random((40, 6, 6)) / 2 + np.eye(6)[LABELS][:, None] / 2  # a column for each class


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2, kernel_init=nn.initializers.zeros)(x.reshape(x.shape[0], -1))


def train(folder, dataset):
    return nptn_jax.train(folder, dataset=dataset, model=Linear, epochs=3, progress=False)


def folder_of(root, images, write=lambda path, image: path.write_bytes(encoded(image)), kind="png"):
    for i, image in enumerate(images):
        (path := root / str(i % 2) / f"{i:02}.{kind}").parent.mkdir(parents=True, exist_ok=True)
        write(path, image)
    return root


def test_large_files_are_scored_as_they_are_predicted(tmp_path):
    stripes = (np.indices((96, 96)) % 2)[np.arange(60) % 2]
    images = np.uint8(50 * stripes + RANDOM.integers(200, size=stripes.shape))
    run = train(tmp_path / "run", (images[:40], LABELS))
    folder = folder_of(tmp_path / "new", images[40:])
    loss = -np.log([row[2] for row in nptn_jax.predict_files(run, folder)]).mean()
    assert nptn_jax.evaluate(run, folder).loss == pytest.approx(loss, abs=1e-6)
    assert nptn_jax.evaluate(run, load_dataset(folder), part="all").loss == pytest.approx(
        loss, abs=1e-6
    )
    assert loss < 0.01


@pytest.mark.parametrize(
    "values",
    [
        np.uint16(4095 * SIGNAL),
        np.uint16(29_200 + 200 * SIGNAL),
        0.01 * SIGNAL,
        np.int16(2000 * SIGNAL - 1000),
        SIGNAL,
    ],
    ids=["12 bits", "thermal", "small floats", "negative", "0 to 1"],
)
def test_deep_values_are_learned_and_keep_their_units_in_every_use(values, tmp_path):
    run = train(tmp_path / "run", (values, LABELS))
    assert run.result["test_error"] == 0
    test, expected = load_dataset((values, LABELS)).test, run.predict(values)
    assert set(test.images.flat) <= set(np.float32(values).flat)
    assert nptn_jax.evaluate(run, (values, LABELS)).loss == pytest.approx(
        run.result["test_loss"], 1e-3
    )
    folder = nptn_jax.export(run, tmp_path / "export")
    model = jax.export.deserialize(bytearray((folder / "model.jaxexport").read_bytes()))
    assert_close(model.call(np.float32(values[..., None])), expected)
    files = folder_of(tmp_path / "files", values[:2], tifffile.imwrite, "tif")
    rows = nptn_jax.predict_files(nptn_jax.load_run(folder, model=Linear), files)
    assert_close([row[2] for row in rows], list(expected[:2].max(axis=1)))
    with pytest.raises(InputError, match="on another scale"):
        run.predict(values * 255.0)


def test_pixels_from_0_to_1_are_refused_where_they_can_be_seen(tiny_run):
    images = load_dataset("mnist_sample").test.take(slice(4))
    for use in (
        tiny_run,
        tiny_run.normalize,
        lambda x: nptn_jax.analysis.prediction_curve(tiny_run, x),
    ):
        with pytest.raises(InputError, match="takes values from 0 to 255"):
            use(images / 255)


@pytest.mark.parametrize(
    ("colours", "background"), [([0, 90], 255), ([255, 255], 0), ([255, 0], 128)]
)
def test_transparent_shapes_get_a_background_that_shows_them(colours, background, tmp_path):
    colour = np.broadcast_to(np.uint8(colours)[LABELS, None, None], SIGNAL.shape)
    shapes = np.stack([colour, colour, colour, np.uint8(255 * (SIGNAL > 0.4))], axis=-1)
    data = load_dataset(folder_of(tmp_path, shapes))
    assert set(data.train.images.flat) == {*colours, background}


def test_images_that_all_come_out_alike_are_refused():
    with pytest.raises(InputError, match="are alike, so nothing"):
        load_dataset((np.zeros((40, 6, 6)), LABELS))
    specks = np.uint8(SIGNAL > 0.9)
    with pytest.raises(InputError, match="alike once they are 1x1 pixels"):
        load_dataset((specks, LABELS), image_size=1)


DEEP = RANDOM.integers(4096, size=(5, 7, 5), dtype=np.uint16)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (65535 - DEEP[..., 0], {"photometric": "miniswhite"}, DEEP[..., :1]),
        (DEEP[..., :3], {"photometric": "minisblack", "planarconfig": "contig"}, DEEP[..., :3]),
        (DEEP[..., :3], {"photometric": "rgb", "compression": "lzw"}, DEEP[..., :3]),
        (DEEP.transpose(2, 0, 1), {"photometric": "minisblack", "planarconfig": "separate"}, DEEP),
        (DEEP.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}, DEEP),
        (np.float32(DEEP[..., 0]) - 9, {"byteorder": ">"}, DEEP[..., :1] - 9.0),
    ],
)
def test_a_tiff_is_read_truly(stored, options, expected, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    np.testing.assert_array_equal(image_files.decode(tmp_path / "a.tif").pixels, expected)


def test_16_bit_colours_and_a_fourth_band_that_is_tagged_as_alpha_are_kept(tmp_path):
    bands = RANDOM.integers(1, 4096, size=(10, 5, 7, 4), dtype=np.uint16)
    colours = {
        f"{i % 2}/{i}.png": imagecodecs.png_encode(bands[i, ..., :3].copy()) for i in range(10)
    }
    for folder, count in (
        (write_files(tmp_path / "png", colours), 3),
        (folder_of(tmp_path / "tif", bands, tifffile.imwrite, "tif"), 4),
    ):
        image = load_dataset(folder).test.images[0]
        assert any(np.array_equal(image, original[..., :count]) for original in bands)
