"""Real TFDS, on sets prepared here."""

import importlib.util
import io

import numpy as np
import pytest
from PIL import Image

import nptn_jax
from nptn_jax import InputError, load_dataset
from tests.helpers import TINY, encoded, eth80_files, finish, start, write_files


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A set of mixed sizes with two kinds of label. An image's grey level is its number."""
    import tensorflow_datasets as tfds

    with tfds.core.registered.skip_registration():

        class Shades(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                features = {
                    "photo": tfds.features.Image(),
                    "parity": tfds.features.ClassLabel(names=["even", "odd"]),
                    "third": tfds.features.ClassLabel(num_classes=3),
                }
                return tfds.core.DatasetInfo(
                    builder=self, features=tfds.features.FeaturesDict(features)
                )

            def _split_generators(self, _):
                numbers = {"train": range(30), "validation": range(30, 40), "hidden": range(40, 44)}
                return {split: self._generate_examples(part) for split, part in numbers.items()}

            def _generate_examples(self, numbers):
                for i in numbers:
                    photo = Image.new("RGB", (12 + 2 * (i % 3), 10), (i, i, i))
                    yield i, {"photo": photo, "parity": i % 2 if i < 40 else -1, "third": i % 3}

    folder = tmp_path_factory.mktemp("tfds")
    builder = Shades(data_dir=folder, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return folder


def test_keys_and_splits(prepared):
    data = load_dataset("tfds:shades", data_dir=prepared, label_key="parity")
    assert (data.class_names, data.image_shape) == (("even", "odd"), (10, 14, 3))
    assert sorted(data.test.images[:, 0, 0, 0]) == list(range(30, 40))
    np.testing.assert_array_equal(data.train.images[:, 0, 0, 0] % 2, data.train.labels)
    splits = {"train_split": "train[:50%]", "test_split": "hidden"}
    data = load_dataset(
        "tfds:shades:1.0.0", data_dir=prepared, label_key="third", image_size=8, **splits
    )
    assert (len(data.train), data.test.images.shape) == (15, (4, 8, 8, 3))
    np.testing.assert_array_equal(data.test.images[:, 0, 0, 0] % 3, data.test.labels)


@pytest.mark.filterwarnings("ignore:no pixel reaches")
def test_it_trains(prepared, tmp_path):
    settings = TINY | {"label_key": "parity", "data_dir": prepared, "progress": False}
    run = nptn_jax.train(tmp_path, dataset="tfds:shades", **settings)
    assert (run.result["num_test"], run.config.dataset) == (10, "tfds:shades")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("shades", {}, "label_key must be one of parity, third"),
        ("shades", {"label_key": "third", "image_key": "image"}, "image_key must be one of photo"),
        ("shades", {"label_key": "third", "test_split": "test"}, "test_split must be one of"),
        ("shades", {"label_key": "third", "train_split": "validation"}, "are both"),
        ("shades", {"label_key": "parity", "test_split": "hidden"}, "has no labels"),
        ("fashion_mnst", {}, "valid names include fashion_mnist"),
    ],
)
def test_mistakes_are_named(prepared, name, settings, message):
    with pytest.raises(InputError, match=message):
        load_dataset(f"tfds:{name}", data_dir=prepared, **settings)


@pytest.mark.skipif(importlib.util.find_spec("tensorflow") is not None, reason="TensorFlow is here")
def test_a_set_that_needs_tensorflow_names_the_extra(tmp_path):
    import tensorflow_datasets as tfds

    class NeedsTensorflow(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict({}))

        def _split_generators(self, _):
            return tfds.core.utils.lazy_imports_utils.tensorflow.io

        _generate_examples = None

    with pytest.raises(InputError, match=r'pip install "\.\[tensorflow\]"'):
        load_dataset("tfds:needs_tensorflow", data_dir=tmp_path)


@pytest.mark.filterwarnings("ignore:.*ETH-80 has 3280")
def test_the_eth80_builder(tmp_path):
    data = load_dataset("tfds:eth80/object", data_dir=write_files(tmp_path, eth80_files()))
    native = load_dataset("eth80", data_dir=tmp_path, split="object")
    assert (data.class_names, data.image_shape) == (native.class_names, (16, 16, 3))
    ours, theirs = (
        sorted(zip(d.test.labels, d.test.images[:, 0, 0, 0], strict=True)) for d in (data, native)
    )
    assert ours == theirs


def test_a_missing_array_record_is_not_blamed_on_tensorflow(tmp_path):
    code = """
import sys, nptn_jax.cli
sys.modules["array_record"] = None
sys.exit(nptn_jax.cli.main(["train", "--workdir=w", "--dataset=tfds:eth80/image", "--data_dir=."]))
"""
    _, error = finish(start("-c", code, cwd=write_files(tmp_path, eth80_files())), 2)
    assert "pip install array_record" in error


def test_its_files_go_through_our_decoder_and_its_validation_split_is_kept(tmp_path):
    import tensorflow_datasets as tfds

    def file(i):
        image = Image.new("RGB", (8, 8), (200, 10 * i, 50))
        if i % 2:
            return io.BytesIO(encoded(image.convert("CMYK"), "JPEG", quality=100))
        return io.BytesIO(encoded(image.convert("P", palette=Image.Palette.ADAPTIVE)))

    with tfds.core.registered.skip_registration():

        class Modes(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                label = tfds.features.ClassLabel(num_classes=2)
                features = {"image": tfds.features.Image(), "label": label}
                return tfds.core.DatasetInfo(
                    builder=self, features=tfds.features.FeaturesDict(features)
                )

            def _split_generators(self, _):
                numbers = {"train": range(6), "validation": range(6, 10), "test": range(10, 12)}
                return {split: self._generate_examples(part) for split, part in numbers.items()}

            def _generate_examples(self, numbers):
                return ((i, {"image": file(i), "label": i % 2}) for i in numbers)

    Modes(data_dir=tmp_path, file_format="array_record").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    data = load_dataset("tfds:modes", data_dir=tmp_path)
    assert [len(part) for part in data.parts().values()] == [6, 4, 2]
    colours = sorted(data.train.images[:, 0, 0].tolist(), key=lambda colour: colour[1])
    np.testing.assert_allclose(colours, [[200, 10 * i, 50] for i in range(6)], atol=2)
