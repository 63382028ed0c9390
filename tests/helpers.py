"""What several test files share."""

import dataclasses
import importlib.util
import io
import itertools
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from PIL import Image

from nptn_jax._src import names
from nptn_jax._src.heads.features import moved
from nptn_jax._src.transformations.groups import Group

ROOT = Path(__file__).parent.parent
ON_CPU = jax.default_backend() == "cpu"
IMPLEMENTATIONS = (
    ["reference", "blocked"] + ["cpu"] * ON_CPU + ["cuda"] * (jax.default_backend() != "tpu")
)
cpu_only = pytest.mark.skipif(not ON_CPU, reason="tests the CPU kernel")
needs_cuda_extra = pytest.mark.skipif(
    not importlib.util.find_spec("jax_cuda13_plugin"), reason="the cuda extra is not installed"
)

# Slow to compile, these have the code of resnet18, the layers of group_resnet, or Flax's own.
_LEFT_OUT = ("resnet34", "resnet50", "steerable_cnn", "dinov2")
MODEL_FAMILIES = [name for name in names.MODELS if name not in _LEFT_OUT]

LAYERED_MODELS = ["two_layer", "eth80", "capsnet", "resnet", "resnet18", "seven_layer", "stn"]

# A run of 12 steps. Tests share it, and so its compilation.
TINY = {"max_examples": 64, "batch_size": 16, "epochs": 3, "channels": 2, "rotation": 30}


TINY_DINOV2 = ROOT / "tests" / "fixtures" / "dinov2" / "plain"  # with random weights


def moved_at_random(group, lying=True, count=240):
    """Four classes of noisy 6x6 shapes, each image moved by a random element of the group.

    With `lying`, the odd classes are the even ones after a quarter turn.
    """
    random, labels = np.random.default_rng(0), np.arange(count) % 4
    shapes = random.uniform(0, 40, (4, 6, 6)) + 12 * np.arange(4)[:, None, None]
    for label, shape in enumerate(shapes):
        shape[0, : 3 + label // 2] = shape[label // 2 + 1, 0] = 230
    if lying:
        shapes[1::2] = np.rot90(shapes[::2], axes=(1, 2))
    poses = Group.named(group).poses
    images = [moved(shapes[label], poses[random.integers(len(poses))]) for label in labels]
    return (images + random.normal(0, 6, (count, 6, 6))).clip(0, 255).astype(np.uint8), labels


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def shared(name):
    """A path in the optional folder of full datasets and reference vectors."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is absent")
    return path


def devices(count):
    return mock.patch("jax.local_device_count", return_value=count)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    """Pytrees agree, leaf by leaf, in relative L2 norm."""
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        assert a.shape == b.shape
        assert np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)


def start(*arguments, cwd=ROOT, **environment):
    """Starts Python with these arguments and further environment variables."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0, timeout=600):
    """Its standard output and error, once it has ended with `status`."""
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, out + err
    return out, err


def mutations(content, count):
    """Seeded damage: cuts, and changed bytes near the start or anywhere."""
    random = np.random.default_rng(0)
    for i in range(count):
        damaged = bytearray(content)
        if i % 3 == 0:
            del damaged[random.integers(len(content)) :]
        else:
            for at in random.integers(
                min(len(content), 24) if i % 3 == 1 else len(content), size=2
            ):
                damaged[at] = random.integers(256)
        yield bytes(damaged)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def encoded(image, format="PNG", **options):
    """The file of a Pillow image or an array."""
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, format, **options)
    return buffer.getvalue()


def eth80_files():
    """The official layout, with maps: 2 views of 4 objects of each class, each a flat grey."""
    files, classes = {}, ("apple", "car", "cow", "cup", "dog", "horse", "pear", "tomato")
    for grey, (name, number) in enumerate(itertools.product(classes, (1, 2, 3, 14))):
        for i, view in enumerate(("000-000", "045-090")):
            folder, stem = f"eth80-cropped256/{name}{number}", f"{name}{number}-{view}"
            files[f"{folder}/{stem}.png"] = encoded(Image.new("RGB", (16, 16), (7 * grey + i,) * 3))
            files[f"{folder}/maps/{stem}-map.png"] = encoded(Image.new("RGB", (16, 16), "white"))
    return files


def uncalibrated(run):
    """The run with the softmax of its raw scores."""
    raw = type(run)(run.workdir, dataclasses.replace(run.spec, temperature=None), run.result)
    raw.variables = run.variables
    return raw
