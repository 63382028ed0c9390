"""One file is one image, with its true axes and values."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from nptn_jax import InputError
from nptn_jax._src.data import images
from tests.helpers import encoded

RANDOM = np.random.default_rng(0)
DEEP = RANDOM.integers(4096, size=(9, 7, 5), dtype=np.uint16)
BANDS_FIRST = DEEP.transpose(2, 0, 1)


def through_tiff(folder, stored, **options):
    tifffile.imwrite(folder / "a.tif", stored, **options)
    return images.decode(folder / "a.tif").pixels


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (65535 - DEEP[..., 0], {"photometric": "miniswhite"}, DEEP[..., :1]),
        (DEEP[..., :3], {"photometric": "minisblack", "planarconfig": "contig"}, DEEP[..., :3]),
        (DEEP[..., :3], {"photometric": "rgb", "compression": "lzw"}, DEEP[..., :3]),
        (BANDS_FIRST, {"photometric": "minisblack", "planarconfig": "separate"}, DEEP),
        (BANDS_FIRST, {"imagej": True, "metadata": {"axes": "CYX"}}, DEEP),
        (BANDS_FIRST, {"ome": True, "metadata": {"axes": "CYX"}}, DEEP),
        (BANDS_FIRST, {"metadata": {"axes": "CYX"}}, DEEP),
        (DEEP, {"metadata": {"axes": "YXC"}}, DEEP),
        (DEEP, {"metadata": None}, DEEP),
        (DEEP[None], {}, DEEP),
        (DEEP, {"ome": True}, DEEP),
        (np.float32(DEEP[..., 0]) - 9, {"byteorder": ">"}, DEEP[..., :1] - 9.0),
    ],
)
def test_a_tiff_is_read_truly(stored, options, expected, tmp_path):
    np.testing.assert_array_equal(through_tiff(tmp_path, stored, **options), expected, strict=False)


@pytest.mark.parametrize("shape", [(16, 16, 5), (64, 40, 13), (32, 32, 2), (12, 12, 13), (8, 9, 1)])
def test_a_plainly_written_array_keeps_its_shape(shape, tmp_path):
    stored = RANDOM.integers(4096, size=shape, dtype=np.uint16)
    np.testing.assert_array_equal(through_tiff(tmp_path, stored), stored, strict=True)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((5, 20, 20), {}, "stack of 5 pages.*CYX"),
        ((16, 16, 16), {}, "stack of 16 pages"),
        ((2, 20, 20, 3), {}, "stack of 2 pages"),
        ((3, 20, 20), {"imagej": True, "metadata": {"axes": "ZYX"}}, "stack of 3 depths"),
        ((2, 2, 20, 20), {"ome": True, "metadata": {"axes": "TCYX"}}, "stack of 2 times"),
        ((20, 20, 5), {"metadata": {"axes": "ZYX"}}, "stack of 20 depths"),
    ],
)
def test_a_stack_is_refused_for_what_it_is(shape, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        through_tiff(tmp_path, np.zeros(shape, np.uint16), **options)


def test_a_thumbnail_makes_no_stack(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(DEEP[..., 0])
        tiff.write(DEEP[:2, :5, 0], subfiletype=1)
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif").pixels, DEEP[..., :1])


def test_no_other_file_is_opened_for_an_ome_tiff(tmp_path):
    def plane(number, name):
        return (
            f'<TiffData FirstC="{number}" IFD="0" PlaneCount="1">'
            f'<UUID FileName="{name}">urn:uuid:{number}</UUID></TiffData>'
        )

    description = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        'UUID="urn:uuid:0"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" '
        'Type="uint16" SizeX="7" SizeY="9" SizeC="2" SizeZ="1" SizeT="1">'
        f"{plane(0, 'a.tif')}{plane(1, 'other.tif')}</Pixels></Image></OME>"
    )
    tifffile.imwrite(tmp_path / "other.tif", DEEP[..., 1])
    with pytest.raises(InputError, match="pages that are not in this file"):
        through_tiff(tmp_path, DEEP[..., 0], description=description, metadata=None)


@pytest.mark.parametrize(
    ("value", "tag"), [(-9999, "-9999"), (np.finfo("f4").min, "-3.402823e+38"), (np.nan, None)]
)
def test_pixels_of_no_data_get_their_bands_median(value, tag, tmp_path):
    stored = np.float32([[1, 2], [4, value]])
    found = through_tiff(tmp_path, stored, extratags=[(42113, "s", 0, tag)] if tag else [])
    assert found.ravel().tolist() == [1, 2, 4, 2]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["P", "CMYK"])
def test_a_tiff_that_pillow_converts_is_turned_like_any_other(mode, orientation, tmp_path):
    image, exif = Image.fromarray(np.uint8(DEEP[..., :3])).convert(mode), Image.Exif()
    exif[0x0112] = orientation
    image.save(tmp_path / "a.tif", exif=exif)
    expected = images.decode(encoded(image.convert("RGB"), exif=exif)).pixels
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif").pixels, expected)


COLOURS = DEEP[..., :3].copy()


@pytest.mark.parametrize(
    "content",
    [
        imagecodecs.png_encode(COLOURS),
        imagecodecs.jpeg2k_encode(COLOURS, reversible=True),
        imagecodecs.jpeg2k_encode(COLOURS, reversible=True, codecformat="j2k"),
        b"P6\n# a comment\n7 9\n65535\n" + COLOURS.astype(">u2").tobytes(),
        b"P3 7 9 65535\n" + " ".join(map(str, COLOURS.ravel())).encode(),
    ],
    ids=["png", "jp2", "j2k", "ppm", "plain ppm"],
)
def test_deep_colours_keep_their_values(content):
    assert images.plain_shape(bytes(content)) is None
    np.testing.assert_array_equal(images.decode(bytes(content)).pixels, COLOURS)
