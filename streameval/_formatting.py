"""Writes numbers, intervals and small tables as text, as HTML and as JSON."""

import html
import json
import math
from collections.abc import Callable, Iterable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from typing import Any, TypeAlias

from streameval._sentences import Sentence

Cell: TypeAlias = str | float  # One entry of a table. Text and pages round a number differently.


def format_number(value: float, rounding: str = ROUND_HALF_EVEN) -> str:
    """Return a number with six places, or in scientific notation if it is very large or very small.

    >>> format_number(12345), format_number(0.5), format_number(3e-7)
    ('12,345', '0.500000', '3.000e-7')
    """
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float) or not math.isfinite(value):
        return str(value)
    if rounding == ROUND_HALF_EVEN and 1e-4 <= abs(value) < 1e3 and abs(value * 1e6 % 1 - 0.5) > 1e-3:
        return f"{value:,.6f}"  # Far from a tie, the binary value rounds as its decimal does, and faster.
    exact = Decimal(repr(float(value)))
    if value == 0 or 1e-4 <= abs(value) < 1e12:
        return f"{exact.quantize(Decimal('1e-6'), context=Context(rounding=rounding)):,f}"
    return f"{Context(prec=4, rounding=rounding).plus(exact):.3e}"


def short_number(value: float, places: int = 3) -> str:
    """Return a number with few places, for a page. A large one has fewer, and a tiny one keeps its digits.

    >>> short_number(0.81234), short_number(2646.392), short_number(18850264.12), short_number(3e-7)
    ('0.812', '2,646.4', '18,850,264', '3.000e-7')
    """
    if not isinstance(value, float) or 0 < abs(value) < 10**-places or abs(value) >= 1e12:
        return format_number(value)
    if abs(value) >= 100:
        places = max(places + 1 - math.floor(math.log10(abs(value))), 0)
    return "undefined" if math.isnan(value) else f"{value:,.{places}f}"


def short_estimate(value: float, interval: tuple[float, float]) -> str:
    """Return a `short_number`, with more places if fewer would put it outside its interval.

    >>> short_estimate(0.81234, (0.79, 0.83)), short_estimate(0.99844, (0.99836, 0.99851))
    ('0.812', '0.99844')
    """
    text, (low, high) = short_number(value), interval
    if high - low > 1e-9 and low <= value <= high and not low <= float(text.replace(",", "")) <= high:
        return format_estimate(value, high - low)
    return text


def format_estimate(value: float, width: float, sign: str = "") -> str:
    """Return a value with as many places as show two digits of its interval's `width`.

    It has at least three, unless the width is 10 or more. With a `sign` of "+", a positive value gets a plus.
    """
    if not math.isfinite(value):
        return str(value)
    places = 4
    if 0 < width < math.inf:
        exponent = math.floor(math.log10(width))
        places = max(1 - exponent, min(3 - exponent, 3), 0)
    return f"{value:{sign},.{places}f}" if places < 10 and abs(value) < 1e12 else f"{value:{sign}.6e}"


def interval_text(interval: tuple[float, float] | None, sign: str = "") -> str:
    """Return a confidence interval as "0.81 to 0.84". It has no brackets, so nobody takes it for a bound."""
    if interval is None:
        return ""
    low, high = interval
    if math.isnan(low):
        return "none"
    return " to ".join(format_estimate(end, high - low, sign) for end in interval)


def interval_title(level: float) -> str:
    """Return the heading of a confidence interval, such as "95% interval"."""
    return f"{100 * level:.10g}% interval"


def bounds_text(bounds: tuple[float, float] | None) -> str:
    """Return error bounds as "[low, high]", rounded outward so that the printed ones are true too."""
    if bounds is None or math.isnan(bounds[0]):
        return ""
    low, high = bounds
    if low == high:
        return "exact"
    return f"[{format_number(low, ROUND_FLOOR)}, {format_number(high, ROUND_CEILING)}]"


def text_table(rows: Sequence[Sequence[Cell]], alignment: str = "<") -> str:
    """Return rows in columns. `alignment` has "<" or ">" for the first columns, and the rest go right."""
    texts = [[*map(_cell_text, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    sides = alignment.ljust(len(widths), ">")
    formats = [f"{side}{width}" for side, width in zip(sides, widths, strict=False)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in texts)


def html_table(rows: Sequence[Sequence[Cell]]) -> str:
    """Return a plain HTML table for a notebook. The first row is the header."""
    html_rows = []
    for index, row in enumerate(rows):
        tag = "th" if index == 0 else "td"
        html_rows.append("".join(f"<{tag}>{html.escape(_cell_text(cell))}</{tag}>" for cell in row))
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in html_rows) + "</table>"


def html_paragraphs(lines: Iterable[str]) -> str:
    """Return an HTML paragraph for each line of text."""
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines)


def strict_json(value: Any, wording: Callable[[Sentence], str] = str) -> str:
    """Return JSON with `null` for nan and the infinities, and with each note as `wording` rewrites it."""

    def strict(item: Any) -> Any:
        if isinstance(item, float):
            return item if math.isfinite(item) else None
        if isinstance(item, dict):
            # Most values are finite numbers, and a call for each would be slow.
            return {
                key: inner if type(inner) in (int, float) and inner - inner == 0 else strict(inner)
                for key, inner in item.items()
            }
        if isinstance(item, list | tuple):
            return [*map(strict, item)]
        return wording(item) if isinstance(item, Sentence) else item

    return json.dumps(strict(value))


def _cell_text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else format_number(cell)
