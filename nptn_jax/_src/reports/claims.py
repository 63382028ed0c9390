"""Judges a study's claims by its tables, and renders the findings as a Markdown table."""

import collections
from collections.abc import Iterable, Sequence

from nptn_jax._src.reports.render import difference_text
from nptn_jax._src.reports.tables import Comparison, Table
from nptn_jax._src.scoring.metrics import METRICS
from nptn_jax._src.studies.study import Claim, Study
from nptn_jax._src.text import literal, markdown_table

_COLUMNS = ("Claim", "Finding", "Comparisons", "Difference", "Published gap", "Schedule", "Seeds")


def _rules_out_gain(study: Study, comparison: Comparison) -> bool:
    """Says whether the published gap is a gain that is larger than any in our interval."""
    if comparison.published is None or comparison.difference.interval is None:
        return False
    sign = METRICS[study.metric].sign
    most = max(sign * end for end in comparison.difference.interval)
    return sign * comparison.published > max(0, most)


def _finding(study: Study, comparisons: Sequence[Comparison]) -> str:
    verdicts = {comparison.difference.verdict for comparison in comparisons}
    if "worse" in verdicts:
        return "not held"
    if verdicts == {"better"}:
        return "held"
    if verdicts == {"not resolved"} and all(_rules_out_gain(study, c) for c in comparisons):
        return "no gain shown, and the published gain is ruled out"
    return "not resolved"


def _published_text(study: Study, comparison: Comparison) -> str:
    places = {True: ", in our interval", False: ", outside our interval", None: ""}
    gap = METRICS[study.metric].number(comparison.published, "+")
    return gap + places[comparison.holds_published]


def _cells(table: Table, claim: Claim) -> dict[str, str]:
    """Returns each column's text for a claim, or {} if the table has none of its comparisons."""
    study, comparisons = table.study, table.comparisons(claim)
    if not comparisons:
        return {}
    tally = collections.Counter(c.difference.verdict or "without a verdict" for c in comparisons)
    outcome = f"**{_finding(study, comparisons)}**"
    if not_run := len(claim.variants) * len(claim.conditions) - len(comparisons):
        tally["not run"] = not_run
        if len(comparisons) == 1:
            label = study.all_variants[comparisons[0].cell.variant]["label"]
            outcome += f" for {literal(label)}"
        else:
            outcome += " where run"
    cells = [comparison.cell for comparison in comparisons]
    rivals = [table.cells.get((claim.against or study.baseline, c.condition)) for c in cells]
    cells += [cell for cell in rivals if cell]
    seeds = sorted(len(cell.values) for cell in cells)
    counts = " to ".join(map(str, dict.fromkeys((seeds[0], seeds[-1]))))
    if planned := [cell.seeds_planned for cell in cells if cell.unfinished]:
        outcome, counts = f"{outcome} so far", f"{counts} of {max(planned)}"
    has_published = all(comparison.published is not None for comparison in comparisons)
    shown = comparisons if has_published or len(comparisons) == 1 else []
    compared = [record for cell in cells for record in cell.records]
    return {
        "Finding": outcome,
        "Comparisons": ", ".join(f"{n} {verdict}" for verdict, n in sorted(tally.items())),
        "Difference": "; ".join(difference_text(study, c.difference) for c in shown),
        "Published gap": "; ".join(_published_text(study, c) for c in shown),
        "Schedule": Table(study, compared, table.draws).schedule,
        "Seeds": counts,
    }


def _row(tables: Sequence[Table], claim: Claim) -> dict[str, str]:
    """Returns a claim's row. One table decides it, and the others' findings go under "Also".

    A table at full length comes first, if it has any verdict. After that, the table with the most
    verdicts does, and then the one with the most epochs.
    """

    def rank(table: Table) -> tuple[bool, int, int]:
        verdicts = sum(bool(each.difference.verdict) for each in table.comparisons(claim))
        return table.short or not verdicts, -verdicts, -table.epochs

    found = [cells for table in sorted(tables, key=rank) if (cells := _cells(table, claim))]
    first, *others = found or [{}]
    more = (f"{cells['Schedule']}: {cells['Finding'].replace('**', '')}" for cells in others)
    return {"Claim": literal(claim.text), "Finding": "not run", **first, "Also": "; ".join(more)}


def markdown(tables: Sequence[Table], claims: Iterable[tuple[Study, Claim]]) -> str:
    """Returns a Markdown table with one row for each claim, or "" if there is no claim."""
    rows = [
        _row([table for table in tables if table.study is study and not table.smoke], claim)
        for study, claim in claims
    ]
    header = [column for column in (*_COLUMNS, "Also") if any(row.get(column) for row in rows)]
    return (
        markdown_table(header, [[row.get(c, "") for c in header] for row in rows]) if rows else ""
    )
