"""Reports, from records written here."""

import csv
import dataclasses
import json
import re

import numpy as np
import pytest

import nptn_jax
from nptn_jax._src.figures import results
from nptn_jax._src.recipes.resolve import resolve
from nptn_jax._src.reports import claims, grouping, records, statistics, tables
from nptn_jax._src.studies import catalog, plan
from nptn_jax._src.studies.study import Claim
from tests.helpers import ROOT


def record(folder, variant, errors, name="mnist_rotation", condition="90", checksum="a", **options):
    options = {"preset": "cpu", "seeds": 3} | options
    runs = plan.plan(catalog.get(name), variants=[variant], conditions=[condition], **options)
    for run, error in zip(runs, errors, strict=False):
        place = {"name": name, "variant": variant, "condition": condition, "seeds": run.seeds}
        result = {"format_version": 1, "test_error": error, "test_loss": 0.5, "study": place}
        result |= {"config": dataclasses.asdict(resolve(run.config, (28, 28, 1), 1000))}
        result |= {"data_checksum": checksum, "num_filters": 612, "num_params": 17_000}
        result |= {"image_shape": [28, 28, 1]}
        path = folder / f"{len(list(folder.iterdir()))}" / "result.json"
        path.parent.mkdir()
        path.write_text(json.dumps(result))


def claims_of(name):
    return [(catalog.get(name), claim) for claim in catalog.get(name).claims]


def test_a_cell_borrows_variance_from_its_condition():
    # The pool has (2 + 2 + 32) / 6 = 6. Each side gets (6 + 2) / 3 and three degrees: t = 2.4469.
    cells = [1, 2, 3], [5, 6, 7], [0, 4, 8]
    difference = statistics.compare(*cells[:2], False, pool=statistics.Pool.of(cells))
    half = 2.4469 * np.sqrt(2 * 8 / 3 / 3)
    assert difference.interval == pytest.approx((-4 - half, -4 + half), abs=1e-3)


def test_false_verdicts_are_rare_with_variances_as_unequal_as_our_records():
    random, found = np.random.default_rng(0), []
    for table in grouping.tables_of(records.read_records(ROOT / "experiments" / "results")[0]):
        cells = {key: cell for key, cell in table.cells.items() if cell.deviation}
        for _ in range(60):
            drawn = {
                k: list(random.normal(0, c.deviation, len(c.values))) for k, c in cells.items()
            }
            verdicts = {
                statistics.compare(
                    values,
                    drawn[table.study.baseline, condition],
                    True,
                    table.num_comparisons,
                    statistics.Pool.of(v for key, v in drawn.items() if key[1] == condition),
                ).verdict
                for (variant, condition), values in drawn.items()
                if variant != table.study.baseline
            }
            found.append(verdicts != {"not resolved"})
    assert np.mean(found) < 0.065  # 5%, and two standard errors


def test_only_a_claims_worse_verdict_is_corrected_and_only_among_its_own(tmp_path):
    record(tmp_path, "conv", [3.0, 3.1, 3.2])
    for variant, gap in (("nptn_18_2", -0.22), ("nptn_12_3", 0.22), ("nptn_9_4", 0)):
        record(tmp_path, variant, np.add([3.0, 3.1, 3.2], gap))
    (table,) = grouping.tables_of(records.read_records(tmp_path)[0])

    def verdicts(*variants):
        return [c.difference.verdict for c in table.comparisons(Claim("", variants, ["90"]))]

    assert verdicts("nptn_18_2", "nptn_12_3", "nptn_9_4") == ["better", *["not resolved"] * 2]
    assert verdicts("nptn_12_3") == ["worse"]


@pytest.mark.parametrize(
    ("errors", "words"),
    [
        ([3.0, 3.1, 3.2], r"the published gain is ruled out\*\* for NPTN .*-0.56, outside our"),
        ([2.1, 3.1, 3.5], r"\*\*not resolved\*\* for NPTN .*-0.56, in our interval"),
    ],
)
def test_a_claim_says_whether_the_published_gap_is_in_our_interval(errors, words, tmp_path):
    record(tmp_path, "conv", [3.0, 3.1, 3.2])
    record(tmp_path, "nptn_12_3", errors)
    found = grouping.tables_of(records.read_records(tmp_path)[0])
    assert re.search(words, claims.markdown(found, claims_of("mnist_rotation")))


@pytest.mark.parametrize("stray_first", [False, True])
@pytest.mark.parametrize(
    ("device", "values", "why"),
    [("CPU", (1.0, 2.0, 3.0), "from H100, like most"), ("H100", (2.0, 3.0), "so none does")],
)
def test_chance_never_decides_between_records_of_one_seed(
    device, values, why, stray_first, tmp_path
):
    for errors, kind in [([1.0, 2.0, 3.0], "H100"), ([9.0], device)][:: -1 if stray_first else 1]:
        record(tmp_path, "conv", errors)
        for path in tmp_path.glob("*/result.json"):
            path.write_text(json.dumps({"devices": {"kind": kind}} | json.loads(path.read_text())))
    (table,) = grouping.tables_of(records.read_records(tmp_path)[0])
    assert table.cells["conv", "90"].values == values
    assert why in nptn_jax.report(tmp_path).markdown.split("## Left out")[1]


def test_welchs_interval():
    # Equal deviations of 1 and three seeds each give four degrees of freedom: t = 2.7764.
    difference = statistics.compare([1, 2, 3], [5, 6, 7], higher_is_better=False)
    half = 2.7764 * np.sqrt(2 / 3)
    assert difference.interval == pytest.approx((-4 - half, -4 + half), abs=1e-3)
    assert difference.verdict == "better"


@pytest.mark.parametrize(
    ("values", "other", "verdict"),
    [
        ([1, 2, 3], [5, 6, 7], "worse"),
        ([1, 2, 3], [2, 3, 4], "not resolved"),
        ([9], [1, 2, 3], ""),
        ([8, 9], [1], ""),
        ([2, 2], [1, 1], "not resolved"),
        ([96.0, 96.1, 96.2], 95.1, "better"),
    ],
)
def test_verdicts_where_higher_is_better(values, other, verdict):
    assert statistics.compare(values, other, higher_is_better=True).verdict == verdict


@pytest.mark.parametrize("seeds", [3, 10])
def test_equal_methods_get_a_verdict_in_at_most_one_table_of_twenty(seeds):
    study = nptn_jax.Study(name="s", variants={str(i): {} for i in range(13)})
    configs = [resolve(nptn_jax.Config(seed=seed), (28, 28, 1), 1000) for seed in range(seeds)]
    places = [
        records.StudyPosition(v, "standard", seeds, records.NO_OVERRIDES, {})
        for v in study.variants
    ]

    def has_verdict(errors):
        runs = [
            records.Record(None, {"test_error": error}, config, study, place)
            for place, row in zip(places, errors, strict=True)
            for config, error in zip(configs, row, strict=True)
        ]
        table = tables.Table(study, runs)
        gaps = filter(None, map(table.difference, table.cells.values()))
        return any(gap.verdict != "not resolved" for gap in gaps)

    errors = np.random.default_rng(0).normal(size=(200, 13, seeds))
    assert np.mean(list(map(has_verdict, errors))) <= 0.05
    assert has_verdict(errors[0] + 30 * np.eye(13)[5][:, None])


def test_a_cell_with_unfinished_seeds_gets_no_verdict(tmp_path):
    record(tmp_path, "conv", [9.0, 9.1, 9.2])
    record(tmp_path, "nptn_12_3", [2.0, 2.1])
    (table,) = grouping.tables_of(records.read_records(tmp_path)[0])
    gap = table.difference(table.cells["nptn_12_3", "90"])
    assert gap == statistics.Difference(pytest.approx(-7.05), None, "")


def test_a_report_from_records_alone(tmp_path, nptn):
    record(tmp_path, "conv", [3.3, 3.4, 3.5])
    record(tmp_path, "nptn_12_3", [2.7, 2.8, 2.9])
    record(tmp_path, "nptn_18_2", [3.0])
    record(tmp_path, "maxout_12_3", [4.0, 4.1, 4.2])
    printed = nptn("report", tmp_path)
    text = " ".join((tmp_path / "report.md").read_text().split())
    assert (
        "NPTN (12 channels, 3 filters a node) "
        "| 2.76 | 2.80 ± 0.10 | 3 | 612 | 17,000 | -0.60 [-0.84, -0.36] | better" in text
    )
    assert "| 3.00 | 1 of 3, unfinished | 612 | 17,000 | -0.40 | no verdict" in text
    assert (
        "of 90° | **not resolved** where run so far | 1 better, 1 not run, 1 without a verdict"
        " | -0.40; -0.60 [-0.80, -0.40] | -0.44; -0.56, in our interval | short schedule" in text
    )
    assert "beats Maxout at rotations of 90° | **held** | 1 better | -1.30 [-1.50, -1.10]" in text
    assert "of 60° | not run" in text
    assert "2.80 ± 0.10" in printed
    with (tmp_path / "report.csv").open() as file:
        rows = {(row["condition"], row["variant"]): row for row in csv.DictReader(file)}
    assert (rows["90", "maxout_12_3"]["verdict"], rows["0", "conv"]["seeds"]) == ("worse", "0")
    assert float(rows["90", "nptn_12_3"]["difference"]) == pytest.approx(-0.6)
    assert r"2.80 $\pm$ 0.10 & 3" in (tmp_path / "report.tex").read_text()
    assert (tmp_path / "mnist_rotation.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "mnist_rotation.png").read_bytes().startswith(b"\x89PNG")


def test_claims_and_quoted_values(tmp_path):
    record(tmp_path, "conv", [9.0, 9.1], "eth80", "image", seeds=2)
    record(tmp_path, "nptn_3_3", [7.0, 7.1], "eth80", "image", seeds=2)
    text = " ".join(nptn_jax.report(tmp_path).markdown.split())
    assert "on ETH-80 | **held**" in text
    assert "quoted accuracy | **not held**" in text
    assert "TIGraNet | 95.10 | quoted only" in text
    assert "short" not in text


@pytest.mark.parametrize(
    ("seeds", "row"),
    [
        (1, r"\*\*held\*\* .* 9 epochs of 100 \| 2 \| 100 epochs: not resolved \|"),
        (2, r"\*\*not held\*\* .* 100 epochs \| 2 \| short schedule, 9 epochs of 100: held \|"),
    ],
)
def test_a_claim_has_one_row_from_the_longest_schedule_with_a_verdict(seeds, row, tmp_path):
    record(tmp_path, "conv", [9.0, 9.1], "eth80", "image", seeds=2, epochs=9)
    record(tmp_path, "nptn_3_3", [7.0, 7.1], "eth80", "image", seeds=2, epochs=9)
    record(tmp_path, "conv", [3.0, 3.1], "eth80", "image", seeds=seeds)
    record(tmp_path, "nptn_3_3", [5.0, 5.1], "eth80", "image", seeds=seeds)
    found = grouping.tables_of(records.read_records(tmp_path)[0])
    lines = claims.markdown(found, claims_of("eth80")).splitlines()
    (line,) = (" ".join(line.split()) for line in lines if "ConvNet on ETH-80" in line)
    assert re.search(row, line)


def test_a_claims_schedule_is_that_of_the_networks_it_compares(tmp_path):
    for variant in ("nptn_no_dropout", "p4", "hnet"):
        record(tmp_path, variant, [2.0, 2.1, 2.2], "rotated_digits", "stand_in")
    table = tables.Table(catalog.get("rotated_digits"), records.read_records(tmp_path)[0])
    lines = claims.markdown([table], claims_of("rotated_digits")).splitlines()
    (line,) = (line for line in lines if "beats P4CNN" in line)
    assert table.schedule == "100 to 200 epochs"
    assert "| 100 epochs " in line


def test_a_comparison_without_its_convnet_is_not_run(tmp_path):
    record(tmp_path, "nptn_3_3", [7.0, 7.1], "eth80", "image", seeds=2)
    text = " ".join(nptn_jax.report(tmp_path).markdown.split())
    assert "on ETH-80 | not run |" in text
    assert "quoted accuracy | **not held** | 1 worse |" in text


@pytest.mark.parametrize(
    "other",
    [
        {"preset": "smoke"},
        {"epochs": 9},
        {"checksum": "b"},
        {"reduction": "mean"},
        {"dtype": "bfloat16"},
    ],
)
def test_unlike_runs_never_share_a_table(other, tmp_path):
    record(tmp_path, "nptn_12_3", [3.0, 3.1])
    record(tmp_path, "nptn_12_3", [50.0, 51.0, 52.0], **other)
    found = [
        table.cells["nptn_12_3", "90"].values
        for table in grouping.tables_of(records.read_records(tmp_path)[0])
    ]
    assert sorted(found) == [(3.0, 3.1), (50.0, 51.0, 52.0)]


@pytest.mark.parametrize("name", ["report.md", "report.csv", "mnist_rotation.png"])
@pytest.mark.parametrize("edited", [False, True])
def test_a_users_file_is_never_overwritten(name, edited, tmp_path, nptn):
    record(tmp_path, "conv", [3.3])
    if edited:
        nptn("report", tmp_path)
    (tmp_path / name).write_text("# Results\n\nMy notes")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    assert f"{name} {'has been edited' if edited else 'was not'}" in nptn(
        "report", tmp_path, status=2
    )
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


def test_a_folder_without_runs_is_named(tmp_path, nptn):
    assert f"{tmp_path} holds no finished run" in nptn("report", tmp_path, status=2)


@pytest.mark.parametrize(
    ("errors", "scale"), [((2.4, 87.0), "log"), ((2.4, 5.6), "linear"), ((0.0, 5.6), "linear")]
)
def test_a_failed_network_puts_its_panel_on_a_log_scale(errors, scale):
    rows = [results.Row(str(error), values=[error]) for error in errors]
    ax = results.study_figure("", "error", [("", rows)]).axes[0]
    assert (ax.get_xscale(), "log scale" in ax.get_xlabel()) == (scale, scale == "log")


def test_a_legend_of_long_labels_stays_on_its_figure():
    lines = {f"NPTN ({n} channels, 3 filters a node), untrained": {9: [1.0]} for n in range(4)}
    figure = results.size_figure("", "error", {"": lines})
    (legend,) = figure.legends
    assert len(legend.get_texts()) == 4
    assert legend.get_window_extent().width <= figure.bbox.width


def test_a_figure_explains_its_colours_and_its_empty_rows():
    rows = [
        results.Row("a", "baseline", [1.0]),
        results.Row("b", "control", [2.0]),
        results.Row("c", published=1.0),
        results.Row("d", "quoted", published=1.0),
    ]
    figure = results.study_figure("", "error", [("", rows)])
    labels = [text.get_text() for text in figure.axes[0].get_yticklabels()]
    assert labels == ["a", "b", "c, not run", "d"]
    keys = [text.get_text() for text in figure.legends[0].get_texts()]
    assert keys[2:] == ["Baseline", "Control", "Published"]


def test_a_studys_own_length_leads_longer_and_shorter_runs(tmp_path, nptn):
    for epochs in (9, 300, 100):
        record(tmp_path, "conv", [9.0], "eth80", "image", seeds=1, epochs=epochs)
    nptn("report", tmp_path)
    headings = re.findall(r"^#+ ETH-80.*?(\d+) epochs", (tmp_path / "report.md").read_text(), re.M)
    assert headings == ["100", "9", "300"]
