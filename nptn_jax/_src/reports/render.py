"""Renders tables of results as Markdown, LaTeX and CSV rows."""

from collections.abc import Callable, Iterator
from typing import Any

from nptn_jax._src.reports.statistics import Difference
from nptn_jax._src.reports.tables import Cell, Table
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.studies.study import Study
from nptn_jax._src.text import counted, literal, markdown_table

METHOD = (
    "Ours is the mean ± the standard deviation over seeds, after the last epoch. The difference is "
    "from the table's baseline, with Welch's interval, in which each cell borrows a little of the "
    "variance of its condition's other cells. A table's intervals hold at 95% together "
    "(Bonferroni's rule), and a claim's hold one by one, so those are narrower. A verdict is "
    "better or worse where the interval excludes zero; one seed or an unfinished cell gives none. "
    "The intervals cover the seeds alone, not the choice of test images."
)
CSV_HEADER = (
    *("study", "metric", "schedule", "epochs", "short_schedule", "condition", "variant"),
    *("paper", "quoted", "mean", "deviation", "seeds", "unfinished", "filters", "parameters"),
    *("difference", "interval_low", "interval_high", "verdict"),
    *("condition_label", "variant_label", "tuned", "multiply_adds", "step_ms"),
    *("balanced_accuracy", "auc", "majority_accuracy", "train_seconds", "error", "chosen_groups"),
)
# Maps column headings to the further metrics. A study's own metric has the column "Ours".
_OTHER_SCORES = {
    metric.title[0].upper() + metric.title[1:]: metric
    for metric in METRICS.values()
    if metric.name not in ("loss", "accuracy")
}
_COSTS = {
    "Filters": ("num_filters", "{:,}"),
    "Parameters": ("num_params", "{:,}"),
    "Multiply-adds": ("multiply_adds", "{:,}"),
    "Step (ms)": ("step_ms", "{:,.2f}"),
    "Run (s)": ("train_seconds", "{:,.0f}"),
}
_ONLY_IF_FILLED = (
    "Published",
    "Tuned",
    "Groups chosen",
    "Multiply-adds",
    "Step (ms)",
    "Run (s)",
    *_OTHER_SCORES,
)
_LATEX = {sign: "\\" + sign for sign in "%_&#${}"} | {
    "±": r"$\pm$",
    "°": r"$^\circ$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
}


def metric_title(study: Study) -> str:
    return f"{study.part.capitalize()} {METRICS[study.metric].title}"


def difference_text(study: Study, gap: Difference) -> str:
    ends = ", ".join(METRICS[study.metric].number(end, "+") for end in gap.interval or ())
    mean = METRICS[study.metric].number(gap.mean, "+")
    return f"{mean} [{ends}]" if ends else mean


def _cell_text(table: Table, cell: Cell) -> dict[str, str]:
    study, count = table.study, len(cell.values)
    spread = "" if cell.deviation is None else f" ± {METRICS[study.metric].number(cell.deviation)}"
    unfinished = f" of {cell.seeds_planned}, unfinished" if count and cell.unfinished else ""
    row = {
        "Published": METRICS[study.metric].number(cell.paper),
        "Ours": METRICS[study.metric].number(cell.mean) + spread or "not run",
        "Seeds": f"{count}{unfinished}",
    }
    for column, (key, form) in _COSTS.items():
        row[column] = "" if (value := cell.median(key)) is None else form.format(value)
    for column, metric in _OTHER_SCORES.items():
        if metric.name not in (study.metric, METRICS[study.metric].complement_of):
            row[column] = metric.number(cell.mean_of(f"{study.part}_{metric.name}"))
    if gap := table.difference(cell):
        row["Difference"] = difference_text(study, gap)
        row["Verdict"] = gap.verdict or "no verdict"
    return row


def _not_run(table: Table) -> list[str]:
    """Lists the conditions that have no score at all. The caption names them, in place of rows."""
    run = {cell.condition for cell in table.cells.values() if cell.values}
    return [name for name in table.study.conditions if run and name not in run]


def _text_rows(table: Table, escape: Callable[[str], str]) -> tuple[list[str], list[list[str]]]:
    """Returns a table's header and rows as text. `escape` is applied to what users wrote."""
    study, rows, not_run = table.study, [], _not_run(table)
    for cell in table.cells.values():
        is_usual = cell.variant in study.variants and cell.condition not in not_run
        if cell.values or is_usual:
            names = {
                "condition": study.conditions[cell.condition]["label"],
                "Network": study.all_variants[cell.variant]["label"],
                "Tuned": cell.tuned,
                "Groups chosen": cell.chosen_groups,
            }
            rows.append({k: escape(str(v)) for k, v in names.items()} | _cell_text(table, cell))
    first = escape(str(next(iter(study.conditions.values()))["label"]))
    for name, value in study.quoted.items():
        quoted = {
            "Network": escape(name),
            "Published": METRICS[study.metric].number(value),
            "Ours": "quoted only",
        }
        rows.append({"condition": first, **quoted})
    columns = ["condition"] if study.condition_title else []
    columns += ["Network", "Tuned", "Groups chosen", "Published", "Ours", "Seeds", *_COSTS]
    columns += ["Difference", "Verdict", *_OTHER_SCORES]
    columns = [c for c in columns if c not in _ONLY_IF_FILLED or any(row.get(c) for row in rows)]
    header = [escape(study.condition_title) if c == "condition" else c for c in columns]
    return header, [[row.get(column, "") for column in columns] for row in rows]


def _caption(table: Table) -> str:
    study = table.study
    baseline = study.variants[study.baseline]["label"]
    lengths = {r.config.epochs for r in table.records if r.position.cut_short}
    length = f" and {counted(max(lengths), 'epoch')}" if lengths else ""
    tuned = ""
    if any(record.position.tuned for record in table.records):
        tuned = f" Tuned values were chosen on validation data, with seed 0{length}."
    text = f"{metric_title(study)}; {table.schedule}. The baseline is {baseline}.{tuned}"
    if not_run := [str(study.conditions[name]["label"]) for name in _not_run(table)]:
        text += f" Not run: {'; '.join(not_run)}."
    if study.redraws:
        text += " Each seed has its own draw of the training images, so differences are paired."
    return f"{text} {study.note}".strip()


def markdown(table: Table, heading: str, figure: str) -> str:
    body, heading = markdown_table(*_text_rows(table, literal)), literal(heading)
    return f"## {heading}\n\n{literal(_caption(table))}\n\n{body}\n![{heading}]({figure})\n"


def latex(table: Table) -> str:
    """Returns the table as LaTeX, which needs the booktabs package."""

    def escape(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, rows = _text_rows(table, str)
    # After a line's end, LaTeX would take a bracket or a star for an argument.
    head, *body = (
        ("{}" if row[0].startswith(("[", "*")) else "") + " & ".join(map(escape, row)) + r" \\"
        for row in [header, *rows]
    )
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{escape(f'{table.study.title}. {_caption(table)}')}}}",
        rf"\begin{{tabular}}{{{'l' * len(header)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        *(r"\end{tabular}", r"\end{table}", ""),
    ]
    return "\n".join(lines)


def csv_rows(table: Table) -> Iterator[dict[str, Any]]:
    """Yields a row for each cell and each quoted value, with the keys of `CSV_HEADER` in order."""
    study = table.study
    shared = dict.fromkeys(CSV_HEADER) | {
        "study": study.name,
        "metric": f"{study.part}_{study.metric}",
        "schedule": table.schedule,
        "epochs": table.epochs,
        "short_schedule": table.short,
    }
    for cell in table.cells.values():
        row = {key: getattr(cell, key) for key in shared if hasattr(cell, key)}
        row |= {
            "quoted": False,
            "seeds": len(cell.values),
            "filters": cell.median("num_filters"),
            "parameters": cell.median("num_params"),
            "condition_label": study.conditions[cell.condition]["label"],
            "variant_label": study.all_variants[cell.variant]["label"],
            **{key: cell.median(key) for key in ("multiply_adds", "step_ms", "train_seconds")},
            **{m.name: cell.mean_of(f"{study.part}_{m.name}") for m in _OTHER_SCORES.values()},
        }
        if gap := table.difference(cell):
            row["interval_low"], row["interval_high"] = gap.interval or (None, None)
            row |= {"difference": gap.mean, "verdict": gap.verdict}
        yield shared | row
    for name, value in study.quoted.items():
        first = next(iter(study.conditions))
        yield shared | {"condition": first, "variant": name, "paper": value, "quoted": True}
