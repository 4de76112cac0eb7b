"""`Document`: the sentences, tables and charts to show, in order, before they become text or HTML."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from streameval._formatting import Cell
from streameval.output.vega.chart import Chart

Tone: TypeAlias = Literal["plain", "good", "warning", "bad"]


class Statement(NamedTuple):
    """One conclusion, such as a finding or a verdict, with the evidence for it."""

    text: str
    tone: Tone = "plain"
    detail: str = ""
    chart: Chart | None = None
    link: str | None = None
    topic: str = ""  # A few words that a page puts above it, such as "Weak slices".
    notes: Sequence[str] = ()  # Small print, which only a page shows.
    more: Sequence["Statement"] = ()  # Weaker statements on the same topic, which a page folds away.


class Card(NamedTuple):
    """One metric in large type, with a few lines that put it in context."""

    title: str
    value: str
    lines: Sequence[str]
    meaning: str
    tone: Tone = "plain"


class Table(NamedTuple):
    """A table. As text, its title is shown only if it has an `explanation`."""

    title: str
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    explanation: str = ""  # How to read it.
    footnote: str = ""  # What it leaves out.
    notes: Sequence[str] = ()  # A page has them under the table, and text among the document's notes.
    alignment: str = "<"  # In text, "<" or ">" for each of the first columns. The rest are aligned right.
    prose_columns: Container[int] = ()  # The columns of sentences, which a page aligns left and wraps.
    row_links: Sequence[str] = ()
    rows_with_findings: Container[int] = ()


@dataclass(frozen=True)
class Document:
    """All that is shown about some results. Text leaves out the title, scope, cards and charts."""

    title: str
    scope: Sequence[str] = ()  # Sentences that say which rows it covers.
    statements: Sequence[Statement] = ()
    caveats: Sequence[str] = ()  # Notes on the statements.
    cards: Sequence[Card] = ()
    notes: Sequence[str] = ()  # Notes on the numbers.
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
