"""No split divides a group."""

import csv
from pathlib import Path

import numpy as np
import pytest

from nptn_jax import InputError, load_dataset
from nptn_jax._src.data import cells, splits
from nptn_jax._src.data.dataset import Part
from tests.helpers import encoded, shared, write_files


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 5, 5), dtype=np.uint8)


@pytest.mark.parametrize("seed", range(12))
def test_no_split_divides_a_group_or_leaves_a_class_untrained(seed):
    random = np.random.default_rng(seed)
    groups = random.zipf(1.3, 200) % random.integers(8, 60)
    labels = (
        np.where(random.random(200) < random.random(), groups, random.integers(3, size=200)) % 3
    )
    source = {"images": noise(200), "labels": labels, "groups": groups}
    parts = load_dataset(source, validation_fraction=0.2).parts().values()
    assert sum(part.num_groups for part in parts) == len(set(groups))
    assert set(next(iter(parts)).labels) == {0, 1, 2}
    folds = [load_dataset(source, fold=(i, 3)).test for i in (1, 2, 3)]
    assert sum(part.num_groups for part in folds) == len(set(groups))
    assert sorted(n for part in folds for n in part.names) == sorted(
        f"image {i}" for i in range(200)
    )


def test_folders_of_patients_are_groups_across_classes(tmp_path):
    files = {f"{'ab'[i % 2]}/p{i // 4}/{i}.png": encoded(x) for i, x in enumerate(noise(20))}
    data = load_dataset(write_files(tmp_path, files))
    assert "16 train in 4 groups, 4 test in 1 group," in repr(data)
    assert load_dataset(tmp_path, group_key="none").train.groups is None


def test_one_folder_in_each_class_is_no_group(tmp_path):
    files = {f"{'ab'[i % 2]}/images/{i}.png": encoded(x) for i, x in enumerate(noise(10))}
    assert load_dataset(write_files(tmp_path, files)).train.groups is None


def test_groups_that_cannot_be_split_are_refused():
    labels = np.arange(20) % 2
    with pytest.raises(InputError, match="none of the 2 groups"):
        load_dataset({"images": noise(20), "labels": labels, "groups": labels})


def test_the_slides_held_out_have_every_class():
    data = load_dataset(shared("data/histology/histology-50px.npz"))
    assert not set(data.train.groups) & set(data.test.groups)
    assert len(set(data.test.labels)) == len(set(data.train.labels)) == 8
    assert 0.1 < len(data.test) / 5000 < 0.3


def test_signals_and_measurements_get_a_message():
    with pytest.raises(InputError, match="signals, not images"):
        load_dataset((np.random.default_rng(0).normal(size=(40, 128, 3)), np.arange(40) % 2))
    with pytest.raises(InputError, match="31 different labels for 40 images"):
        load_dataset((noise(40), 20 + np.arange(40) % 31))


PATIENT = np.arange(120) // 6
LABEL = np.random.default_rng(0).permutation(20)[PATIENT] % 2
OTHERS = {
    "sex": np.array(["f", "m"])[PATIENT % 2],
    "machine": PATIENT % 3,
    "age": 50 + PATIENT % 11,
    "position": np.arange(120) % 6,
    "bytes": np.random.default_rng(0).integers(1000, size=120),
    "code": LABEL + 7,
    "remark": np.where(np.arange(120) % 17, "fine", np.arange(120).astype(str)),
    "cut": np.char.add("s", (np.arange(120) // 3).astype(str)),
}


@pytest.fixture
def table(tmp_path):
    write_files(tmp_path, {f"{i}.png": encoded(x) for i, x in enumerate(noise(120))})

    def load(columns, labels=LABEL, **settings):
        rows = zip([f"{i}.png" for i in range(120)], labels, *columns.values(), strict=True)
        with (tmp_path / "t.csv").open("w", encoding="utf-8") as file:
            csv.writer(file).writerows([["file", "label", *columns], *rows])
        return load_dataset(tmp_path / "t.csv", **settings)

    return load


def patients_on_both_sides(data, patients=PATIENT):
    train, test = ({patients[int(Path(n).stem)] for n in p.names} for p in (data.train, data.test))
    return train & test


@pytest.mark.parametrize("name", ["patient_name", "who", "Maus-Nr.", "患者", ""])
@pytest.mark.parametrize("others", [{}, OTHERS], ids=["alone", "among others"])
def test_a_column_that_ties_images_is_kept_whole_whatever_it_is_called(name, others, table):
    data = table(others | {name: PATIENT})
    assert data.train.num_groups + data.test.num_groups == 20
    assert not patients_on_both_sides(data)
    assert data.train.group_columns == (name or f"unnamed{len(others) + 3}",)
    assert all(f"{other} (" in repr(data) for other in others)


@pytest.mark.parametrize("name", ["sex", "machine", "bytes", "code", "remark"])
def test_a_property_makes_no_groups_and_is_named(name, table):
    data = table({name: OTHERS[name]})
    assert data.checksum == table({}).checksum
    assert f"not used as groups: {name} (" in repr(data)


def test_four_patients_or_one_with_most_images_are_groups_too(table):
    for patients in (np.arange(120) // 30, np.maximum(0, PATIENT - 11)):
        data = table({"who": patients}, patients % 2)
        assert not patients_on_both_sides(data, patients)


def test_the_coarser_of_two_columns_wins_even_over_one_with_a_known_name(table):
    for labels in (LABEL, np.arange(120) % 2):
        data = table({"slide": np.arange(120) // 2, "who": PATIENT}, labels)
        assert data.train.group_columns == ("who",)


def test_columns_that_cannot_both_be_kept_whole_are_asked_about(table):
    columns, labels = {"who": PATIENT, "session": np.arange(120) % 6}, noise(120)[:, 0, 0] % 2
    with pytest.raises(InputError, match=r"grouped by who \(20 values.*or session.*group_key"):
        table(columns, labels)
    assert not patients_on_both_sides(table(columns, labels, group_key="who"))


@pytest.mark.parametrize(
    "spellings",
    [
        ("P{:03}", "p{}", "P-{:02}", " P {} "),
        ("{}", "{:04}", "{}.0", "'{}"),
        ("1{:03}", "1,{:03}", "1.{:03}", "1{:03}.00"),
        ("P{:03}", "{}", '="{:03}"', "P{}"),
        ("Zoë {}", "ZOE_{}", "zoe{}", "Ｚｏｅ {}"),
    ],
)
def test_an_identifier_is_one_patient_however_it_is_spelled(spellings, table):
    data = table({"who": [spellings[i % 4].format(patient) for i, patient in enumerate(PATIENT)]})
    assert data.checksum == table({"who": PATIENT}).checksum


def test_identifiers_that_differ_stay_apart():
    texts = ["1-11", "11-1", "111", "10", "1", "100", "A1", "B1", "1A", "A+", "कि", "की"]
    assert len(set(map(cells.identifier, texts))) == len(texts)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"patient": np.where(PATIENT, PATIENT.astype(str), "NA")}, "no patient for 6 of its"),
        ({"who": np.where(PATIENT, PATIENT.astype(str), "1.23E+11")}, "spreadsheet has rounded"),
        ({"who": np.where(PATIENT, PATIENT.astype(str), "1-Mar")}, "made into a date"),
        ({"who": np.where(np.arange(120) % 6, "", PATIENT.astype(str))}, "as merged cells have"),
        ({"who": PATIENT, "split": ["train", "test"] * 60}, r"share the groups .*\(by who\)"),
    ],
)
def test_groups_that_cannot_be_trusted_are_refused(column, message, table):
    with pytest.raises(InputError, match=message):
        table(column)


@pytest.mark.parametrize("name", ["P{}".format, lambda p: chr(97 + p) * 3], ids=["P3", "ddd"])
@pytest.mark.parametrize(
    "layout",
    [
        *("{c}/{p}", "{c}/images/{p}", "{c}/{c}/{p}", "{c}/{zoom}/{p}", "{c}/{p}/{zoom}"),
        *("{c}/{p}/cut{cut}", "{c}/{sometimes}{p}", "{c}/{some}{p}", "{c}/a/b/{zoom}/{p}/tiles"),
    ],
)
def test_patients_folders_are_found_at_any_depth(layout, name, tmp_path):
    def folder(i):
        c = "ab"[LABEL[i]]
        values = {"zoom": ("40X", "100X")[i % 2], "cut": i % 6, "sometimes": "raw/" * LABEL[i]}
        values["some"] = "later/" * (i % 6 == 0)
        return layout.format(c=c, p=name(PATIENT[i]), **values)

    files = {f"{folder(i)}/{i}.png": encoded(x) for i, x in enumerate(noise(120))}
    data = load_dataset(write_files(tmp_path / "tiles", files))
    assert not patients_on_both_sides(data)
    assert data.train.num_groups + data.test.num_groups == 20
    if "some" not in layout:  # A table of the same files needs no column for them.
        rows = [f"tiles/{file},{file[0]}" for file in files]
        (tmp_path / "t.csv").write_text("\n".join(["file,label", *rows]))
        assert not patients_on_both_sides(load_dataset(tmp_path / "t.csv"))


def named_files(folder, name, labels=LABEL):
    """Writes 120 images, each called `name(number, patient)`, and returns each file's patient."""
    names = [f"{'ab'[labels[i]]}/{name(i, PATIENT[i])}.png" for i in range(120)]
    write_files(folder, dict(zip(names, map(encoded, noise(120)), strict=True)))
    return dict(zip(names, PATIENT, strict=True))


@pytest.mark.parametrize(
    "name",
    [
        *("P{p:03}_{i}", "patient{p}tile{i}", "tile{i}_Patient_{p}", "sub-{p:02}_run-{i}"),
        *("slide{cut}_case{p}_{i}", "P{p}_slide{cut}_{i}", "HE {i} pt {p}", "{kind}{p}_{i}"),
        *("10{p:03}_idx5_x{i}", "HC_{p}_{i}", "slide{cut}_P{p}_{i}", "slide{p}_p{i}"),
        "case{p}{but_first}",
    ],
)
def test_patients_are_found_in_the_names_of_files(name, tmp_path):
    def of_image(i, p):
        kind, but_first = ("control", "patient")[LABEL[i]], f"_{i}" * (i % 6 > 0)
        return name.format(i=i, p=p, cut=i % 2, kind=kind, but_first=but_first)

    patients = named_files(tmp_path / "tiles", of_image)
    rows = [f"tiles/{file},{file[0]}" for file in patients]
    (tmp_path / "t.csv").write_text("\n".join(["file,label", *rows]))
    for source in ("tiles", "t.csv"):
        data = load_dataset(tmp_path / source)
        train, test = (
            {patients["/".join(Path(name).parts[-2:])] for name in part.names}
            for part in (data.train, data.test)
        )
        assert (len(train), len(test), train & test) == (16, 4, set())
        assert data.train.group_columns == ("id_in_file_name",)


def test_a_few_named_patients_with_both_classes_are_groups(tmp_path):
    named_files(tmp_path, lambda i, p: f"patient{p // 5}_{i}", np.arange(120) % 2)
    data = load_dataset(tmp_path)
    assert (data.train.num_groups, data.test.num_groups) == (3, 1)


@pytest.mark.parametrize(
    "name",
    [
        *("IMG_{i:04}", "P1010{i:03}", "{i}_cat", "class{label}_{i}", "scan2024_{i}"),
        *("{row}_{i}", "p{stain}_{i}", "mouse{in_class}", "white_mouse_{i}"),
        *("normal case ({in_class})", "IMG_2023{day}_{i}", "{year}_{i}"),
    ],
)
def test_other_numbers_in_the_names_of_files_make_no_groups(name, tmp_path):
    def of_image(i, _):
        values = {"row": i // 10, "stain": (16, 21, 53)[i % 3], "in_class": i // 2}
        values["day"] = 100 + i % 2 * (1 + i // 12)  # One class was photographed on one day.
        values["year"] = 2020 + i % 3 if i else "test case 1"
        return name.format(i=i, label=i % 2, **values)

    named_files(tmp_path, of_image, np.arange(120) % 2)
    assert load_dataset(tmp_path).train.groups is None


def test_a_class_that_shares_one_start_of_its_names_is_still_tested(tmp_path):
    named_files(tmp_path, lambda i, p: f"patient{p}_{i}" if LABEL[i] else f"normal_2023_{i}")
    data = load_dataset(tmp_path)
    assert data.train.group_columns == ("id_in_file_name",)
    assert set(data.test.labels) == {0, 1}


def test_slides_in_the_names_do_not_divide_the_folders_of_patients(tmp_path):
    named_files(tmp_path, lambda i, p: f"patient{p // 5}/slide{i // 2 % 6}_{i}", np.arange(120) % 2)
    data = load_dataset(tmp_path)
    assert (data.train.group_columns, data.test.num_groups) == (("numbered_folder",), 1)


def test_given_parts_may_share_a_count_in_their_names_and_not_a_patient(tmp_path):
    def load(folder, name):
        for part in ("train", "test"):
            images = noise(20, len(part))
            files = {f"{'ab'[i % 2]}/{name(i)}.png": encoded(x) for i, x in enumerate(images)}
            write_files(tmp_path / folder / part, files)
        return load_dataset(tmp_path / folder)

    assert load("counted", lambda i: f"mouse_{i // 2}_resized").train.groups is None
    with pytest.raises(InputError, match=r"share the groups patient0.*by id_in_file_name"):
        load("patients", lambda i: f"patient{i // 4}_{i}")


def test_an_unknown_start_that_is_not_used_can_be_asked_for(tmp_path):
    named_files(tmp_path, lambda i, p: f"HC_{p:02}_{i}", np.arange(120) % 2)
    assert "such as HC_00; if those are patients, set group_key" in repr(load_dataset(tmp_path))
    assert load_dataset(tmp_path, group_key="id_in_file_name").test.num_groups == 4


def test_a_column_of_patients_comes_before_the_names_of_files(tmp_path):
    patients = named_files(tmp_path, lambda i, _: f"slide{i % 6}_{i}")
    rows = [f"{file},{file[0]},{patient}" for file, patient in patients.items()]
    (tmp_path / "t.csv").write_text("\n".join(["file,label,patient", *rows]))
    assert load_dataset(tmp_path / "t.csv").train.group_columns == ("patient",)


def test_any_array_beside_the_labels_may_be_the_groups():
    arrays = {"images": noise(120), "labels": LABEL, "sex": OTHERS["sex"], "who": PATIENT / 1}
    data = load_dataset(arrays)
    assert (data.train.group_columns, data.train.num_groups) == (("who",), 16)


@pytest.mark.parametrize("seed", range(20))
def test_no_fold_is_empty(seed):
    random = np.random.default_rng(seed)
    count = random.integers(5, 8)
    sizes = random.integers(8, 16, count) if seed else [8, 15, 14, 14, 13, 0, 0][:count]
    groups = np.repeat(np.arange(count), sizes)
    labels = np.array([0, 0, 1, 0, 1, 1, 0])[groups]
    part = Part.of(noise(len(groups))[..., None], labels, groups)
    folds = splits.folds_of(part, 5)
    assert set(folds) == set(range(5))
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))


MIXED = np.arange(120) % 2  # Every patient has both classes.


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        ({"tile_source": PATIENT}, MIXED),
        ({"patch_patient_id": PATIENT // 5}, MIXED),
        ({"PID": PATIENT // 5}, MIXED),
        ({"who": np.maximum(0, PATIENT - 11)}, MIXED),
        ({"who": np.where(PATIENT < 12, "unknown", PATIENT.astype(str))}, MIXED),
        (
            {"who": np.r_[np.arange(24) // 2, 24:120] + 100_000},
            np.r_[np.arange(24) // 2, 24:120] % 2,
        ),
        ({"mouse": PATIENT, "group": np.array(["sham", "treated"])[LABEL]}, LABEL),
        ({"mrn": PATIENT, "person": np.arange(120) % 5}, LABEL),
        ({"patient": PATIENT, "icd10": 2 * LABEL + PATIENT % 2}, LABEL),
        ({"who": PATIENT, "date": PATIENT // 2, "notes": ["x", *[""] * 119]}, LABEL),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
def test_the_identifier_is_found_in_awkward_tables(columns, labels, table):
    assert table(columns, labels).train.group_columns == (next(iter(columns)),)


def test_a_slide_that_is_numbered_within_each_mouse_does_not_hide_the_mouse(table):
    with pytest.raises(InputError, match=r"grouped by mouse .* or slide"):
        table(
            {"mouse": PATIENT, "slide": np.arange(120) % 6}, np.arange(120) // 3 % 2 ^ PATIENT % 2
        )


def test_given_parts_may_share_a_date_and_not_an_unnamed_identifier(table):
    parts = {"split": np.where(np.arange(120) % 3, "train", "test")}
    assert table(parts | {"date": PATIENT}).train.groups is None
    with pytest.raises(InputError, match="share the groups"):
        table(parts | {"who": PATIENT // 2}, MIXED)
