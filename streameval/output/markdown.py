"""Writes a `Document` as GitHub's Markdown, for a pull request or a CI summary. Users' text stays text."""

import re
from collections.abc import Callable, Sequence

from streameval._formatting import Cell, format_number
from streameval._text import printable
from streameval.output.document import Document, Table

MAX_ROWS = 100  # GitHub refuses a comment of over 65,536 characters.
# A site turns a word with one of these into a link, a mention, an emoji or a formula, whatever is escaped.
_LINKED = re.compile(r"[@$]|[#!]\d|://|www\.|:[\w+-]+:|\bGH-\d", re.IGNORECASE)
_WORD = re.compile(r"([^\s|`\\]+)")  # The others would end a code span, or a cell inside one.
# An underscore between letters has no effect, and nor has a comparison, so `roc_auc <= 1` stays as it is.
_SPECIAL = re.compile(r"[\\*\[\]&~#|]|<(?=[^=])|(?<![^\W_])_|_(?![^\W_])")
_START_OF_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=>|[-+](?:[ -]|$)))")


def to_markdown(document: Document, wording: Callable[[str], str]) -> str:
    """Return the title, statements, tables and notes, with any settings in them as `wording` names them."""
    statements = [f"{statement.text} {statement.detail}" for statement in document.statements]
    blocks = [f"## {_escape(document.title)}", *map(_paragraph, document.scope), _bullets(statements)]
    for table in document.tables:
        blocks += [f"### {_escape(table.title)}", _paragraph(table.explanation), _table(table)]
        blocks += [_paragraph(_omitted(table.rows, "rows")), _paragraph(table.footnote)]
    if notes := [*map(wording, (*document.caveats, *document.notes))]:
        blocks += ["### Notes", _bullets(notes)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escape(text: str) -> str:
    r"""Return Markdown that shows this text as it is, on one line.

    >>> print(_escape("*a* | roc_auc <b> @team"))
    \*a\* \| roc_auc \<b> `@team`
    """
    return "".join(
        f"`{piece}`" if _LINKED.search(piece) else _SPECIAL.sub(r"\\\g<0>", piece).replace("`", "&#96;")
        for piece in _WORD.split(printable(text))
    )


def _paragraph(text: str) -> str:
    """Return escaped text that cannot begin a list, a quotation, a rule or a block of code either."""
    return _START_OF_BLOCK.sub(r"\1\\", _escape(text.strip()))


def _bullets(lines: Sequence[str]) -> str:
    shown = [*lines[:MAX_ROWS], _omitted(lines, "lines")]
    return "\n".join(f"- {_paragraph(line)}" for line in shown if line)


def _omitted(entries: Sequence[object], noun: str) -> str:
    return f"These are the first {MAX_ROWS} of {len(entries):,} {noun}." if len(entries) > MAX_ROWS else ""


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    header = table.header or [""] * len(table.rows[0])
    sides = table.alignment.ljust(len(header), ">")[: len(header)]
    rule = "".join("|---" if side == "<" else "|--:" for side in sides) + "|"
    return "\n".join([_row(header), rule, *map(_row, table.rows[:MAX_ROWS])])


def _row(cells: Sequence[Cell]) -> str:
    texts = (_escape(cell) if isinstance(cell, str) else format_number(cell) for cell in cells)
    return f"| {' | '.join(texts)} |"
