"""The readers and downloads of MNIST, CIFAR-10 and ETH-80."""

import gzip
import io
import lzma
import struct
import tarfile

import numpy as np
import pytest

from nptn_jax import InputError, load_dataset
from nptn_jax._src.data import cifar10, eth80, sources
from tests.helpers import eth80_files, mutations, shared, write_files

RANDOM = np.random.default_rng(0)
IMAGES, LABELS = (
    RANDOM.integers(256, size=(6, 28, 28), dtype=np.uint8),
    np.uint8([3, 1, 4, 1, 5, 9]),
)
RECORDS = RANDOM.integers(10, size=(6, 2, 3073), dtype=np.uint8)
HTML = b"<!DOCTYPE html><html><body>503 Service Unavailable</body></html>"


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.tobytes()
    )


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), mtime=0)


MNIST = {
    f"{part}-{kind}-ubyte": idx(array)
    for part in ("train", "t10k")
    for kind, array in (("images-idx3", IMAGES), ("labels-idx1", LABELS))
}
MNIST_GZ = {f"{name}.gz": gzip.compress(content, mtime=0) for name, content in MNIST.items()}
CIFAR = {
    f"cifar-10-batches-bin/{n}": r.tobytes() for n, r in zip(cifar10.BATCHES, RECORDS, strict=True)
}
CIFAR_TAR = {"cifar-10-binary.tar.gz": tar(CIFAR)}


@pytest.mark.parametrize(
    "files",
    [
        MNIST,
        {f"mnist/{name}": content for name, content in MNIST_GZ.items()},
        {f"MNIST/raw/{name}": content for name, content in MNIST.items()},
        {name.replace("-idx", ".idx"): content for name, content in MNIST.items()},
    ],
    ids=["unpacked", "packed", "torchvision", "dotted"],
)
def test_mnist_as_people_keep_it(files, tmp_path, monkeypatch):
    monkeypatch.setenv("NPTN_DATA_DIR", str(write_files(tmp_path, files)))
    data = load_dataset("mnist")
    np.testing.assert_array_equal(data.test.images[..., 0], IMAGES)
    np.testing.assert_array_equal(data.train.labels, LABELS)


@pytest.mark.parametrize(
    "files",
    [CIFAR, CIFAR_TAR, {f"cifar10/{n[21:]}.xz": lzma.compress(c) for n, c in CIFAR.items()}],
    ids=["unpacked", "archive", "xz"],
)
def test_cifar10_as_people_keep_it(files, tmp_path):
    data = load_dataset("cifar10", data_dir=write_files(tmp_path, files))
    np.testing.assert_array_equal(data.train.labels, RECORDS[:5, :, 0].ravel())
    assert data.test.images[1, 3, 5].tolist() == RECORDS[5, 1, 1 + 3 * 32 + 5 :: 1024].tolist()


@pytest.mark.filterwarnings("ignore:.*ETH-80 has 3280")
def test_eth80_from_its_archive_or_folder_without_the_maps(tmp_path):
    files = eth80_files()
    unpacked, packed = (
        load_dataset("eth80", data_dir=write_files(tmp_path / name, content), split="object")
        for name, content in (("a", files), ("b", {"eth80-cropped256.tgz": tar(files)}))
    )
    assert unpacked.checksum == packed.checksum
    assert (len(packed.train), len(packed.test), packed.image_shape) == (16, 48, (50, 50, 1))
    # Each object is a flat grey of its own.
    assert not set(packed.train.images[:, 0, 0, 0]) & set(packed.test.images[:, 0, 0, 0])


def test_the_official_eth80_layout():
    archive = shared("data/eth80/sample-256px.tar.gz")
    assert len(dict(sources.archive_files(archive, eth80._VIEW.fullmatch))) == 24


@pytest.mark.parametrize(
    ("name", "settings", "sizes"),
    [
        ("mnist", {}, (60_000, 10_000)),
        ("cifar10", {}, (50_000, 10_000)),
        ("eth80", {"split": "image"}, (2300, 980)),
        ("eth80", {"split": "object"}, (8 * 7 * 41, 8 * 3 * 41)),
    ],
)
@pytest.mark.slow
def test_the_full_datasets(name, settings, sizes):
    data = load_dataset(name, data_dir=shared("data"), **settings)
    assert (len(data.train), len(data.test)) == sizes


def test_the_sample_is_real_mnist_with_its_split_kept():
    sample, full = load_dataset("mnist_sample"), load_dataset("mnist", data_dir=shared("data"))
    for name, part in sample.parts().items():
        assert set(map(bytes, part.images)) <= set(map(bytes, full.parts()[name].images))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HTML, "Not a gzipped file"),
        (MNIST_GZ["train-images-idx3-ubyte.gz"][:-300], "ended before"),
        (gzip.compress(b"\0\0\x08\x03" + struct.pack(">3I", 2**31, 28, 28)), "over the limit"),
        (MNIST_GZ["train-labels-idx1-ubyte.gz"], "rank 3"),
    ],
    ids=["html", "cut off", "huge", "swapped"],
)
def test_a_bad_file_is_named(content, cause, tmp_path):
    write_files(tmp_path, MNIST_GZ | {"train-images-idx3-ubyte.gz": content})
    with pytest.raises(InputError, match=rf"train-images-idx3-ubyte\.gz.*{cause}"):
        load_dataset("mnist", data_dir=tmp_path)


@pytest.mark.parametrize("name", ["mnist", "cifar10", "eth80"])
def test_missing_files_are_listed_with_their_place(name, tmp_path):
    with pytest.raises(InputError, match=rf"Put these files into {tmp_path}/{name}.*\n  https://"):
        load_dataset(name, data_dir=tmp_path)


@pytest.mark.filterwarnings("ignore:.*ETH-80 has 3280")
@pytest.mark.parametrize(
    ("name", "files", "checked"),
    [
        ("mnist", MNIST, False),
        ("mnist", MNIST_GZ, True),
        ("cifar10", CIFAR, False),
        ("cifar10", CIFAR_TAR, True),
        ("eth80", {"eth80-cropped256.tgz": tar(eth80_files())}, True),
    ],
)
def test_fuzzed_files_load_or_are_named(name, files, checked, tmp_path):
    clean = load_dataset(name, data_dir=write_files(tmp_path, files)).checksum
    path, refused = tmp_path / next(iter(files)), 0
    for content in mutations(path.read_bytes(), 90):
        path.write_bytes(content)
        try:
            checksum = load_dataset(name, data_dir=tmp_path).checksum
        except InputError as error:
            assert path.name in str(error)
            refused += 1
        else:
            assert checksum == clean or not checked  # Packed files carry a checksum.
    assert refused >= 30
