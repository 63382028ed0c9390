"""`report`: from a folder of result records to report.md, a CSV, LaTeX and figures."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

from nptn_jax._src import files
from nptn_jax._src.studies import catalog, render
from nptn_jax._src.studies.tables import Table, read_tables


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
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

    def _repr_markdown_(self) -> str:
        return repr(self)


def figure_names(tables: Sequence[Table]) -> list[str]:
    """The study's name, numbered from its second table on."""
    seen: collections.Counter[str] = collections.Counter()
    names = []
    for table in tables:
        seen[name := table.study.name] += 1
        names.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return names


def page(tables: Sequence[Table], studies: Iterable[catalog.Study], figure_dir: str = "") -> str:
    named = zip(tables, figure_names(tables), strict=True)
    sections = [render.markdown(table, f"{figure_dir}{name}.png") for table, name in named]
    return "\n".join([render.claims_markdown(tables, studies), render.METHOD + "\n", *sections])


def report(folder: files.PathLike, *, output: files.PathLike | None = None) -> Report:
    """Reports the study runs below `folder` from their result.json alone, as `nptn report` does.

    Writes report.md, report.csv, report.tex and a PNG and a PDF for each table, into `output` or
    else `folder`. Runs with different schedules or data are never put into one table.
    """
    from nptn_jax._src.figures import results, style

    tables = read_tables(files.absolute(folder))
    output = files.absolute(output or folder)
    output.mkdir(parents=True, exist_ok=True)
    text = "# Results\n\n" + page(tables, {t.study.name: t.study for t in tables}.values())
    files.write_text(output / "report.md", text)
    files.write_text(output / "report.tex", "\n".join(map(render.latex, tables)))
    rows = [row for table in tables for row in render.csv_rows(table)]
    with (
        files.atomic(output / "report.csv") as path,
        path.open("w", encoding="utf-8", newline="") as file,
    ):
        files.write_csv(file, [render.CSV_HEADER, *rows])
    figures = dict(zip(figure_names(tables), map(results.study_figure, tables), strict=True))
    for name, figure in figures.items():
        for suffix in ("png", "pdf"):
            style.save(figure, output / f"{name}.{suffix}")
    return Report(text, [dict(zip(render.CSV_HEADER, row, strict=True)) for row in rows], figures)
