"""Predicting, exporting, and opening what was stored."""

import csv
import io
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import nptn_jax
from nptn_jax import InputError
from nptn_jax._src.benchmark.steps import on_noise
from nptn_jax._src.files import write_csv
from tests.helpers import ROOT, TINY, assert_close, encoded, finish, start, write_files

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"

RUN_ARTIFACT = """
import sys, json, jax, numpy as np
sys.modules["nptn_jax"] = None
model = jax.export.deserialize(bytearray(open("model.jaxexport", "rb").read()))
images = np.load("../images.npy")
print(json.dumps([model.call(images[:n]).tolist() for n in (1, 5)]))
"""


@pytest.fixture(scope="module")
def digits():
    return nptn_jax.load_dataset("mnist_sample").test.take(slice(5))


@pytest.mark.filterwarnings("ignore:skipped 1 file")
def test_predict_writes_csv_with_the_trainings_preprocessing(
    run_copy, digits, tmp_path, nptn, monkeypatch
):
    spec = json.loads((run_copy / "run.json").read_text())
    names = [f'=SUM({i}, "é")' for i in range(10)]
    (run_copy / "run.json").write_text(json.dumps(spec | {"class_names": names}))
    files = {"new/a, b.PNG": encoded(digits[0, ..., 0]), "new/.DS_Store": b"", "new/notes.txt": b""}
    files["=cmd.bmp"] = encoded(Image.fromarray(digits[1, ..., 0]).convert("RGB"), "BMP")
    monkeypatch.chdir(write_files(tmp_path, files))
    header, *rows = csv.reader(io.StringIO(nptn("predict", "--workdir=run", "new", "=cmd.bmp")))
    expected = nptn_jax.load_run(run_copy).predict(digits[:2])
    assert header == ["path", "label", "probability"]
    assert [row[0] for row in rows] == ["new/a, b.PNG", "'=cmd.bmp"]
    assert [row[1] for row in rows] == [f"'{names[i]}" for i in expected.argmax(axis=1)]
    np.testing.assert_allclose([float(row[2]) for row in rows], expected.max(axis=1), atol=1e-6)
    assert "notes.txt: it is empty" in nptn("predict", "--workdir=run", "new/notes.txt", status=2)
    assert "no file or folder gone" in nptn("predict", "--workdir=run", "gone", status=2)


def test_csv_has_plain_line_ends_and_leaves_numbers_alone():
    text = io.StringIO()
    write_csv(text, [["-1", "-1+2", "a\r=b", -0.5]])
    assert text.getvalue() == '-1,\'-1+2,"a\r=b",-0.5\n'


def test_an_export_runs_without_the_package(tiny_run, digits, tmp_path, nptn):
    command = ("export", f"--workdir={tiny_run.workdir}", f"--output={tmp_path / 'out'}")
    nptn(*command)
    np.save(tmp_path / "images.npy", digits)
    one, five = json.loads(finish(start("-c", RUN_ARTIFACT, cwd=tmp_path / "out"))[0])
    assert_close(np.array(one + five), tiny_run.predict(digits[[0, 0, 1, 2, 3, 4]]))
    assert_close(nptn_jax.load_run(tmp_path / "out").variables, tiny_run.variables, 0)
    assert "exists" in nptn(*command, status=2)


@pytest.mark.parametrize("layer", ["nptn", "conv", "maxout", "tn_rotations"])
@pytest.mark.parametrize("model", ["eth80", "capsnet", "resnet"])
def test_every_model_exports_with_a_free_batch_size(model, layer, tmp_path):
    config = nptn_jax.Config(
        dataset="mnist",
        model=model,
        layer=layer,
        channels=1,
        depth=8 if model == "resnet" else None,
    )
    run = nptn_jax.Run(tmp_path, on_noise(config)[0], None)
    shapes = jax.eval_shape(run.model.init, jax.random.key(0), np.zeros((1, 28, 28, 1)))
    run.variables = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    content = (nptn_jax.export(run, tmp_path / "out") / "model.jaxexport").read_bytes()
    assert str(jax.export.deserialize(bytearray(content)).out_avals[0]) == "float32[B,10]"


@pytest.mark.parametrize("name", ["run", "export"])
def test_what_the_first_release_stored_still_opens(name, digits):
    run = nptn_jax.load_run(FIXTURES / name)
    assert_close(
        run.predict(digits), np.array(json.loads((FIXTURES / "probabilities.json").read_text()))
    )
    assert (run.result["num_test"], len(run.metrics), run.config.rotation) == (64, 3, 30)


def test_a_run_that_the_first_release_began_can_be_finished(tmp_path):
    folder = shutil.copytree(FIXTURES / "unfinished", tmp_path / "run")
    run = nptn_jax.train(folder, progress=False, **TINY)
    expected = nptn_jax.load_run(FIXTURES / "run").metrics
    assert_close([{key: row[key] for key in expected[0]} for row in run.metrics], expected, 1e-3)


def test_earlier_weights_are_never_paired_with_the_final_result(tmp_path):
    folder = shutil.copytree(FIXTURES / "unfinished", tmp_path / "run")
    shutil.copy(FIXTURES / "run" / "result.json", folder)
    with pytest.warns(UserWarning, match="weights of step 6 of 12"):
        assert nptn_jax.load_run(folder).result is None


@pytest.mark.parametrize("pattern", ["run.json", "result.json", "checkpoints/*/record/metadata"])
def test_a_newer_format_is_refused(pattern, run_copy):
    path = max(run_copy.glob(pattern))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 4}))
    with pytest.raises(InputError, match=r"format version 4.*Upgrade"):
        nptn_jax.load_run(run_copy)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "is damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (
            lambda content: content.replace(b'"format_version":"1"', b'"format_version":"4"'),
            "Upgrade",
        ),
    ],
)
def test_bad_weights_are_refused(damage, message, tmp_path):
    path = shutil.copytree(FIXTURES / "export", tmp_path / "export") / "weights.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        nptn_jax.load_run(path.parent)
