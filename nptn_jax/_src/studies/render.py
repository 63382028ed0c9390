"""Tables of results as Markdown, LaTeX and CSV rows."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nptn_jax._src.studies import catalog
from nptn_jax._src.studies.tables import Table, finding
from nptn_jax._src.text import markdown_table

METHOD = (
    "Ours is the mean ± the standard deviation over seeds, after the last epoch. The difference is "
    "from the ConvNet of the same table, with Welch's 95% interval. A verdict is better or worse "
    "where that interval excludes zero; one seed gives none. The intervals cover the seeds alone, "
    "not the choice of test images, and are not corrected for the number of comparisons."
)
CSV_HEADER = (
    *("study", "metric", "schedule", "epochs", "short_schedule", "condition", "variant"),
    *("paper", "quoted", "mean", "deviation", "seeds", "unfinished", "filters", "parameters"),
    *("difference", "interval_low", "interval_high", "verdict"),
)


def _text_rows(table: Table) -> tuple[list[str], list[list[str]]]:
    study = table.study
    digits = 3 if study.metric == "loss" else 2

    def number(value: float | None, sign: str = "") -> str:
        return "" if value is None else f"{value:{sign}.{digits}f}"

    rows = []
    for cell in table.cells.values():
        if not cell.values and cell.variant in study.controls:
            continue
        ours = number(cell.mean) + (
            "" if cell.deviation is None else f" ± {number(cell.deviation)}"
        )
        seeds = (
            f"{len(cell.values)} of {cell.seeds_planned}, unfinished"
            if cell.unfinished
            else str(len(cell.values))
        )
        gap = verdict = ""
        if difference := cell.difference:
            gap, verdict = number(difference.mean, "+"), difference.verdict or "no verdict"
            if difference.interval:
                gap += f" [{', '.join(number(end, '+') for end in difference.interval)}]"
        counts = [f"{count:,}" if count else "" for count in (cell.filters, cell.params)]
        names = [study.conditions[cell.condition].label, study.rows[cell.variant].label]
        rows.append(
            [
                *names,
                number(cell.paper),
                ours or "not run",
                seeds if cell.values else "0",
                *counts,
                gap,
                verdict,
            ]
        )
    first = next(iter(study.conditions.values())).label
    rows += [
        [first, name, number(value), "quoted only", *[""] * 5]
        for name, value in study.quoted.items()
    ]
    header = [study.condition_title, "Network", "Paper", "Ours", "Seeds", "Filters", "Parameters"]
    header += ["Difference", "Verdict"]
    start = 0 if study.condition_title else 1
    return header[start:], [row[start:] for row in rows]


def _caption(table: Table) -> str:
    return f"{table.study.metric_title}; {table.schedule}. {table.study.note}".strip()


def claims_markdown(tables: Sequence[Table], studies: Iterable[catalog.Study]) -> str:
    """What each real table says of each claim of the paper."""
    rows = []
    for study in studies:
        for claim in study.claims:
            found = []
            for table in (t for t in tables if t.study is study and not t.smoke):
                cells = [table.cells[v, c] for v in claim.variants for c in claim.conditions]
                if seeds := sorted({len(cell.values) for cell in cells} - {0}):
                    verdicts = table.verdicts(claim)
                    tally = collections.Counter(v or "without a verdict" for v in verdicts)
                    detail = ", ".join(
                        f"{count} {verdict}" for verdict, count in sorted(tally.items())
                    )
                    counts = " to ".join(map(str, dict.fromkeys((seeds[0], seeds[-1]))))
                    found.append(
                        [claim.text, f"**{finding(verdicts)}**", detail, table.schedule, counts]
                    )
            rows += found or [[claim.text, "not run", "", "", ""]]
    return markdown_table(
        ["Claim of the paper", "Finding", "Comparisons", "Schedule", "Seeds"], rows
    )


def markdown(table: Table, figure: str) -> str:
    body = markdown_table(*_text_rows(table))
    return (
        f"## {table.study.title}\n\n{_caption(table)}\n\n{body}\n![{table.study.title}]({figure})\n"
    )


def latex(table: Table) -> str:
    """Needs the booktabs package."""

    def escape(text: str) -> str:
        signs = {"%": r"\%", "±": r"$\pm$", "°": r"$^\circ$", "_": r"\_", "&": r"\&"}
        return text.translate(str.maketrans(signs))

    header, rows = _text_rows(table)
    head, *body = (" & ".join(map(escape, row)) + r" \\" for row in [header, *rows])
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escape(f'{table.study.title}. {_caption(table)}')}}}",
        rf"\begin{{tabular}}{{{'l' * len(header)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        *(r"\end{tabular}", r"\end{table}", ""),
    ]
    return "\n".join(lines)


def csv_rows(table: Table) -> Iterator[list[Any]]:
    """In the order of `CSV_HEADER`."""
    study = table.study
    shared = [study.name, f"test_{study.metric}", table.schedule, table.epochs, table.short]
    for cell in table.cells.values():
        gap = cell.difference
        yield [
            *(*shared, cell.condition, cell.variant, cell.paper, False),
            *(
                cell.mean,
                cell.deviation,
                len(cell.values),
                cell.unfinished,
                cell.filters,
                cell.params,
            ),
            *((gap.mean, *(gap.interval or (None, None)), gap.verdict) if gap else [None] * 4),
        ]
    for name, value in study.quoted.items():
        yield [*shared, next(iter(study.conditions)), name, value, True, *[None] * 10]
