"""Writes a `Document` as text for a terminal."""

from collections.abc import Callable

from streameval._formatting import text_table
from streameval.output.document import Document, Table


def to_text(document: Document) -> str:
    """Return the statements and the tables. The command prints the notes apart, on standard error."""
    statements = [f"{statement.text} {statement.detail}".rstrip() for statement in document.statements]
    return "\n\n".join(filter(None, ["\n".join(statements), *map(_table_as_text, document.tables)]))


def note_lines(document: Document, wording: Callable[[str], str]) -> list[str]:
    """Return a line for each caveat and note, with the settings in it as `wording` names them."""
    return [f"Note: {wording(note)}" for note in (*document.caveats, *document.notes)]


def _table_as_text(table: Table) -> str:
    lines = [f"{table.title}. {table.explanation}"] if table.explanation else []
    lines.append(text_table([table.header, *table.rows] if table.header else table.rows, table.alignment))
    return "\n".join([*lines, table.footnote] if table.footnote else lines)
