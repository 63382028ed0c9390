"""A TFDS builder for ETH-80. It needs no TensorFlow."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import tensorflow_datasets as tfds
from PIL import Image

from nptn_jax._src.data import eth80, sources


class Eth80(tfds.core.GeneratorBasedBuilder):
    """ETH-80 in colour and at its files' size, with the two splits of the eth80 study.

    The configs are `eth80/image` and `eth80/object`. The files are looked for in the builder's
    data folder and in $NPTN_DATA_DIR, and are downloaded if they are in neither.
    """

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name="image", description="980 views at random are the test set."),
        tfds.core.BuilderConfig(name="object", description="3 objects a class are the test set."),
    ]

    def _info(self) -> Any:
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=eth80.CLASS_NAMES),
            "file_name": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description="41 views of 10 objects in each of 8 classes.",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            citation="Leibe and Schiele, Analyzing Appearance and Contour Based Methods for "
            "Object Categorization, CVPR 2003.",
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[Any]]:
        views = eth80.find_views(Path(self.data_dir_root))
        views = views or eth80.read_views(sources.given_data_dir(None))
        held = dict(zip(views, eth80.is_test(list(views), self.builder_config.name), strict=True))
        return {
            split: self._generate_examples({n: png for n, png in views.items() if held[n] == test})
            for split, test in (("train", False), ("test", True))
        }

    def _generate_examples(self, views: dict[str, bytes]) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, png in views.items():
            image = Image.open(io.BytesIO(png))
            yield name, {"image": image, "label": eth80.identify(name)[0], "file_name": name}
