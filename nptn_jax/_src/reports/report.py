"""`report` turns a folder of result records into report.md, a CSV, LaTeX and figures."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from nptn_jax._src import files
from nptn_jax._src.errors import InputError
from nptn_jax._src.reports import claims, render
from nptn_jax._src.reports.grouping import tables_of
from nptn_jax._src.reports.records import read_records
from nptn_jax._src.reports.tables import Table
from nptn_jax._src.runs import outputs
from nptn_jax._src.text import ShownAsMarkdown, literal

FILES = ("report.md", "report.tex", "report.csv")
_OF_A_SIZE = ("train_examples", "label", "seeds", "epochs", "batch_size")


@dataclasses.dataclass(frozen=True, repr=False)
class Report(ShownAsMarkdown):
    """What `report` returns. A notebook shows it as tables.

    Attributes:
        markdown: The text of report.md.
        rows: The rows of report.csv, as dicts.
        figures: Matplotlib figures, by file name without its suffix.
    """

    markdown: str
    rows: list[dict[str, Any]]
    figures: dict[str, Any]

    def __repr__(self) -> str:
        return re.sub(r"\n!\[.*\n", "", self.markdown)


def figure_names(tables: Sequence[Table]) -> list[str]:
    """Names each table's figure after its study, with a number from the study's second table on."""
    seen: collections.Counter[str] = collections.Counter()
    names = []
    for table in tables:
        seen[name := table.study.name] += 1
        names.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return names


def _headings(tables: Sequence[Table]) -> list[str]:
    """Heads each table with its study's title, plus its schedule and figure name where needed.

    Each of the two is added only to headings that would otherwise be equal.
    """
    headings = [table.study.title for table in tables]
    for details in ([f": {t.schedule}" for t in tables], [f" ({n})" for n in figure_names(tables)]):
        pairs = list(zip(headings, details, strict=True))
        headings = [text + more if headings.count(text) > 1 else text for text, more in pairs]
    return headings


def sections(tables: Sequence[Table], figure_dir: str = "") -> list[str]:
    named = zip(tables, _headings(tables), figure_names(tables), strict=True)
    return [render.markdown(t, heading, f"{figure_dir}{name}.png") for t, heading, name in named]


def _page(tables: Sequence[Table]) -> str:
    studies = {id(table.study): table.study for table in tables}.values()
    findings = claims.markdown(tables, [(study, c) for study in studies for c in study.claims])
    return "\n".join(
        filter(None, ["# Results\n", findings, render.METHOD + "\n", *sections(tables)])
    )


def _by_training_size(table: Table) -> dict[str, Any]:
    """Returns the scores as `size_figure` takes them.

    The result is empty unless each dataset has several conditions, all of different training size.
    """
    study, panels = table.study, {}
    datasets = collections.defaultdict(list)
    for name, settings in study.conditions.items():
        datasets[repr({k: v for k, v in settings.items() if k not in _OF_A_SIZE})].append(name)
    for names in datasets.values():
        sizes = {study.conditions[name].get("train_examples") for name in names}
        if not 1 < len(sizes) == len(names):
            return {}
        lines = {}
        for variant in table.variants:
            cells = [table.cells[variant, name] for name in names if (variant, name) in table.cells]
            scores = {cell.median("num_train") or 0: cell.values for cell in cells if cell.values}
            lines[str(study.all_variants[variant]["label"])] = dict(sorted(scores.items()))
        label = str(study.conditions[names[0]]["label"])
        panels[re.sub(r"(^|[,_ ]+)\d[\d,]*( images)?$", "", label)] = lines
    run = {name: lines for name, lines in panels.items() if any(lines.values())}
    return run if len(panels) == len(datasets) else {}


def table_figure(table: Table) -> Any:
    from nptn_jax._src.figures import results

    study, panels = table.study, {}
    title = f"{study.title}: {table.schedule}"
    if curves := _by_training_size(table):
        return results.size_figure(title, render.metric_title(study), curves)
    for number, (condition, settings) in enumerate(study.conditions.items()):
        rows = []
        for variant in table.variants:
            cell = table.cells.get((variant, condition))
            scores = (cell.values, cell.paper, cell.unfinished) if cell else ()
            kind = "baseline" if variant == study.baseline else "variant"
            kind = "control" if variant in study.optional.get("controls", ()) else kind
            label = str(study.all_variants[variant]["label"])
            rows.append(results.Row(label, kind, *scores))
        for name, value in study.quoted.items():
            published = None if number else value
            rows.append(results.Row(f"{name} (quoted)", "quoted", published=published))
        panels[condition] = str(settings["label"]), rows
    return results.study_figure(title, render.metric_title(study), list(panels.values()))


def report(folder: files.PathLike, *, output: files.PathLike | None = None) -> Report:
    """Reports the runs below `folder` from their result.json alone, as `nptn report` does.

    Writes report.md, report.csv, report.tex and a PNG and a PDF for each table, into `output` or
    else `folder`. A study's runs with different schedules or data never share a table. Runs of
    `train` get one table, by the settings in which they differ.
    """
    folder = files.absolute(folder)
    records, notes = read_records(folder)
    tables = tables_of(records)
    if not tables:
        raise InputError("\n  ".join([f"{folder} holds no finished run", *notes]))
    notes += dict.fromkeys(
        f"{record.path.parent.relative_to(folder)} repeats another run's settings and seed: {why}"
        for table in tables
        for record, why in table.repeats.items()
    )
    text = _page(tables)
    if notes:
        text += "\n## Left out\n\n" + "".join(f"- {literal(note)}\n" for note in notes)
    rows = [row for table in tables for row in render.csv_rows(table)]
    texts = text, "\n".join(map(render.latex, tables)), files.csv_text(rows)
    figures = dict(zip(figure_names(tables), map(table_figure, tables), strict=True))
    outputs.write(files.absolute(output or folder), dict(zip(FILES, texts, strict=True)), figures)
    return Report(text, rows, figures)
