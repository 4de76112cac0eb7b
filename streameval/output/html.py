"""Writes a `Document` as one HTML page, which runs and fetches nothing. Users' text stays text in it."""

import base64
import io
import math
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from streameval._extras import needs_extra
from streameval._formatting import Cell, short_number
from streameval._sentences import Mention, Undefined, reworded
from streameval._text import join_with_and, printable
from streameval._version import __version__
from streameval.errors import InputError
from streameval.output.document import Chart, Document, Table
from streameval.registry.metrics import describe
from streameval.report import Heading

with needs_extra("plot"):
    import jinja2
    from markupsafe import Markup
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import TightLayoutEngine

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
_CHART_WIDTH = 5  # In inches. All charts share it, so that their text has one size on any screen.
_DRAWING_LOCK = threading.Lock()  # Matplotlib's styles are global.
_CHART_STYLE = {
    "svg.fonttype": "none",  # The browser draws the text, in any script.
    "svg.hashsalt": "streameval",
    "font.size": 9.5,
    "axes.titlesize": 11,
    "axes.titley": 1.0,  # Finding a place for the title automatically takes long.
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "0.6",
}


class _Image(NamedTuple):
    """A chart that has been drawn, ready to embed in the page."""

    base64_svg: str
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
    if chart is None:
        return None
    with _DRAWING_LOCK, style.context(["default", _CHART_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support|Tight layout")
        figure = Figure((_CHART_WIDTH, chart.height))
        try:
            axes = chart.draw(figure.add_subplot())
        except InputError:
            return None
        TightLayoutEngine(pad=0.6).execute(figure)  # A figure that has a layout engine is drawn twice.
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    title = " ".join(axes.get_title().split())
    return _Image(base64.b64encode(svg.getvalue()).decode(), title, chart.caption)
