"""A table as the dataset, as people and spreadsheets save it."""

import numpy as np
import pytest

from nptn_jax import InputError, load_dataset, predict_files
from tests.helpers import encoded, write_files

PIXELS = np.random.default_rng(0).integers(256, size=(24, 6, 6), dtype=np.uint8)
ROWS = [(f"tiles/é{i}.png", ("007", "none")[i % 2], f"p{i // 4}") for i in range(24)]
CLEAN = "file,label,patient\n" + "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture
def load(tmp_path):
    write_files(tmp_path, {row[0]: encoded(image) for row, image in zip(ROWS, PIXELS, strict=True)})

    def load(content, **settings):
        content = content.encode() if isinstance(content, str) else content
        return load_dataset(write_files(tmp_path, {"t.csv": content}) / "t.csv", **settings)

    return load


def test_labels_stay_text_and_patients_stay_whole(load):
    data = load(CLEAN, validation_fraction=0.2)
    assert data.class_names == ("007", "none")
    assert [part.num_groups for part in data.parts().values()] == [4, 1, 1]
    assert len({group for part in data.parts().values() for group in part.groups}) == 6
    rows = [int(name.split("é")[1][:-4]) for name in data.train.names]
    assert (data.train.images[..., 0] == PIXELS[rows]).all()
    assert data.train.labels.tolist() == [row % 2 for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("/", "\\").replace(",", " ,\N{NO-BREAK SPACE}"),
        "sep=,\nBiopsies, labelled in March,\n,,\n" + CLEAN.replace("\n", ",\n,,\n"),
        CLEAN.replace("file,label,patient", '"File Name", "Diagnosis",Patient ID'),
        CLEAN + "".join(CLEAN.splitlines(True)[:3]),
        "".join([CLEAN.splitlines(True)[0], *CLEAN.splitlines(True)[:0:-1]]),
    ],
    ids=["excel", "utf-16", "spaces", "title", "names", "repeated", "reversed"],
)
def test_it_gives_the_same_as_a_clean_one(content, load):
    assert load(content).checksum == load(CLEAN).checksum


def test_columns_by_name(load):
    odd = CLEAN.replace("file,label,patient", "scan,finding,who")
    keys = {"image_key": "scan", "label_key": "Finding", "group_key": "who"}
    assert load(odd, **keys).checksum == load(CLEAN).checksum
    assert load(CLEAN, group_key="none").train.groups is None
    with pytest.raises(InputError, match=r"image_key.*'scan', 'finding', 'who'"):
        load(odd)
    with pytest.raises(InputError, match="'label' or 'class'"):
        load(CLEAN.replace("patient", "class"))


def test_all_bad_rows_are_reported_together(load):
    bad = ["gone.png,007,p1", "tiles/é0.png,,p0", "tiles/é1.png,007,p0", r"C:\a.png,none,p1"]
    with pytest.raises(InputError) as error:
        load(CLEAN.replace("é5.png,none", "é5.png,NONE") + "\n" + "\n".join(bad))
    assert "5 rows cannot be used" in str(error.value)
    expected = ["7: 'NONE' is spelled 'none'", "27: there is no file", "28: its label is empty"]
    expected += ["29: it contradicts row 3", r"30: C:\a.png is on a Windows drive"]
    assert [text for text in expected if f"row {text}" not in str(error.value)] == []


def test_another_encoding_is_named(load):
    with pytest.raises(InputError, match="line 2 is not Unicode"):
        load(CLEAN.encode("cp1252"))


def test_given_parts_must_not_share_a_group(load):
    def table(tested):
        rows = (",".join([*row, "Test" if i < tested else "train"]) for i, row in enumerate(ROWS))
        return "\n".join(["file,label,patient,split", *rows])

    assert set(load(table(8)).test.groups) == {"p0", "p1"}
    with pytest.raises(InputError, match="share the groups p1"):
        load(table(6))


def test_spaces_of_any_kind_make_no_new_class(load):
    spaced = CLEAN.replace("none", "not seen")
    assert load(spaced.replace("t s", "t\N{NO-BREAK SPACE} s", 3)).class_names == (
        "007",
        "not seen",
    )


@pytest.mark.parametrize(
    "label",
    [
        *(
            "NA",
            "n/a",
            "NaN",
            "NULL",
            "None",
            "<NA>",
            "#N/A",
            "#NV",
            "N / A",
            "n.d.",
            "-999",
            'none"',
            "?",
            "-",
            ".",
        ),
        *("007;none", "none|other", '"007, none"', "007 and none", "\"['a', 'b']\"", "none?", "7"),
    ],
)
def test_a_cell_that_is_not_one_label_is_refused(label, load):
    with pytest.raises(InputError, match=r"1 row cannot be used:\s+row 7"):
        load(CLEAN.replace("é5.png,none", f"é5.png,{label}"))


@pytest.mark.parametrize("label", ["A+", "3+4", "ductal/lobular", '"carcinoma, NOS"', "unknown"])
def test_a_label_may_have_signs_in_it(label, load):
    assert label.strip('"') in load(CLEAN.replace("none", label)).class_names


def with_notes(notes, first=False):
    lines = zip(CLEAN.splitlines(), ["notes", *(notes.get(i, "") for i in range(24))], strict=True)
    return "\n".join(f"{note},{line}" if first else f"{line},{note}" for line, note in lines)


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    "notes", [{3: '"blurred, maybe'}, {3: '"', 4: '"'}, {3: '"dark', 9: 'about 5"'}, {22: '"x'}]
)
def test_an_unclosed_quote_drops_no_row(notes, first, load):
    with pytest.raises(InputError, match="quote that opens before"):
        load(with_notes(notes, first))


def test_a_note_may_have_quotes_and_several_lines(load):
    notes = {3: '"two\nlines, and a comma"', 5: 'about 5" wide', 7: '"big" one'}
    assert load(with_notes(notes)).checksum == load(CLEAN).checksum


def test_predict_takes_a_table_in_its_order_with_or_without_labels(load, tiny_run, tmp_path):
    load(CLEAN)
    (tmp_path / "new.csv").write_text("id;scan\n1;tiles/é7.png\n2;tiles/é2.png\n", "utf-8")
    files = [tmp_path / "tiles" / name for name in ("é7.png", "é2.png")]
    rows = predict_files(tiny_run, tmp_path / "new.csv", image_key="scan")
    assert rows == predict_files(tiny_run, files)
    assert len(predict_files(tiny_run, tmp_path / "t.csv")) == 24
