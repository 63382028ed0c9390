"""Folders of images as people keep them."""

import io
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from nptn_jax import InputError, load_dataset, predict_files, train
from nptn_jax._src.data import images
from nptn_jax._src.data.originals import ImageFiles
from nptn_jax._src.data.preparation import Preparation
from tests.helpers import encoded, mutations, write_files

COLOUR = (200, 100, 50)
PIXELS = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)


def grey(value, size=(8, 8)):
    return encoded(Image.new("L", size, value))


def read(content, shape, tmp_path):
    files = ImageFiles(None, [write_files(tmp_path, {"image": content}) / "image"])
    return next(files.each(Preparation(shape)))[1]


def classes(count=5):
    return {f"{c}/{i}.png": grey(10 * i + 100 * (c == "b")) for c in "ab" for i in range(count)}


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("RGB", "JPEG"),
        ("RGB", "WEBP"),
        ("RGB", "BMP"),
        ("P", "GIF"),
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
    ],
)
def test_a_colour_survives_each_mode_and_format(mode, format, tmp_path):
    image = Image.new("RGB", (9, 7), COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    np.testing.assert_allclose(
        read(encoded(image, format), (4, 4, 3), tmp_path)[2, 2], COLOUR, atol=3
    )


def test_transparency_is_white_whatever_lies_under_it(tmp_path):
    for mode, value in (("RGBA", (9, 9, 9, 0)), ("LA", (9, 0))):
        assert read(encoded(Image.new(mode, (2, 2), value)), (2, 2, 1), tmp_path).min() == 255


@pytest.mark.parametrize(
    ("format", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")]
)
def test_sixteen_bits_are_scaled(format, dtype, tmp_path):
    content = encoded(np.array([[0, 300, 32768, 65535]], dtype), format)
    assert read(content, (1, 4, 1), tmp_path).ravel().tolist() == [0, 1, 128, 255]


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied(format, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(np.rot90(PIXELS).copy(), format, exif=exif, lossless=True)
    np.testing.assert_array_equal(read(content, PIXELS.shape, tmp_path), PIXELS)
    assert ImageFiles(tmp_path, [tmp_path / "image"]).usual_preparation(None).shape == PIXELS.shape


def test_clutter_is_neither_image_nor_class(tmp_path, recwarn):
    clutter = [".DS_Store", "a/Thumbs.db", "a/._0.png", "__MACOSX/a/._0.png", "b/desktop.ini"]
    clutter += [".ipynb_checkpoints/0.png", "a/.ipynb_checkpoints/0-checkpoint.png"]
    clean = load_dataset(write_files(tmp_path / "clean", classes()))
    messy = load_dataset(write_files(tmp_path / "messy", classes() | dict.fromkeys(clutter, b"?")))
    assert messy.checksum == clean.checksum
    assert not recwarn.list


def test_mixed_sizes_formats_and_names(tmp_path):
    files = {
        "猫 cats/ONE.JPG": encoded(Image.new("RGB", (200, 100), COLOUR), "JPEG"),
        "猫 cats/2019/a b.Tiff": encoded(Image.new("1", (300, 150), 1), "TIFF"),
        "e\u0301te\u0301/[x].PNG": grey(3, (20, 10)),
        "e\u0301te\u0301/שלום.png": grey(4, (400, 200)),
        "e\u0301te\u0301/notes.txt": b"",
    }
    with pytest.warns(UserWarning, match=r"skipped 1 file .*notes\.txt"):
        data = load_dataset(write_files(tmp_path, files))
    assert (data.class_names, data.image_shape) == (("été", "猫 cats"), (32, 64, 3))
    assert data.train.labels.tolist() == data.test.labels.tolist() == [0, 1]


def test_a_class_missing_from_one_part_shifts_no_label(tmp_path):
    names = ["Train/a/0", "Train/c/2", "val/b/1", "val/c/2", "test/c/2"]
    files = {f"{name}.png": grey(int(name[-1]) + 10 * i) for i, name in enumerate(names)}
    with pytest.warns(UserWarning, match="no training images of the classes b"):
        data = load_dataset(write_files(tmp_path, files))
    assert (data.class_names, list(data.parts())) == (
        ("a", "b", "c"),
        ["train", "validation", "test"],
    )
    for part in data.parts().values():
        assert part.labels.tolist() == (part.images[:, 0, 0, 0] % 10).tolist()


def test_val_is_the_test_part_where_there_is_none(tmp_path):
    files = {f"train/{n}": c for n, c in classes().items()} | {"val/b/0.png": grey(1)}
    data = load_dataset(write_files(tmp_path, files))
    assert (len(data.train), len(data.test), data.validation) == (10, 1, None)


def test_splits_are_stratified_and_disjoint(tmp_path):
    data = load_dataset(write_files(tmp_path, classes(10)), validation_fraction=0.25)
    assert [np.bincount(p.labels).tolist() for p in data.parts().values()] == [
        [6, 6],
        [2, 2],
        [2, 2],
    ]
    assert len({v for part in data.parts().values() for v in part.images[:, 0, 0, 0]}) == 20


def test_a_new_image_moves_at_most_one_other_across_the_split(tmp_path):
    before = load_dataset(write_files(tmp_path, {f"{i % 2}/{i}.png": grey(i) for i in range(200)}))
    after = load_dataset(write_files(tmp_path, {"0/00.png": grey(255)}))
    assert len(set(after.test.images[:, 0, 0, 0]) & set(before.train.images[:, 0, 0, 0])) <= 1


def test_a_path_is_never_a_built_in_name(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path / "mnist_sample", classes()).parent)
    assert load_dataset(Path("mnist_sample")).class_names == ("a", "b")


def test_a_workdir_inside_the_dataset_is_refused(tmp_path):
    with pytest.raises(InputError, match="inside the dataset"):
        train(tmp_path / "runs" / "a", dataset=write_files(tmp_path, classes()))


def test_the_cache_decodes_once_and_notices_changes(tmp_path, monkeypatch):
    first = load_dataset(write_files(tmp_path, classes()))
    assert isinstance(first.train._stored[0], np.memmap)
    with monkeypatch.context() as patch:
        patch.delattr(images, "decode")
        assert load_dataset(tmp_path).checksum == first.checksum
    before = (tmp_path / "a/1.png").stat()
    write_files(tmp_path, {"a/1.png": grey(20)})
    os.utime(tmp_path / "a/1.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    second = load_dataset(tmp_path)
    checksum = second.checksum
    assert checksum != first.checksum
    os.truncate(second.train._stored[0].filename, 200)
    assert load_dataset(tmp_path).checksum == checksum


def declaring(side):
    header = b"IHDR" + struct.pack(">2I", side, side) + grey(0)[24:29]
    return grey(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + grey(0)[33:]


@pytest.mark.parametrize(
    "content", [b"", encoded(PIXELS)[:120], declaring(100_000)], ids=["empty", "cut off", "huge"]
)
def test_a_bad_image_is_named(content, tmp_path):
    with pytest.raises(InputError, match=r"b/bad\.png is not a readable image"):
        load_dataset(write_files(tmp_path, classes() | {"b/bad.png": content}))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF"])
def test_fuzzed_images_load_or_are_named(format, tmp_path):
    refused = 0
    for content in mutations(encoded(PIXELS, format), 90):
        try:
            assert read(content, (4, 4, 3), tmp_path).shape == (4, 4, 3)
        except InputError as error:
            assert str(tmp_path / "image") in str(error)
            refused += 1
    assert refused >= 25


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["0.png", "1.png"], "a folder of images for each class"),
        (["a/0.png", "a/1.png"], "from 2 to"),
        (["train/a/0.png", "train/b/0.png", "test/0.png"], "test must hold a folder of images"),
        (["a/0.png", "b/0.png"], "too few images"),
    ],
)
def test_a_wrong_layout_is_explained(names, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_dataset(write_files(tmp_path, {name: grey(i) for i, name in enumerate(names)}))


def within(*folders):
    names = [f"{folder}/{name}" for folder in folders for name in classes()]
    return {name: grey(10 + i) for i, name in enumerate(names)}


@pytest.mark.parametrize(
    "folders",
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train_data", "val_data"),
        ("TrainSet", "TESTSET"),
        ("train", "test1"),
    ],
)
def test_parts_are_found_under_other_names(folders, tmp_path):
    data = load_dataset(
        write_files(tmp_path, within(*folders) | {f"{folders[0]}/a/9.png": grey(9)})
    )
    assert (data.class_names, len(data.train), len(data.test)) == (("a", "b"), 11, 10)


def test_parts_within_the_classes_are_the_parts(tmp_path):
    files = {
        name.replace("/", "/test/" if name.endswith(("3.png", "4.png")) else "/train/"): content
        for name, content in classes().items()
    }
    data = load_dataset(write_files(tmp_path, files))
    assert data.test.images[:, 0, 0, 0].tolist() == [30, 40, 130, 140]
    assert len(data.train) == 6


def test_folders_that_could_be_parts_or_classes_are_refused(tmp_path):
    with pytest.raises(InputError, match="each hold a, b, so they could be parts or classes"):
        load_dataset(write_files(tmp_path / "train", within("lernen", "pruefen")))
    assert load_dataset(tmp_path).class_names == ("lernen", "pruefen")


def test_an_unsorted_test_part_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no class of the validation part .* it has images"):
        load_dataset(write_files(tmp_path, within("train") | {"val/images/0.png": grey(0)}))


def test_odd_metadata_does_not_stop_a_sound_image(tmp_path):
    fields = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + fields + bytes(4)
    turned = read(encoded(PIXELS, "JPEG", exif=exif), (10, 6, 3), tmp_path)
    plain = read(encoded(PIXELS, "JPEG"), (6, 10, 3), tmp_path)
    np.testing.assert_array_equal(turned, np.rot90(plain, -1))
    profiled = encoded(PIXELS, icc_profile=bytes(1_300_000))
    np.testing.assert_array_equal(read(profiled, PIXELS.shape, tmp_path), PIXELS)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_pillows(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(PIXELS, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    np.testing.assert_array_equal(read(content, expected.shape, tmp_path), expected)


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG", "WEBP"])
def test_further_pages_are_refused_by_name_in_training_and_prediction(format, tiny_run, tmp_path):
    content = encoded(PIXELS, format, save_all=True, append_images=[Image.fromarray(~PIXELS)])
    write_files(tmp_path, classes() | {f"a/pages.{format}": content})
    for use in (load_dataset, lambda folder: predict_files(tiny_run, folder)):
        with pytest.raises(
            InputError, match=rf"pages\.{format} cannot be used: it is an? \w+ of 2"
        ):
            use(tmp_path)


def test_an_image_that_cannot_be_read_is_refused_unless_it_has_a_readable_copy(tmp_path):
    with pytest.warns(UserWarning, match="skipped 1 file"):
        load_dataset(write_files(tmp_path, classes() | {"a/0.CR2": b"raw"}))
    with pytest.raises(InputError, match=r"phone\.HEIC is an image in a format that cannot"):
        load_dataset(write_files(tmp_path, {"b/phone.HEIC": b"?"}))


def test_a_dark_16_bit_file_among_8_bit_ones_is_refused(tiny_run, tmp_path):
    write_files(tmp_path, classes() | {"a/dim.png": encoded(PIXELS[..., 0].astype(np.uint16))})
    for use in (load_dataset, lambda folder: predict_files(tiny_run, folder)):
        with pytest.raises(InputError, match=r"dim\.png does not fit.*Store all images alike"):
            use(tmp_path)


def test_max_examples_leaves_no_class_untrained():
    images = np.random.default_rng(0).integers(256, size=(306, 2, 2), dtype=np.uint8)
    data = images, np.repeat(list("abc"), [300, 3, 3])
    assert np.bincount(load_dataset(data, max_examples=20).train.labels).tolist() == [18, 1, 1]
    with pytest.raises(InputError, match="max_examples must be from the 3 classes"):
        load_dataset(data, max_examples=2)


def test_a_cache_with_zeroed_bytes_is_decoded_again(tmp_path):
    data = load_dataset(write_files(tmp_path, classes()))
    checksum, path = data.checksum, Path(data.train._stored[0].filename)
    path.write_bytes(path.read_bytes()[:-320] + bytes(320))
    assert load_dataset(tmp_path).checksum == checksum


def test_a_read_only_cache_serves_what_it_has_and_is_named_otherwise(tmp_path, monkeypatch):
    checksum = load_dataset(write_files(tmp_path, classes())).checksum

    def refuse(*_, **__):  # Permissions would not stop root.
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("filelock.FileLock", refuse)
    assert load_dataset(tmp_path).checksum == checksum
    with pytest.raises(InputError, match="set NPTN_CACHE_DIR"):
        load_dataset(tmp_path, image_size=4)
