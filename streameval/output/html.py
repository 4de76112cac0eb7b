"""Writes a `Document` as one HTML page, which runs and fetches nothing. Users' text stays text in it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from streameval._extras import needs_extra
from streameval._formatting import Cell, short_number
from streameval._sentences import Mention, Undefined, reworded
from streameval._text import join_with_and, printable
from streameval._version import __version__
from streameval.output.document import Document, Table
from streameval.output.vega.chart import Chart
from streameval.output.vega.svg import to_svg
from streameval.registry.metrics import describe
from streameval.report import Heading

with needs_extra("html"):
    import jinja2
    from markupsafe import Markup

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("streameval.output"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    cache_size=0,  # A cached template would keep the wording of the first page.
)
_TEMPLATES.globals["visible_rows"] = 10  # A longer table shows the others on request.
_LONG_TEXT = 24  # A cell with more characters than this wraps.
_LEADING_NUMBER = re.compile(r"(?:< |\[)?([-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)(?:$| to |, )")


class _Image(NamedTuple):
    """A chart that has been drawn, ready to embed in the page."""

    svg: Markup
    title: str
    caption: str


class _PageCell(NamedTuple):
    """One cell of a table, as a page has it."""

    text: str
    style: str  # Its CSS classes.
    number: float | None  # What it sorts by, if it shows a number or a range of numbers.


def to_html(
    document: Document, wording: Callable[[str], str], template: str = "page.html", **values: object
) -> str:
    """Return the page, with the settings that its notes mention as `wording` names them.

    `values` go to the template, which needs at least `tab`, the title of the browser's tab.
    """

    def finalize(value: object) -> object:
        if not isinstance(value, str) or isinstance(value, Markup):
            return value
        return printable(wording(reworded(value, _with_titles)))

    templates = _TEMPLATES.overlay(finalize=finalize)
    templates.filters = {**templates.filters, "draw": _draw, "cells": _page_cells}
    return templates.get_template(template).render(document=document, version=__version__, **values)


def _with_titles(mention: Mention) -> str | Mention:
    """Name the undefined metrics of a note by their titles, in place of their keys."""
    if not isinstance(mention, Undefined):
        return mention
    titles = [describe(key).title for key in mention.keys]
    return f"{join_with_and(titles)} {'is' if len(titles) == 1 else 'are'} undefined"


def _page_cells(row: Sequence[Cell], table: Table) -> Iterator[_PageCell]:
    for column, cell in enumerate(row):
        text, styles = _cell_text(cell), []
        if column in table.prose_columns:
            styles.append("prose")
        elif table.alignment[column : column + 1] == "<":
            styles.append("text")
        number = None if styles else _number_in(cell)
        if len(text) > _LONG_TEXT and number is None:
            styles.append("long")
        yield _PageCell(text, " ".join(styles), number)


def _number_in(cell: Cell) -> float | None:
    """Return the finite number that a cell shows, or the low end of its range."""
    if isinstance(cell, str):
        match = _LEADING_NUMBER.match(cell)
        cell = float(match[1].replace(",", "")) if match else math.nan
    return cell if isinstance(cell, int | float) and math.isfinite(cell) else None


def _cell_text(cell: Cell) -> str:
    if isinstance(cell, Heading):
        return cell.on_page
    return cell if isinstance(cell, str) else short_number(cell, places=4)


def _draw(chart: Chart | None) -> _Image | None:
    """Draw a chart as SVG, or return None if there is none or it does not suit the model."""
    if chart is None or (specification := chart.build()) is None:
        return None
    return _Image(Markup(to_svg(specification)), chart.title, chart.caption)
