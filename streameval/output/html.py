"""Writes a `Document` as one HTML page, which runs and fetches nothing. Users' text stays text in it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from streameval._extras import needs_extra
from streameval._formatting import Cell, short_number, strict_json
from streameval._sentences import reworded
from streameval._text import printable
from streameval._version import __version__
from streameval.output.document import Document, Table
from streameval.output.plain_words import with_titles
from streameval.output.vega.chart import Chart
from streameval.output.vega.svg import to_svg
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
)
_TEMPLATES.globals["visible_rows"] = 10  # A longer table shows the others on request.
_LONG_TEXT = 24  # A cell with more characters than this wraps.
_LEADING_NUMBER = re.compile(r"(?:< |\[)?([-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)(?:$| to |, )")


class _Page(NamedTuple):
    """How one page is written. The templates are compiled once, so their filters look this up."""

    wording: Callable[[str], str]
    in_browser: bool


_PAGE = ContextVar[_Page]("page")


class _Image(NamedTuple):
    """A chart that is ready to embed in the page, either as SVG or as JSON for a script to draw."""

    svg: Markup
    specification: str
    title: str
    caption: str


class _PageCell(NamedTuple):
    """One cell of a table, as a page has it."""

    text: str
    style: str  # Its CSS classes.
    number: float | None  # What it sorts by, if it shows a number or a range of numbers.


def to_html(
    document: Document,
    wording: Callable[[str], str],
    template: str = "page.html",
    *,
    in_browser: bool = False,
    **values: object,
) -> str:
    """Return the page, with the settings that its notes mention as `wording` names them.

    `values` go to the template, which needs at least `tab`, the title of the browser's tab. With
    `in_browser`, each chart is left as a specification, which the template's own script must draw.
    """
    token = _PAGE.set(_Page(wording, in_browser))
    try:
        return _TEMPLATES.get_template(template).render(document=document, version=__version__, **values)
    finally:
        _PAGE.reset(token)


@jinja2.pass_context  # Otherwise Jinja calls it on constants once, when it compiles a template.
def _finalize(_: jinja2.runtime.Context, value: object) -> object:
    """Reword each text that a template writes."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return printable(_reworded_for_page(value))


def _reworded_for_page(text: str) -> str:
    return _PAGE.get().wording(reworded(text, with_titles))


def _paragraph(note: str) -> str:
    """Put a note on one line. One that comes from an error has its remedy on a second."""
    return _reworded_for_page(note).replace("\n", " ")


def _page_cells(row: Sequence[Cell], table: Table) -> Iterator[_PageCell]:
    for column, cell in enumerate(row):
        text, styles = _cell_text(cell), []
        is_text = table.alignment[column : column + 1] == "<"
        if column in table.prose_columns:
            styles.append("prose")
        elif is_text:
            styles.append("text")
        elif text == "nan":
            text = "undefined"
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
    if _PAGE.get().in_browser:
        return _Image(Markup(), strict_json(specification), chart.title, chart.caption)
    return _Image(Markup(to_svg(specification)), "", chart.title, chart.caption)


_TEMPLATES.finalize = _finalize
_TEMPLATES.filters.update(draw=_draw, cells=_page_cells, paragraph=_paragraph)
