"""Words and tables that read well in a terminal and render as Markdown."""

import re
from collections.abc import Iterable, Mapping, Sequence


def literal(text: object) -> str:
    """Users' text, on one line, which Markdown will show as it is."""
    return re.sub(r"[*`<$\\]|\](?=\()|(?<![^\W_])_", r"\\\g<0>", " ".join(str(text).split()))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[str(cell).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(map(str.ljust, row, widths)) for row in cells)
    return "".join(f"| {line} |\n" for line in lines)


def bullets(notes: Mapping[str, str]) -> str:
    """A Markdown list of sentences, each after its heading."""
    return "".join(
        f"- {heading.capitalize()}: {literal(text)}\n" for heading, text in notes.items()
    )


class ShownAsMarkdown:
    """A result whose repr is Markdown, which a notebook renders."""

    def _repr_markdown_(self) -> str:
        return repr(self)


def code_block(text: str) -> str:
    """Indents text, which Markdown then shows as it is."""
    return "".join(f"    {line}\n" for line in text.splitlines())


def counted(count: int, noun: str) -> str:
    """A number and its noun, as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
