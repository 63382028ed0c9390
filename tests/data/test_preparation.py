"""An image is prepared in one way, and keeps what tells the classes apart."""

import functools

import imagecodecs
import jax
import numpy as np
import pytest
import tifffile
from flax import linen as nn

import nptn_jax
from nptn_jax import InputError, load_dataset
from tests.helpers import assert_close, encoded, write_files

RANDOM = np.random.default_rng(0)
LABELS = np.arange(40) % 2
SIGNAL = RANDOM.random((40, 6, 6)) / 2 + np.eye(6)[LABELS][:, None] / 2  # a column for each class


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2, kernel_init=nn.initializers.zeros)(x.reshape(x.shape[0], -1))


def train(folder, dataset, epochs=3):
    return nptn_jax.train(folder, dataset=dataset, model=Linear, epochs=epochs, progress=False)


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
    predicted = [row[2] for row in nptn_jax.predict_files(run, folder)]
    for scores in (
        nptn_jax.evaluate(run, folder),
        nptn_jax.evaluate(run, load_dataset(folder), part="all"),
    ):
        assert_close(sorted(row["probability"] for row in scores.predictions), sorted(predicted))
        assert scores.loss < 0.01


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


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("marker", ["sparse", "mask", "mostly empty"])
def test_a_fourth_channel_of_a_tiff_is_a_band_whatever_it_looks_like(marker, dtype, tmp_path):
    bands = RANDOM.integers(1, 200, size=(10, 6, 8, 4)).astype(dtype)
    if marker == "mask":
        bands[..., 3] = 1 if dtype == np.float32 else np.iinfo(dtype).max
    bands[:, 1:, :, 3] = 0
    bands[2:, :, :, 3] *= marker != "mostly empty"
    write = functools.partial(tifffile.imwrite, photometric="rgb")
    data = load_dataset(folder_of(tmp_path, bands, write, "tif"))
    rows = [int(name[-6:-4]) for name in data.train.names]
    np.testing.assert_array_equal(data.train.images, bands[rows])


def test_a_sparse_fourth_channel_of_a_png_is_a_band_and_a_tiffs_cut_out_is_not(tmp_path):
    bands = RANDOM.integers(1, 200, size=(10, 6, 8, 4), dtype=np.uint8)
    bands[:, 1:, :, 3] = 0
    assert load_dataset(folder_of(tmp_path / "png", bands)).image_shape == (6, 8, 4)
    bands[:, 1:], bands[:, :1, :, 3] = 0, 255
    folder = folder_of(tmp_path / "tif", bands, tifffile.imwrite, "tif")
    assert load_dataset(folder).image_shape == (6, 8, 3)


def spoiled(kind):
    """Reflectances whose class is a column, with pixels that lie far from them."""
    values = np.float32(0.2 * SIGNAL)
    if kind == "border":
        values[::3, :2] = -9999
    elif kind == "rays":
        values[:, 5, 5] = RANDOM.uniform(1e3, 1e6, 40)
    elif kind == "both ends":
        values[:8, 5, 4:] = -9999, 65535
    else:
        values[:8, 5, 5] = kind
    return values


@pytest.mark.parametrize("kind", [-9999, np.finfo("f4").min, 1e20, "border", "rays", "both ends"])
def test_no_few_pixels_flatten_the_rest(kind, tmp_path):
    values = spoiled(kind)
    run = train(tmp_path / "run", (values, LABELS), epochs=30)
    assert run.result["test_error"] == 0
    assert np.ptp(run.normalize(values[..., None])[:, 3, :2]) > 0.4
    model = nptn_jax.export(run, tmp_path / "export") / "model.jaxexport"
    exported = jax.export.deserialize(bytearray(model.read_bytes()))
    assert_close(exported.call(values[..., None]), run.predict(values))


def test_a_few_bright_pixels_may_still_hold_the_class():
    values = RANDOM.normal(100, 5, (40, 16, 16)).astype(np.uint16)
    values[:, 8, 8] = 2000 + 2000 * LABELS + RANDOM.integers(50, size=40)
    part = load_dataset((values, LABELS)).train
    spots = part.preparation.pixels(part.images)[:, 8, 8, 0]
    assert spots[part.labels == 1].min() > spots[part.labels == 0].max() + 10


def test_sparse_marks_keep_their_values_beside_a_mark_for_no_data():
    values = np.zeros((40, 16, 16), np.float32)
    values[:, 8], values[:, 0, 0] = RANDOM.random((40, 16)), -9999
    part = load_dataset((values, LABELS)).train
    marks, given = part.preparation.pixels(part.images)[:, 8].ravel(), part.images[:, 8].ravel()
    assert np.corrcoef(marks, given)[0, 1] > 0.98
    assert np.ptp(marks) > 50


def test_a_stray_pixel_in_one_part_puts_it_on_no_other_scale():
    parts = {"x_train": SIGNAL[:30], "y_train": LABELS[:30], "y_test": LABELS[30:]}
    test = SIGNAL[30:].copy()
    test[0, 0, 0] = -9999
    assert load_dataset(parts | {"x_test": test}).test.images.min() == -9999


@pytest.mark.parametrize("side", [6, 600])
def test_a_run_takes_all_files_of_its_own_data_with_or_without_the_cache(
    side, tmp_path, monkeypatch
):
    """One class is faint. Shrinking the large images narrows their values far."""
    rain = np.float32(RANDOM.random((12, side, side)) * np.tile([2, 120], 6)[:, None, None])
    folder = folder_of(tmp_path / "rain", rain, tifffile.imwrite, "tif")
    options = {"model": Linear, "epochs": 1, "image_size": 6, "progress": False}
    run = nptn_jax.train(tmp_path / "run", dataset=folder, **options)
    monkeypatch.setenv("NPTN_CACHE_DIR", str(tmp_path / "empty_cache"))
    assert len(nptn_jax.predict_files(run, folder)) == 12
    assert nptn_jax.evaluate(run).error == run.result["test_error"]


def test_the_summary_says_what_was_shrunk_and_set_aside(tmp_path):
    folder = folder_of(tmp_path / "large", RANDOM.integers(256, size=(40, 80, 100), dtype=np.uint8))
    (folder / "0" / "notes.txt").touch()
    options = {"validation_fraction": 0.25, "train_examples": 20, "progress": False}
    with pytest.warns(UserWarning, match="skipped 1 file"):
        run = nptn_jax.train(tmp_path / "run", dataset=folder, model=Linear, epochs=1, **options)
    for words in (
        "36 images of up to 80x100 pixels, to 51x64",
        "8 training images for validation; 4 images not used, by train_examples",
        "1 file of another type or in another place, such as notes.txt",
    ):
        assert words in repr(run)
