"""No held-out score includes an image that the run, or one before it, was trained on."""

import shutil

import numpy as np
import pytest
from flax import linen as nn

import nptn_jax
from nptn_jax import InputError, evaluate, load_dataset
from tests.helpers import encoded, eth80_files, write_files

IMAGES = np.random.default_rng(0).integers(256, size=(60, 6, 6), dtype=np.uint8)
LABELS = np.arange(60) % 2


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(x.reshape(x.shape[0], -1))


def train(folder, **settings):
    return nptn_jax.train(folder, model=Linear, epochs=1, batch_size=8, progress=False, **settings)


def contents(part):
    return {image.tobytes() for image in part.images}


def files(count):
    return {f"{LABELS[i]}/{i}.png": encoded(IMAGES[i]) for i in range(count)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It trains on 32 of the first 40 images."""
    folder = tmp_path_factory.mktemp("held_out")
    return train(folder / "run", dataset=write_files(folder / "images", files(40)))


@pytest.mark.parametrize("exported", [False, True])
def test_a_changed_copy_of_the_folder_is_scored_without_the_trained_images(exported, run, tmp_path):
    if exported:
        run = nptn_jax.load_run(nptn_jax.export(run, tmp_path / "export"), model=Linear)
    copy = shutil.copytree(run.config.dataset, tmp_path / "copy")
    (copy / "0" / "0.png").rename(copy / "0" / "renamed.png")
    write_files(copy, {"0/new.bmp": encoded(IMAGES[40], "BMP")})
    scores = evaluate(run, copy)
    assert (scores.num_images, scores.left_out, scores.trained_on) == (9, 32, 0)
    assert "Left out: 32 images that the run was trained on" in repr(scores)


def test_trained_images_are_known_as_arrays_of_any_spelling(run):
    for images in (IMAGES, IMAGES / 255, IMAGES[..., None].repeat(3, axis=-1)):
        assert evaluate(run, (images, LABELS)).left_out == 32


def test_they_are_scored_on_request_and_labelled(run):
    trained = load_dataset(run.config.dataset).train
    with pytest.raises(InputError, match="trained on all 32 images"):
        evaluate(run, (trained.images, trained.labels))
    for part, count in (("train", 32), ("all", 40)):
        scores = evaluate(run, part=part)
        assert (scores.num_images, scores.trained_on) == (count, 32)
        assert "Not a held-out score" in repr(scores)


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.filterwarnings("ignore:.*left out of the scores")
def test_a_continued_run_is_tested_on_no_image_of_its_ancestors(loaded, run, tmp_path):
    data = load_dataset((IMAGES, LABELS)) if loaded else (IMAGES, LABELS)
    child = train(tmp_path / "child", dataset=data, init_from=run)
    count, left_out = child.result["num_test"], child.result.get("test_left_out", 0)
    assert (count + left_out, bool(left_out)) == (12, loaded)
    assert evaluate(child, (IMAGES, LABELS)).loss == pytest.approx(child.result["test_loss"], 1e-5)
    grandchild = train(tmp_path / "next", dataset=(~IMAGES, LABELS), init_from=child)
    assert evaluate(grandchild, (IMAGES[::-1], LABELS[::-1])).num_images == count


def test_a_continued_run_with_nothing_to_hold_out_is_refused(run, tmp_path):
    with pytest.raises(InputError, match=r"no image of .* is left to hold out"):
        train(tmp_path, init_from=run, validation_fraction=0.2)


def test_splits_keep_copies_together_whatever_their_labels():
    labels = np.random.default_rng(1).integers(2, size=120)
    data = load_dataset((np.tile(IMAGES, (2, 1, 1)), labels), validation_fraction=0.25)
    assert [len(part) for part in data.parts().values()] == [72, 24, 24]
    assert sum(len(contents(part)) for part in data.parts().values()) == 60


def test_a_given_test_part_loses_its_trained_images():
    def given(start):
        test = {"x_test": IMAGES[start : start + 20], "y_test": LABELS[:20]}
        return load_dataset({"x_train": IMAGES[:40], "y_train": LABELS[:40]} | test)

    with pytest.warns(UserWarning, match="6 of the 20 test images"):
        data = given(34)
    assert (data.left_out, len(data.test)) == ({"test": 6}, 14)
    assert not contents(data.test) & contents(data.train)
    with pytest.raises(InputError, match="so none is held out"):
        given(0)


@pytest.mark.filterwarnings("ignore:.*ETH-80 has 3280")
def test_eth80_by_object_validates_on_whole_objects(tmp_path, monkeypatch):
    monkeypatch.setattr("nptn_jax._src.data.eth80._TEST_OBJECTS", 1)
    folder = write_files(tmp_path, eth80_files())
    data = load_dataset("eth80", data_dir=folder, split="object", validation_fraction=0.1)
    assert [len(set(part.groups)) for part in data.parts().values()] == [16, 8, 8]


def table(folder, name, rows, header="who", spelling="P{:02}"):
    """Of the images `rows`. Each of ten patients has the images i, i + 10 and so on."""
    lines = [f"{i}.png,{LABELS[i]},{spelling.format(i % 10)}" for i in rows]
    write_files(folder, {f"{i}.png": encoded(IMAGES[i]) for i in rows})
    (folder / name).write_text("\n".join([f"file,label,{header}", *lines]))
    return folder / name


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    """It trains on eight of ten patients. Its table is gone."""
    folder = tmp_path_factory.mktemp("grouped")
    run = train(folder / "run", dataset=table(folder / "data", "first.csv", range(40)))
    shutil.rmtree(folder / "data")
    return run


def test_new_images_of_trained_patients_are_not_held_out(grouped, tmp_path):
    exported = nptn_jax.load_run(nptn_jax.export(grouped, tmp_path / "export"), model=Linear)
    for run, header in ((grouped, "who"), (exported, "renamed")):
        scores = evaluate(run, table(tmp_path, "later.csv", range(40, 50), header, "p-{}"))
        assert (scores.num_images, scores.left_out) == (2, 8)
        assert "Left out: 8 new images of groups" in repr(scores)
    assert b"P0" not in (exported.workdir / "fingerprints.safetensors").read_bytes()


@pytest.mark.parametrize("joint", ["/", "_"], ids=["folder", "file name"])
def test_they_are_known_in_paths_too(joint, grouped, tmp_path):
    files = {f"{LABELS[i]}/P{i % 10}{joint}{i}.png": encoded(IMAGES[i]) for i in range(40, 60)}
    assert evaluate(grouped, write_files(tmp_path, files)).left_out == 16


def test_other_patients_of_the_same_names_have_a_way_through(grouped, tmp_path):
    later = table(tmp_path, "other.csv", range(40, 60))
    scores = evaluate(grouped, later, new_groups=True)
    assert (scores.num_images, scores.left_out, scores.predictions[0]["group"]) == (20, 0, "P00")
    held_out = {row["group"] for row in evaluate(grouped, later).predictions}
    trained = table(
        tmp_path, "trained.csv", [i for i in range(40, 60) if f"P{i % 10:02}" not in held_out]
    )
    with pytest.raises(InputError, match=r"are of groups that .* set new_groups"):
        evaluate(grouped, trained)
    with pytest.raises(InputError, match=r"left to hold out.*set new_groups"):
        train(tmp_path / "child", dataset=trained, init_from=grouped)
    child = train(tmp_path / "child", dataset=trained, init_from=grouped, new_groups=True)
    assert evaluate(child).num_images == child.result["num_test"] == 4


def test_images_without_groups_are_scored_with_that_said(grouped):
    assert "these images name none" in repr(evaluate(grouped, (IMAGES[40:], LABELS[40:])))


def test_a_finer_identifier_is_remembered_under_its_own_name(tmp_path):
    def saved(name, rows, **columns):
        lines = [[f"{i}.png", LABELS[i], *(f(i) for f in columns.values())] for i in rows]
        text = "\n".join(",".join(map(str, line)) for line in [["file", "label", *columns], *lines])
        return write_files(tmp_path, {name: text.encode()}) / name

    write_files(tmp_path, {f"{i}.png": encoded(image) for i, image in enumerate(IMAGES)})
    first = saved("a.csv", range(40), who=lambda i: i % 20, cage=lambda i: i % 10)
    run = train(tmp_path / "run", dataset=first)
    moved = saved("b.csv", range(40, 60), who=lambda i: i % 20, cage=lambda i: 50 + i % 10)
    assert evaluate(run, moved).left_out == 16
    others = saved("c.csv", range(40, 60), who=lambda i: i, cage=lambda i: 10 + i % 10)
    assert evaluate(run, others).left_out == 0


def test_a_dataset_that_was_loaded_without_groups_stays_so(tmp_path):
    columns = {"who": np.arange(60) // 6, "session": np.arange(60) % 5}
    data = load_dataset({"images": IMAGES, "labels": LABELS} | columns, group_key="none")
    run = train(tmp_path, dataset=data)
    assert evaluate(run, data).num_images == run.result["num_test"] == 12
