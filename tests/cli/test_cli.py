import dataclasses
import re
import warnings

import pytest

import nptn_jax
from nptn_jax._src import names
from nptn_jax._src.cli import flagfiles
from nptn_jax._src.cli.commands import COMMANDS
from tests.helpers import finish, start

NUMBERS = [
    f.name for f in dataclasses.fields(nptn_jax.Config) if f.metadata["kind"] in (int, float)
]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_only_its_own_flags(name, nptn):
    text = nptn(name, "--help")
    assert f"  nptn {name}" in text
    assert ("--learning_rate" in text) == (name in ("train", "discover", "compare"))
    assert "logtostderr" not in text
    assert f"  {name} " in nptn("--help")


def test_help_imports_no_jax_and_the_layer_no_heavy_library():
    code = """
import sys, nptn_jax.cli
nptn_jax.cli.main(["train", "--help"])
assert "jax" not in sys.modules
nptn_jax.NPTN, nptn_jax.train, nptn_jax.analysis
assert not {"tensorflow_datasets", "orbax.checkpoint", "matplotlib", "pooch"} & set(sys.modules)
from absl import flags
assert "workdir" not in flags.FLAGS
assert nptn_jax._src.ops.cpu.build.load.cache_info().misses == 0
"""
    finish(start("-c", code))


@pytest.mark.parametrize("value", ["-1", "nan", "inf", "1e40", "many"])
@pytest.mark.parametrize("name", NUMBERS)
def test_bad_numbers_are_refused_by_name(name, value, nptn, tmp_path):
    assert name in nptn("train", f"--workdir={tmp_path}/run", f"--{name}={value}", status=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "train, discover, study"),
        ("train", "--workdir needs a value"),
        ("train --workdir=w --epoch=3", "valid ones include --epochs"),
        ("train --workdir=w --epochs=0", "epochs"),
        ("train --workdir=w --batch_size=0", "batch_size"),
        ("train --workdir=w --learning_rate=0", "learning_rate must be above 0"),
        ("train --workdir=w --checkpoint_seconds=nan", "checkpoint_seconds"),
        ("train --workdir=w --layer=nptm", "nptn, conv, maxout"),
        ("train --workdir=w --dataset=minst", "mnist_sample, mnist, cifar10, eth80"),
        ("train --workdir=w --dataset=mnist --data_dir=nowhere", "data_dir nowhere"),
        ("train --workdir=w --layer=conv --num_transforms=3", "num_transforms is 1"),
        ("train --workdir=w --depth=8", "depth does not apply to the model two_layer"),
        (
            "train --workdir=w --layer=conv --implementation=blocked",
            "layer conv, must be one of reference, cpu",
        ),
        ("train --workdir=w --layer=prc --implementation=cpu", "not apply to the layer prc"),
        ("train --workdir=w --translation=28", "out of sight"),
        ("train --workdir=w --process_id=0", "together"),
        ("train --workdir=w --flagfile=none.cfg", "none.cfg"),
        ("train --workdir=gs://b/run", "is a URL"),
        ("train --workdir=caf\udce9", "not UTF-8"),
        ("train --workdir=w mnist", "expected only flags"),
        ("study mnist --dry_run", "mnist_rotation, mnist_translation"),
        ("study eth80 --dry_run --variants=nptn", "conv, nptn_3_3"),
        ("study eth80 --dry_run --num_shards=2 --shard=2", "shard must be"),
        ("study eth80 --dry_run --seeds=0", "seeds"),
        ("invariance --workdir=w", "holds no run"),
        ("benchmark --suites=all", "layer, shapes"),
    ],
)
def test_mistakes_get_one_message_and_change_nothing(command, message, nptn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = nptn(*command.split(), status=2)
    assert printed.startswith("nptn: error: ")
    assert message in printed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", " \n\n"])
def test_a_flagfile_as_editors_save_it(encoding, end, nptn, tmp_path):
    lines = ["--conditions=image", "# 90°", "--seeds=1", "--variants=conv", "--dry_run"]
    (tmp_path / "flags").write_bytes(end.join(lines).encode(encoding))
    command = ("study", "eth80", f"--flagfile={tmp_path}/flags")
    assert nptn(*command) == "conv-image-100ep-seed0\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--workdir=a --epochs=3", ["--workdir=a", "--epochs=3"]),
        ("--workdir=a  # the folder --seed=1", ["--workdir=a"]),
        ("--flip # mirror", ["--flip"]),
        ("--flip --noprogress", ["--flip", "--noprogress"]),
        ("--workdir='a # b' --dataset=\"c --d\" \\", ["--workdir=a # b", "--dataset=c --d"]),
        ("--workdir=“a b”", ["--workdir=a b"]),
        ("  --epochs 3", ["--epochs", "3"]),
        ("   # --epochs=3", []),
        (r"--dataset=C:\Bob's photos\#1", [r"--dataset=C:\Bob's photos\#1"]),
        ('--model_options={"a": "b", "c": 1}', ['--model_options={"a": "b", "c": 1}']),
        ("--workdir= --seed=1", ["--workdir=", "--seed=1"]),
        ("--dataset=cells - 2024 --workdir='a -b'", ["--dataset=cells - 2024", "--workdir=a -b"]),
        ("eth80 --dry_run", ["eth80", "--dry_run"]),
    ],
)
def test_a_flagfiles_line_is_read_as_it_was_meant(line, expected, tmp_path):
    (tmp_path / "flags").write_text(line, encoding="utf-8")
    assert flagfiles.expand(["--flagfile", f"{tmp_path}/flags"]) == expected


@pytest.mark.parametrize("flag", ["—rotation=90", "-rotation=90", "–flip", "−−rotation 90"])
def test_a_flag_with_other_dashes_joins_no_value(flag, nptn, tmp_path):
    (tmp_path / "flags").write_text(f"--workdir=runs/a {flag}", encoding="utf-8")
    assert "two plain hyphens" in nptn("train", f"--flagfile={tmp_path}/flags", status=2)


def test_flagfiles_that_cannot_be_read_are_named(nptn, tmp_path):
    path = tmp_path / "flags"
    for content, message in ((b"# 90\xb0", "UTF-8"), (f"--flagfile={path}".encode(), "itself")):
        path.write_bytes(content)
        assert message in nptn("train", f"--flagfile={path}", status=2)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("evaluate --workdir=run --output=.", "confusion.png"),
        ("invariance --workdir=run --output=.", "invariance.json"),
        ("demo --workdir=.", "demo.png"),
        ("study eth80 --workdir=.", "report.md"),
        ("check", "check.json"),
        ("benchmark --output=notes.json", "notes.json"),
    ],
)
@pytest.mark.slow
def test_no_command_overwrites_a_users_file(command, name, run_copy, nptn, monkeypatch):
    monkeypatch.chdir(run_copy.parent)
    (run_copy.parent / name).write_text("{}")
    assert "would be lost" in nptn(*command.split(), status=2)
    assert (run_copy.parent / name).read_text() == "{}"


def test_an_unknown_setting_in_python_suggests_the_right_one(tmp_path):
    with pytest.raises(nptn_jax.InputError, match="valid ones include num_transforms"):
        nptn_jax.train(tmp_path, transforms=3)


def test_a_list_flag_takes_commas_or_repeats(nptn):
    command = ("study", "mnist_rotation", "--dry_run", "--seeds=1", "--variants=conv")
    listed = nptn(*command, "--conditions=0,30", "--conditions=90").split()
    assert [name.split("-")[1] for name in listed] == ["0", "30", "90"]
    with pytest.raises(
        nptn_jax.InputError, match="unknown argument 'seed'; valid ones include seeds"
    ):
        nptn_jax.plan_study("eth80", seed=1)


def test_the_help_names_every_built_in_study(nptn):
    assert set(names.STUDIES) <= set(re.findall(r"\w+", nptn("study", "--help")))


def test_a_warning_is_printed_once(nptn):
    nptn("--help")
    texts = [warnings.formatwarning(text, UserWarning, "", 0) for text in ("one", "two", "one")]
    assert texts == ["nptn: warning: one\n", "nptn: warning: two\n", ""]
