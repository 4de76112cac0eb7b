"""`Report`: the result of `compute()`, and how it is shown."""

import copy
import difflib
import html
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from functools import lru_cache
from itertools import chain, repeat
from types import MappingProxyType
from typing import Any, TypeAlias

from streameval._extras import needs_extra
from streameval._sentences import Sentence, Undefined
from streameval._text import in_words
from streameval.errors import InputError
from streameval.registry.metrics import SYNONYMS, headline_keys, main_key


class Report(dict[str, float]):
    """A dict of plain Python numbers, with bounds and notes.

    `bounds[key]` is the `(low, high)` range that holds the exact value, for each key that binning can
    affect. From a `Resampled` or a `Compared`, `intervals[key]` is the range that chance leaves open.
    `notes` are sentences on whatever else the reader should know.

    >>> print(Report({"count": 4, "roc_auc": 0.75}, bounds={"roc_auc": (0.7, 0.8)}))
    count           4
    roc_auc  0.750000  [0.700000, 0.800000]
    """

    intervals: Mapping[str, tuple[float, float]] = MappingProxyType({})
    _level = 0.95  # That of the intervals.
    _sentences: Mapping[str, Sentence] = {}  # By their text. The notes themselves stay plain strings.

    def __init__(
        self,
        values: Mapping[str, float] | Iterable[tuple[str, float]] = (),
        *,
        bounds: Mapping[str, tuple[float, float]] | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        super().__init__({key: _plain(value) for key, value in dict(values).items()})
        self.bounds = {key: (float(low), float(high)) for key, (low, high) in (bounds or {}).items()}
        self.notes: list[str] = []
        add_notes(self, notes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sentences"}

    def __missing__(self, key: str) -> float:
        ours = SYNONYMS.get(key, key)
        close = [known for known in self if f"{known}_".startswith(f"{ours}_")]
        close = close or difflib.get_close_matches(str(key), self)
        error = KeyError(key)
        error.add_note(
            f"The closest keys are {in_words(close)}." if close else f"The keys are {in_words([*self], 50)}."
        )
        raise error

    def to_dict(
        self, prefix: str = "", *, keys: str | Iterable[str] | None = None, nan: Any = math.nan
    ) -> dict[str, float]:
        """The values, or those of `keys`, as a plain dict with `prefix` before each key.

        `nan` is the value for an undefined key. "drop" leaves such keys out.
        """
        return chosen(self, prefix, keys, nan)

    def to_json(self) -> str:
        """The values as a strict JSON object, with `null` for nan and the infinities."""
        return strict_json(self)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row per key: `value`, `bound_low` and `bound_high`, `low` and `high`."""
        with needs_extra("pandas"):
            import pandas as pd

        ends = {"bound_": self.bounds} | ({"": self.intervals} if self.intervals else {})
        columns = {
            f"{prefix}{end}": [ranges.get(key, (math.nan, math.nan))[at] for key in self]
            for prefix, ranges in ends.items()
            for at, end in enumerate(("low", "high"))
        }
        return pd.DataFrame({"value": list(self.values()), **columns}, pd.Index(list(self), name="metric"))

    def copy(self) -> "Report":
        duplicate = Report.__new__(Report)  # The constructor would check each number again.
        duplicate.update(self)
        vars(duplicate).update({name: copy.copy(own) for name, own in vars(self).items()})
        return duplicate

    def __str__(self) -> str:
        return "\n".join([table(self), *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return html_table([header_of(self), *cells(self)]) + html_paragraphs(self.notes)


class ModelReports(dict[str, Report]):
    """The reports of several models on the same rows, by name. `Comparison` adds their differences."""

    notes: list[str]


Result: TypeAlias = Report | ModelReports


def reports_by_model(result: Any) -> Mapping[str | None, Report]:
    """Return each model's report in what `compute` gave. A single model has the name None."""
    return dict(result.items()) if isinstance(result, ModelReports) else {None: as_report(result)}


def first_report(result: Any) -> Report:
    """Return the report of the only model, or of the baseline, in what `compute` gave."""
    return next(iter(reports_by_model(result).values()))


def chosen(
    flat: Mapping[str, float], prefix: str, keys: str | Iterable[str] | None, nan: Any
) -> dict[str, float]:
    """The arguments of every `to_dict`."""
    if isinstance(nan, str) and nan != "drop":
        raise InputError(f'nan is {nan!r}.\nPass the number that stands for an undefined key, or "drop".')
    if keys is not None:
        report = flat if isinstance(flat, Report) else Report(flat)  # Its KeyError names the closest keys.
        flat = {key: report[key] for key in ([keys] if isinstance(keys, str) else keys)}
    values = {prefix + key: own if own == own else nan for key, own in flat.items()}
    return {key: own for key, own in values.items() if own is not nan or not isinstance(nan, str)}


def add_notes(report: Report, notes: Iterable[str], *, first: bool = False) -> None:
    """Unlike `report.notes +=`, it keeps what each `Sentence` mentions."""
    if notes := list(notes):
        at = 0 if first else len(report.notes)
        report.notes[at:at] = [str(note) if isinstance(note, Sentence) else note for note in notes]
        report._sentences = {**report._sentences, **{own: own for own in notes if isinstance(own, Sentence)}}


def with_intervals(
    report: Report, intervals: Mapping[str, tuple[float, float]], level: float, notes: Iterable[str] = ()
) -> Report:
    report = report.copy()
    report.intervals, report._level = dict(intervals), level
    add_notes(report, notes)
    return report


def interval_title(level: float) -> str:
    return f"{100 * level:.10g}% interval"


def header_of(report: Report) -> list[str]:
    return ["metric", "value", *[interval_title(report._level)] * bool(report.intervals), "bounds"]


def sentences(report: Report) -> list[str]:
    """The notes, with what they mention."""
    return [report._sentences.get(note, note) for note in report.notes]


def as_report(result: Any) -> Report:
    """A user's accumulator may compute a plain dict, or one number. A comparison gives its flat dict."""
    if isinstance(result, Report):
        return result
    if isinstance(result, Mapping) and hasattr(result, "to_dict"):
        return Report(result.to_dict())
    return Report(result if isinstance(result, Mapping) else {"result": result})


def joined(*reports: Report) -> Report:
    """Return one report with the values, bounds, intervals and notes of them all."""
    whole = Report(
        [item for report in reports for item in report.items()],
        bounds={key: bound for report in reports for key, bound in report.bounds.items()},
        notes=[note for report in reports for note in sentences(report)],
    )
    for report in reports:
        if report.intervals:
            whole.intervals, whole._level = {**whole.intervals, **report.intervals}, report._level
    return whole


def table(report: Report) -> str:
    """The values and bounds in aligned columns."""
    return aligned([header_of(report)] * bool(report.intervals) + cells(report), "<><<")


def comparison(title: str, reports: Sequence[tuple[str, Report]]) -> list[list[str]]:
    """A header, and a row for each named report."""
    keys = headline_keys(reports[0][1]) if reports else []
    rows = [
        [title, *keys],
        *([name, *(number(own.get(key, math.nan)) for key in keys)] for name, own in reports),
    ]
    if keys and reports[0][1].intervals and (main := main_key(keys)) in keys:
        ranges = (interval_text(own.intervals.get(main)) for _, own in reports)
        for row, text in zip(rows, [interval_title(reports[0][1]._level), *ranges], strict=True):
            row.insert(keys.index(main) + 2, text)
    return rows


def aligned(rows: Sequence[Sequence[str]], sides: str = "<") -> str:
    """`sides` aligns the first columns. The others go to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{sides[at : at + 1] or '>'}{width}" for at, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)


def html_paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines)


def html_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    lines = (
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(chain(["th"], repeat("td")), rows, strict=False)
    )
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def plain_report(report: Report) -> dict[str, Any]:
    intervals = {"intervals": dict(report.intervals)} if report.intervals else {}
    return {"metrics": dict(report), "bounds": report.bounds, **intervals, "notes": sentences(report)}


def strict_json(value: Any, word: Callable[[Sentence], str] = str) -> str:
    """With `null` for nan and the infinities, and each note as `word` has it."""

    def strict(own: Any) -> Any:
        if isinstance(own, float):
            return finite_or_none(own)
        if isinstance(own, dict):
            return {key: strict(item) for key, item in own.items()}
        if isinstance(own, list | tuple):
            return [*map(strict, own)]
        return word(own) if isinstance(own, Sentence) else own

    return json.dumps(strict(value))


def finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


def as_count(weight: float) -> float:
    """An int where the weight is whole, so that counts read as counts."""
    weight = float(weight)
    return int(weight) if weight.is_integer() and weight <= 2**53 else weight


def undefined_notes(report: Report, reason: str) -> list[str]:
    """A note that names the report's nan values, if it has any."""
    keys = tuple(key for key, value in report.items() if math.isnan(value))
    return nan_notes(keys, reason, report.get("weight") == 0, bool(report.get("count")))


def nan_notes(keys: tuple[str, ...], reason: str, is_weightless: bool, has_rows: bool) -> list[str]:
    if not keys:
        return []
    if is_weightless:
        rows = "Every row has weight 0" if has_rows else "No rows have been counted"
        return [f"{rows}, so the metrics are nan."]
    return [nan_because(keys, reason or "the weights are too far apart for float64")]


@lru_cache(256)  # Thousands of small slices share a few.
def nan_because(keys: tuple[str, ...], reason: str) -> Sentence:
    subject = Undefined(keys, f"{in_words(keys)} {'is' if len(keys) == 1 else 'are'} nan")
    return Sentence(subject, f" because {reason}.")


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def cells(report: Report) -> list[list[str]]:
    """A row for each key, under `header_of`."""
    # People copy a threshold, and a rounded one can be another operating point.
    return [
        [
            key,
            repr(value) if key == "threshold" else number(value),
            *[interval_text(report.intervals.get(key))] * bool(report.intervals),
            _bound(report.bounds.get(key)),
        ]
        for key, value in report.items()
    ]


def interval_text(interval: tuple[float, float] | None, sign: str = "") -> str:
    """In words, so that nobody takes it for a bound, and with the digits that its width supports."""
    if interval is None or math.isnan(interval[0]):
        return "" if interval is None else "none"
    return " to ".join(rounded(end, interval[1] - interval[0], sign) for end in interval)


def rounded(value: float, width: float, sign: str = "") -> str:
    """To two digits of the width, and at least three places."""
    if not math.isfinite(value):
        return str(value)
    places = max(1 - math.floor(math.log10(width)), 3) if 0 < width < math.inf else 4
    return f"{value:{sign},.{places}f}" if places < 10 and abs(value) < 1e12 else f"{value:{sign}.6e}"


def _bound(bound: tuple[float, float] | None) -> str:
    if bound is None or math.isnan(bound[0]):
        return ""
    low, high = bound
    # Rounded outward, so that the printed bound is true too.
    return "exact" if low == high else f"[{number(low, ROUND_FLOOR)}, {number(high, ROUND_CEILING)}]"


def number(value: float, rounding: str = ROUND_HALF_EVEN) -> str:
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
