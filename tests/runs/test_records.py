"""Damaged and foreign records get a message, and drop out of no report unnamed."""

import json

import numpy as np
import pytest

import nptn_jax
from nptn_jax import InputError
from nptn_jax._src.reports import grouping, records, render
from nptn_jax._src.runs import run as runs
from nptn_jax._src.runs import workdir
from nptn_jax._src.scoring import inference
from tests.helpers import ROOT, encoded, mutations, write_files

STUDY_RUN = min((ROOT / "experiments" / "results" / "eth80").iterdir())


def spoiled(record):
    """The record with each field, in turn, missing or of another kind."""
    for key, value in record.items():
        yield {k: v for k, v in record.items() if k != key}
        for other in (None, "x", [], [[]], {}, -1, float("nan")):
            yield record | {key: other}
        if key in ("config", "study"):
            yield from (record | {key: inner} for inner in spoiled(value))


def damaged_files(path):
    yield from (json.dumps(record).encode() for record in spoiled(json.loads(path.read_text())))
    yield from mutations(path.read_bytes(), 150)


def test_fuzzed_records_of_a_run_are_read_or_refused(tiny_run, tmp_path):
    refused = 0
    for content in damaged_files(tiny_run.workdir / "result.json"):
        (tmp_path / "result.json").write_bytes(content)
        try:
            spec = runs.stored_spec(tmp_path)
            run = nptn_jax.Run(tmp_path, spec, workdir.read_result(tmp_path))
            assert "test error" in run._repr_html_()
            assert np.isfinite(np.divide(spec.mean, spec.deviation)).all()
        except InputError:
            refused += 1
    assert refused > 300


@pytest.mark.parametrize("in_study", [True, False])
def test_fuzzed_records_are_reported_or_named(in_study, tiny_run, tmp_path):
    for content in damaged_files((STUDY_RUN if in_study else tiny_run.workdir) / "result.json"):
        (tmp_path / "result.json").write_bytes(content)
        found, notes = records.read_records(tmp_path)
        assert len(found) + len(notes) == 1
        for table in grouping.tables_of(found):
            assert "nan" not in render.latex(table)


def test_a_report_follows_links_and_names_what_it_leaves_out(tmp_path):
    write_files(tmp_path, {"other/result.json": b'{"score": 1}', "begun/run.json": b"{}"})
    for name, target in {"linked": STUDY_RUN, "loop": tmp_path, "gone": tmp_path / "none"}.items():
        (tmp_path / name).symlink_to(target)
    report = nptn_jax.report(tmp_path)
    assert sum(row["seeds"] or 0 for row in report.rows) == 1
    assert report.markdown.endswith(
        "- gone is a broken link\n- begun is unfinished\n"
        "- other/result.json is not a record of nptn_jax: it has no format_version\n"
    )


def test_blank_lines_in_the_metrics_are_skipped_and_damage_is_named(run_copy, tiny_run):
    path, run = run_copy / "metrics.jsonl", nptn_jax.load_run(run_copy)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b" \n")
    assert run.metrics == tiny_run.metrics
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"metrics\.jsonl is damaged"):
        _ = run.metrics


def test_a_file_whose_name_starts_with_a_tilde_is_predicted(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"~$doc.png": encoded(np.zeros((9, 9), np.uint8))}))
    assert nptn_jax.predict_files(tiny_run, "~$doc.png")[0][0] == "~$doc.png"


@pytest.mark.parametrize(
    ("count", "side", "size"), [(1, 28, 1), (5, 28, 8), (99, 28, 64), (99, 1024, 1)]
)
def test_a_batch_is_no_larger_than_its_images_need(count, side, size):
    assert inference.batch_size(count, (side, side, 3)) == size
