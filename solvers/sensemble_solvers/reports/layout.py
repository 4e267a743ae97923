"""Paragraphs and tables, set as text for a terminal or as HTML for a notebook."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

Table = Sequence[Sequence[Any]]
"""The first row is the header."""
Block = str | Table


def as_text(blocks: Sequence[Block]) -> str:
    return "\n\n".join(b if isinstance(b, str) else "\n".join(table(b, ">")) for b in blocks)


def as_html(blocks: Sequence[Block]) -> str:
    def row(tag: str, cells: Sequence[Any]) -> str:
        return f"<tr>{''.join(f'<{tag}>{_escaped(_cell(cell))}</{tag}>' for cell in cells)}</tr>"

    def block(each: Block) -> str:
        if isinstance(each, str):
            return f"<p>{_escaped(each)}</p>"
        body = "".join(row("td", cells) for cells in each[1:])
        return f"<table><thead>{row('th', each[0])}</thead><tbody>{body}</tbody></table>"

    # The classes keep a notebook from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(block, blocks))}</div>'


def as_cells(block: Block) -> str | list[list[str]]:
    return block if isinstance(block, str) else [[*map(_cell, row)] for row in block]


def table(rows: Table, align: str = "<") -> list[str]:
    """Lines with aligned columns. The first column is always to the left."""
    cells = [[*map(_cell, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            f"{cell:{align if at else '<'}{width}}"
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def printable(label: Any) -> str:
    return str(label) if str(label).isprintable() else repr(label)


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"


def _cell(cell: Any) -> str:
    return f"{cell:.7g}" if isinstance(cell, float | np.floating) else str(cell)


def _escaped(text: str) -> str:
    return html.escape(text).replace("\n", "<br>")
